#include "session/fork_gate.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace symfuse {
namespace {

using Clock = std::chrono::steady_clock;

/// Forks belong to the process, and so does this.
struct Gate {
  std::atomic<int> guards = 0;  // threads that hold one
  std::atomic<int> forks = 0;   // that are about to happen
  /// Keeps it closed between `prepare_for_fork` and the fork. That has to run out, since a thread at the gate may hold
  /// something that the forking one still needs.
  std::atomic<Clock::time_point> held_until = Clock::time_point();

  bool is_closed() {
    if (forks > 0) return true;
    Clock::time_point end = held_until;
    if (end == Clock::time_point()) return false;
    return Clock::now() < end || !held_until.compare_exchange_strong(end, {});
  }

  void enter() {
    for (++guards; is_closed(); ++guards) {
      --guards;
      while (is_closed()) pause_briefly();
    }
  }
};

int& guards_of_this_thread() {
  thread_local int count = 0;
  return count;
}

Gate& gate();

void close_and_wait() {
  // A guarded thread may be waiting for something that the forking one holds, such as Python's lock.
  const auto deadline = Clock::now() + std::chrono::seconds(60);
  const int own = guards_of_this_thread() > 0 ? 1 : 0;
  ++gate().forks;
  while (gate().guards > own && Clock::now() < deadline) pause_briefly();
}

void in_parent() {
  gate().held_until = Clock::time_point();
  --gate().forks;
}

void in_child() {
  gate().guards = guards_of_this_thread() > 0 ? 1 : 0;
  gate().forks = 0;
  gate().held_until = Clock::time_point();
}

Gate& gate() {
  static Gate state;
  [[maybe_unused]] static const int registered = pthread_atfork(close_and_wait, in_parent, in_child);
  return state;
}

}  // namespace

ForkGuard::ForkGuard() {
  if (guards_of_this_thread()++ == 0) gate().enter();
}

ForkGuard::~ForkGuard() {
  if (--guards_of_this_thread() == 0) --gate().guards;
}

ForkPause::ForkPause() : guards_(std::exchange(guards_of_this_thread(), 0)) {
  if (guards_ > 0) --gate().guards;
}

ForkPause::~ForkPause() {
  if (guards_ > 0) gate().enter();
  guards_of_this_thread() = guards_;
}

bool fork_is_waiting() { return gate().forks.load(std::memory_order_relaxed) > 0; }

void prepare_for_fork() {
  close_and_wait();
  gate().held_until = Clock::now() + std::chrono::milliseconds(250);
  --gate().forks;
}

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

}  // namespace symfuse
