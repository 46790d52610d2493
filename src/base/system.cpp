#include "base/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <set>
#include <string>

#include "base/format.h"

namespace symfuse {
namespace {

/// The start of a file of the kernel's, or nothing.
std::string read_setting(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  std::string text(4096, '\0');
  const ssize_t length = read(file, text.data(), text.size());
  close(file);
  text.resize(std::max<ssize_t>(length, 0));
  return text;
}

/// From "quota period". No limit is written as "max" or -1.
int cores_in_quota(const std::string& text) {
  char* rest = nullptr;
  const int64_t quota = std::strtoll(text.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

int cores_allowed_by_cgroups() {
  int cores = cores_in_quota(read_setting("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") +
                             read_setting("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  // In version 2, the process's group and each of its ancestors may set a limit.
  const std::string groups = "\n" + read_setting("/proc/self/cgroup");
  std::string group;
  if (const size_t line = groups.find("\n0::/"); line != std::string::npos) {
    group = groups.substr(line + 4, groups.find('\n', line + 1) - line - 4);
  }
  while (true) {
    cores = std::min(cores, cores_in_quota(read_setting("/sys/fs/cgroup" + group + "/cpu.max")));
    if (group.empty()) return cores;
    group.resize(group.rfind('/'));
  }
}

int cores_in_affinity_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) != 0) return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  // Two hardware threads of one core share its vector units, which a kernel already keeps busy.
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    const std::string siblings =
        read_setting(format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

int usable_core_count() { return std::max(1, std::min(cores_in_affinity_mask(), cores_allowed_by_cgroups())); }

int64_t data_cache_bytes(int level) {
  for (int index = 0;; ++index) {
    const std::string folder = format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    const std::string found = read_setting(folder + "level");
    if (found.empty()) break;
    if (found != format("{}\n", level) || read_setting(folder + "type").starts_with("Instruction")) continue;
    const int64_t kibibytes = std::strtoll(read_setting(folder + "size").c_str(), nullptr, 10);
    if (kibibytes > 0) return kibibytes << 10;
  }
#ifdef _SC_LEVEL1_DCACHE_SIZE
  constexpr int kNames[] = {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
  return std::max<int64_t>(sysconf(kNames[level - 1]), 0);
#else
  return 0;
#endif
}

uint64_t fork_generation() {
  static std::atomic<uint64_t> generation = 1;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

}  // namespace symfuse
