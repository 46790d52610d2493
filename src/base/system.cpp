#include "base/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <set>
#include <string>

#include "base/affinity.h"
#include "base/algorithm.h"
#include "base/format.h"
#include "base/text.h"

namespace symfuse {
namespace {

/// A file of the kernel's, or nothing.
std::string read_setting(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  std::string text;
  std::array<char, 4096> block = {};
  for (ssize_t length = 0; (length = read(file, block.data(), block.size())) > 0;) text.append(block.data(), length);
  close(file);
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

/// Version 2 keeps a quota and its period in one file, and version 1 in two.
int cores_allowed_by_group(const std::string& folder) {
  return cores_in_quota(read_setting(folder + "/cpu.max") + read_setting(folder + "/cpu.cfs_quota_us") +
                        read_setting(folder + "/cpu.cfs_period_us"));
}

/// A path from mountinfo, which writes spaces and backslashes in octal.
std::string unescaped(std::string_view field) {
  std::string path(field);
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return path;
}

/// From lines of "id:controllers:path". Version 2 lists no controllers.
std::string group_under(std::string_view controller, std::string_view memberships) {
  for (const std::string_view line : split(memberships, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || !contains(split(fields[1], ','), controller)) continue;
    return std::string(line.substr(fields[0].size() + fields[1].size() + 2));
  }
  return {};
}

int physical_core_count() {
  // Two hardware threads of one core share its vector units, which a kernel already keeps busy.
  std::set<std::string> cores;
  for (const int cpu : usable_processors()) {
    const std::string siblings =
        read_setting(format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return cores.empty() ? static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)) : count_of(cores);
}

}  // namespace

int cores_allowed_by_cgroups(const std::string& process_folder) {
  const std::string memberships = read_setting(process_folder + "/cgroup");
  const std::string mounts = read_setting(process_folder + "/mountinfo");
  int cores = INT_MAX;
  for (const std::string_view line : split(mounts, '\n')) {
    // Such as "30 25 0:26 /docker/1f /sys/fs/cgroup/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct".
    const auto fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    if (type != "cgroup2" && (type != "cgroup" || !contains(split(fields.back(), ','), "cpu"))) continue;
    // A container mounts only its own part of the hierarchy, but may see its group's whole path.
    const std::string top = fields[3] == "/" ? "" : unescaped(fields[3]);
    const std::string group = group_under(type == "cgroup" ? "cpu" : "", memberships) + "/";
    if (!group.starts_with(top + "/")) continue;
    for (size_t end = top.size(); end != std::string::npos; end = group.find('/', end + 1)) {
      cores =
          std::min(cores, cores_allowed_by_group(unescaped(fields[4]) + group.substr(top.size(), end - top.size())));
    }
  }
  return cores;
}

int usable_core_count() { return std::max(1, std::min(physical_core_count(), cores_allowed_by_cgroups())); }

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
