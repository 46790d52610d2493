#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/affinity.h"

namespace symfuse {

/// Runs the tasks of one kernel on several threads, with about a microsecond of overhead.
class ThreadPool {
 public:
  /// Handles the tasks [begin, end). `worker` is below the job's thread count, and no two threads share one at a time.
  using Function = void (*)(void* context, int64_t begin, int64_t end, int worker);

  /// The count includes the calling thread; 0 means one for each core that the process may use. Affinities
  /// are for the threads other than the caller, one each.
  explicit ThreadPool(int thread_count, std::vector<Processors> affinities = {});
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int thread_count() const;

  /// Returns when all tasks are done, on at most `threads` threads of which the caller is worker 0. Each thread starts
  /// on its own contiguous share, the same in every call, and then helps the others. While the pool serves another
  /// caller, the job runs on the calling thread alone. All threads work in the caller's floating-point mode. The
  /// function must not throw.
  void run(int64_t task_count, int threads, Function function, void* context);

  /// `body(begin, end, worker)` as above.
  template <typename Body>
  void for_each(int64_t task_count, int threads, Body body) {
    run(
        task_count, threads,
        [](void* context, int64_t begin, int64_t end, int worker) {
          (*static_cast<Body*>(context))(begin, end, worker);
        },
        &body);
  }

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace symfuse
