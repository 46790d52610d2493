#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "base/affinity.h"

namespace symfuse {

/// Compiling is rare and slow, so it has threads of its own and leaves the pool to the runs.
inline void in_parallel(size_t count, int thread_count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto serve = [&] {
    for (size_t k = next++; k < count; k = next++) {
      try {
        work(k);
      } catch (...) {
        errors[k] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min<size_t>(count, thread_count)) {
      // A helper moves itself, since it may have ended before anyone else could.
      helpers.emplace_back([&serve, processors = usable_processors(thread_count)] {
        confine_thread(pthread_self(), processors);
        serve();
      });
    }
    serve();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace symfuse
