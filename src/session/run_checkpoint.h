#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/library.h"

namespace symfuse {

/// Long runs on the process's first thread, which is where interpreters handle signals, call this five times a second.
/// If it gives true, they fail.
void set_interrupt_check(bool (*is_interrupted)());

/// Ends a run that is terminated or interrupted, and lets a fork pass one that is not.
class RunCheckpoint final : public runtime::Checkpoint {
 public:
  /// The flag may be null. A run that holds a lock keeps forks waiting.
  RunCheckpoint(const std::atomic<bool>* terminate, bool holds_lock) : terminate_(terminate), holds_lock_(holds_lock) {}

  void pass() override;

 private:
  bool check_is_due();

  const std::atomic<bool>* terminate_;
  bool holds_lock_;
  bool is_at_start_ = true;
  int64_t next_check_ms_ = 0;
};

}  // namespace symfuse
