#pragma once

#include <functional>
#include <memory>
#include <mutex>

namespace symfuse {

/// Starts tasks in order, on threads that it makes when they are needed. With one thread they also end in order.
/// The child of a fork finds it empty: tasks belong to the process that added them.
class TaskQueue {
 public:
  /// The queues of one family never wait for each other's tasks from inside a task.
  TaskQueue(int most_threads, const void* family) : most_threads_(most_threads), family_(family) {}
  /// Waits for all tasks, unless it runs inside one of the family's. They then finish by themselves.
  ~TaskQueue();
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;

  /// The task must not throw. It runs in the caller's floating-point mode.
  void push(const void* owner, std::function<void()> task);
  /// Waits for the owner's tasks so far, or for all with no owner. Must not be called by one of its own tasks.
  void wait(const void* owner = nullptr);
  bool is_idle();

  bool runs_this_thread();
  static bool in_task_of(const void* family);

 private:
  struct State;
  std::shared_ptr<State> state();

  const int most_threads_;
  const void* const family_;
  std::mutex mutex_;  // only for the pointer, and only under a ForkGuard
  std::shared_ptr<State> state_;
};

}  // namespace symfuse
