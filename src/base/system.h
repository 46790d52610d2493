#pragma once

#include <cstdint>
#include <string>

// What Linux says of the machine and of this process's share of it.

namespace symfuse {

/// The physical cores of `usable_processors()`, or fewer under a cgroup's CPU quota.
int usable_core_count();

/// The least quota of a process's cgroups and their ancestors, in cores rounded up; INT_MAX if there is none.
int cores_allowed_by_cgroups(const std::string& process_folder = "/proc/self");

/// The size of the data cache at a level from 1 to 3, or 0 if it is not known.
int64_t data_cache_bytes(int level);

/// Differs between a process and each of its ancestors, and is never 0.
uint64_t fork_generation();

}  // namespace symfuse
