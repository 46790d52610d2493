#include "runtime/cpu/tuner.h"

#include <bit>
#include <chrono>

#include "base/algorithm.h"
#include "base/format.h"
#include "base/log.h"
#include "base/memory.h"

namespace symfuse::runtime::cpu {
namespace {

constexpr int kMostTileShift = 2;
/// What the cost model finds this much slower than its own choice is not worth timing, or is too inaccurate.
constexpr double kHopeless = 4;
/// A rival must win by more than noise.
constexpr double kMargin = 0.97;

double seconds_for(const Kernel& kernel, const Plan& plan, const KernelArrays& arrays, ThreadPool& threads) {
  using Clock = std::chrono::steady_clock;
  constexpr int kFewestRuns = 3;
  constexpr int kMostRuns = 50;
  constexpr auto kEnough = std::chrono::milliseconds(2);
  const auto temporary = allocate_buffer(temporary_bytes(plan));
  const auto start = Clock::now();
  auto best = Clock::duration::max();
  for (int run = 0; run < kFewestRuns || (run < kMostRuns && Clock::now() - start < kEnough); ++run) {
    const auto begin = Clock::now();
    cpu::run(kernel, plan, arrays, static_cast<std::byte*>(temporary.get()), threads);
    best = std::min(best, Clock::now() - begin);
  }
  return std::chrono::duration<double>(best).count();
}

Candidate measure(const Kernel& kernel, std::span<const int64_t> sizes, const KernelArrays& arrays,
                  ThreadPool& threads) {
  const Plan usual = make_plan(kernel.model, sizes, threads.thread_count());
  Candidate winner;
  double best = seconds_for(kernel, usual, arrays, threads);
  std::vector<std::string> tried{describe(kernel.model, usual)};
  for (int index = 0; index < count_of(kernel.model.cases); ++index) {
    for (int shift = -kMostTileShift; shift <= kMostTileShift; ++shift) {
      const Plan plan = make_plan(kernel.model, sizes, threads.thread_count(), {index, shift});
      const std::string description = describe(kernel.model, plan);
      if (plan.cycles > kHopeless * usual.cycles || contains(tried, description)) continue;
      tried.push_back(description);
      if (const double seconds = seconds_for(kernel, plan, arrays, threads); seconds < kMargin * best) {
        best = seconds;
        winner = {index, shift};
      }
    }
  }
  log_info("timed {} schedules of kernel {} at sizes {}", tried.size(), kernel.key, shape_text(sizes));
  return winner;
}

/// Stored as two bytes. Anything else is a stale entry.
std::optional<Candidate> parse(const std::optional<std::string>& stored, const Kernel& kernel) {
  if (!stored || stored->size() != 2) return std::nullopt;
  const Candidate candidate{static_cast<uint8_t>((*stored)[0]) - 1,
                            static_cast<uint8_t>((*stored)[1]) - kMostTileShift};
  const bool valid = candidate.case_index < count_of(kernel.model.cases) && candidate.tile_shift <= kMostTileShift;
  return valid ? std::optional(candidate) : std::nullopt;
}

}  // namespace

Plan Tuner::plan(const Kernel& kernel, std::span<const int64_t> sizes, const KernelArrays& arrays,
                 ThreadPool& threads) {
  const std::string key =
      format("tuned {} on {} at {}", kernel.key, threads.thread_count(),
             join(sizes, ",", [](int64_t size) { return format("{}", std::bit_width(static_cast<uint64_t>(size))); }));
  const std::lock_guard lock(mutex_);
  auto winner = winners_.find(key);
  if (winner == winners_.end()) {
    const auto stored = parse(memory_.load(key), kernel);
    const Candidate best = stored ? *stored : measure(kernel, sizes, arrays, threads);
    if (!stored)
      memory_.store(key, {static_cast<char>(best.case_index + 1), static_cast<char>(best.tile_shift + kMostTileShift)});
    winner = winners_.emplace(key, best).first;
  }
  return make_plan(kernel.model, sizes, threads.thread_count(), winner->second);
}

}  // namespace symfuse::runtime::cpu
