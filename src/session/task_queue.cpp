#include "session/task_queue.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/affinity.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/system.h"
#include "session/fork_gate.h"

namespace symfuse {

struct TaskQueue::State {
  const void* family = nullptr;
  const uint64_t generation = fork_generation();
  /// Set in the child of a fork, where its lock may be held and its threads are gone, so that it is never destroyed.
  std::shared_ptr<State> abandoned;

  std::mutex mutex;
  std::condition_variable task_added, task_finished;
  std::deque<std::pair<uint64_t, std::function<void()>>> waiting;
  std::map<uint64_t, const void*> unfinished;  // owners by ticket
  uint64_t next_ticket = 0;
  std::vector<std::thread> threads;
  bool closed = false;

  static const State*& of_this_thread() {
    thread_local const State* served = nullptr;
    return served;
  }

  void serve() {
    of_this_thread() = this;
    std::unique_lock lock(mutex);
    while (true) {
      task_added.wait(lock, [&] { return closed || !waiting.empty(); });
      if (waiting.empty()) return;
      auto [ticket, task] = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();  // what the task holds is let go before it counts as finished
      lock.lock();
      unfinished.erase(ticket);
      task_finished.notify_all();
    }
  }
};

std::shared_ptr<TaskQueue::State> TaskQueue::state() {
  const ForkGuard guard;
  const std::lock_guard lock(mutex_);
  if (state_ && state_->generation != fork_generation()) state_->abandoned = state_;
  if (!state_ || state_->abandoned) {
    state_ = std::make_shared<State>();
    state_->family = family_;
  }
  return state_;
}

TaskQueue::~TaskQueue() {
  if (!state_) return;
  const auto shared = state();
  std::unique_lock lock(shared->mutex);
  shared->closed = true;
  auto threads = std::move(shared->threads);
  lock.unlock();
  shared->task_added.notify_all();
  for (std::thread& thread : threads) in_task_of(family_) ? thread.detach() : thread.join();
}

void TaskQueue::push(const void* owner, std::function<void()> task) {
  const auto shared = state();
  const std::lock_guard lock(shared->mutex);
  if (shared->threads.size() <= shared->unfinished.size() && std::ssize(shared->threads) < most_threads_) {
    try {
      const Processors processors = usable_processors(most_threads_);
      confine_thread(shared->threads.emplace_back([shared] { shared->serve(); }).native_handle(), processors);
    } catch (const std::system_error& error) {
      if (shared->threads.empty()) fail(ErrorCode::OutOfMemory, "cannot start a thread: {}", error.what());
    }
  }
  shared->waiting.emplace_back(shared->next_ticket, [task = std::move(task), mode = FloatMode::of_this_thread()] {
    mode.adopt();
    task();
  });
  shared->unfinished.emplace(shared->next_ticket++, owner);
  shared->task_added.notify_one();
}

void TaskQueue::wait(const void* owner) {
  const auto shared = state();
  std::unique_lock lock(shared->mutex);
  const uint64_t end = shared->next_ticket;
  shared->task_finished.wait(lock, [&] {
    return std::none_of(shared->unfinished.begin(), shared->unfinished.lower_bound(end),
                        [&](const auto& entry) { return owner == nullptr || entry.second == owner; });
  });
}

bool TaskQueue::is_idle() {
  const auto shared = state();
  const std::lock_guard lock(shared->mutex);
  return shared->unfinished.empty();
}

bool TaskQueue::runs_this_thread() { return State::of_this_thread() == state().get(); }

bool TaskQueue::in_task_of(const void* family) {
  return State::of_this_thread() != nullptr && State::of_this_thread()->family == family;
}

}  // namespace symfuse
