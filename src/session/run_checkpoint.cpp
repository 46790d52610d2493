#include "session/run_checkpoint.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <optional>
#include <utility>

#include "base/error.h"
#include "session/fork_gate.h"

namespace symfuse {
namespace {

/// Signals belong to the process, and so does this.
std::atomic<bool (*)()> interrupt_check = nullptr;

}  // namespace

void set_interrupt_check(bool (*is_interrupted)()) { interrupt_check = is_interrupted; }

void RunCheckpoint::pass() {
  if (terminate_ != nullptr && terminate_->load(std::memory_order_relaxed)) {
    fail(ErrorCode::InvalidArgument, "the run was stopped, since RunOptions.terminate is set");
  }
  const bool is_due = check_is_due();
  if (!is_due && !fork_is_waiting()) return;
  std::optional<ForkPause> pause;
  if (!holds_lock_) pause.emplace();
  if (is_due && interrupt_check.load()()) fail(ErrorCode::InvalidArgument, "the run was interrupted");
}

bool RunCheckpoint::check_is_due() {
  constexpr int64_t kPeriodMs = 200;
  if (std::exchange(is_at_start_, false)) return false;  // so that a run of one step reads no clock
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);  // a few nanoseconds, where the exact clock takes tens
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (now < next_check_ms_) return false;
  const bool is_first = next_check_ms_ == 0;
  next_check_ms_ = now + kPeriodMs;
  return !is_first && interrupt_check != nullptr && syscall(SYS_gettid) == getpid();
}

}  // namespace symfuse
