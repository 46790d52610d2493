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

/// Lets go of this thread's guards while it lives, so the thread must hold no lock.
class ForkPause {
 public:
  ForkPause();
  ~ForkPause();
  ForkPause(const ForkPause&) = delete;
  ForkPause& operator=(const ForkPause&) = delete;

 private:
  int guards_;
};

bool fork_is_waiting();

/// Does the waiting for a fork that follows at once. It is for callers that fork under a lock of their own, such as
/// Python's, and would rather wait without it.
void prepare_for_fork();

/// Sleeps for a moment, in the rare places where a thread polls.
void pause_briefly();

}  // namespace symfuse
