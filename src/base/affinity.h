#pragma once

#include <pthread.h>

#include <vector>

// Which processors symfuse's own threads run on.

namespace symfuse {

/// Logical processors by Linux's numbers, in order.
using Processors = std::vector<int>;

/// Where to put the threads that the caller starts, if they and it are `thread_count` together. A new thread would
/// inherit the caller's affinity, but that may have been narrowed for the caller alone. So if it is a place that OpenMP
/// binds threads to, or has too few processors, this gives those that the process began with, as under taskset.
/// Empty if Linux does not tell.
Processors usable_processors(int thread_count = 1);

/// False, and no change, if the process's cpuset holds none of the processors.
bool confine_thread(pthread_t thread, const Processors& processors);

}  // namespace symfuse
