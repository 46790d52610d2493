#pragma once

namespace symfuse {

/// Holds off `fork` while it lives, so that a child never inherits a lock that another thread holds, or a compilation
/// that is half done. Every call into a session has one.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
};

/// Sleeps for a moment, in the rare places where a thread polls.
void pause_briefly();

}  // namespace symfuse
