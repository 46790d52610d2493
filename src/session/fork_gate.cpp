#include "session/fork_gate.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace symfuse {
namespace {

/// Forks belong to the process, and so does this.
struct Gate {
  std::atomic<int> guards = 0;  // threads that hold one
  std::atomic<int> forks = 0;   // that are about to happen
};

int& guards_of_this_thread() {
  thread_local int count = 0;
  return count;
}

Gate& gate();

void before_fork() {
  // A guarded thread may be waiting for something that the forking one holds, such as Python's lock.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  const int own = guards_of_this_thread() > 0 ? 1 : 0;
  ++gate().forks;
  while (gate().guards > own && std::chrono::steady_clock::now() < deadline) pause_briefly();
}

void in_child() {
  gate().guards = guards_of_this_thread() > 0 ? 1 : 0;
  gate().forks = 0;
}

Gate& gate() {
  static Gate state;
  [[maybe_unused]] static const int registered = pthread_atfork(before_fork, [] { --gate().forks; }, in_child);
  return state;
}

}  // namespace

ForkGuard::ForkGuard() {
  if (guards_of_this_thread()++ > 0) return;
  Gate& state = gate();
  for (++state.guards; state.forks > 0; ++state.guards) {
    --state.guards;
    while (state.forks > 0) pause_briefly();
  }
}

ForkGuard::~ForkGuard() {
  if (--guards_of_this_thread() == 0) --gate().guards;
}

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

}  // namespace symfuse
