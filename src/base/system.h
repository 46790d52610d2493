#pragma once

#include <cstdint>

// What Linux says of the machine and of this process's share of it.

namespace symfuse {

/// The physical cores in the affinity mask, or fewer under a cgroup's CPU quota.
int usable_core_count();

/// The size of the data cache at a level from 1 to 3, or 0 if it is not known.
int64_t data_cache_bytes(int level);

/// Differs between a process and each of its ancestors, and is never 0.
uint64_t fork_generation();

}  // namespace symfuse
