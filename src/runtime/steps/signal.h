#pragma once

#include <cstdint>

namespace symfuse::runtime {

/// Restarts the random numbers of the steps that follow the process's seed, in all graphs.
void set_process_seed(uint64_t seed);

}  // namespace symfuse::runtime
