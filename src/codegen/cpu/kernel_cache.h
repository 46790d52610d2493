#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "codegen/cpu/machine_code.h"
#include "codegen/disk_cache.h"
#include "runtime/cpu/kernel.h"
#include "schedule/schedule.h"

namespace symfuse::codegen::cpu {

/// Builds each distinct kernel once. Objects are keyed by a hash of their loop IR, the target and the compiler's build,
/// are compiled in parallel, and are kept on disk. In memory, one lives as long as something uses it. Thread-safe.
class KernelCache {
 public:
  KernelCache(schedule::CpuOptions options, DiskCache disk, int thread_count);

  /// There is a dumper for each graph, or none.
  std::vector<std::shared_ptr<const runtime::cpu::Kernel>> get(std::span<const loop::Graph> graphs,
                                                               std::span<const Dumper> dumpers = {});
  int built() const { return built_; }
  int from_disk() const { return from_disk_; }

 private:
  class Batch;

  schedule::CpuOptions options_;
  DiskCache disk_;
  int thread_count_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const runtime::cpu::Kernel>> kernels_;
  std::map<std::string, std::weak_ptr<const LoadedObject>> objects_;
  std::atomic<int> built_ = 0;
  std::atomic<int> from_disk_ = 0;
};

/// The assembly of every group of every case, and of the widest microkernels that they call.
std::string assembly_of(const schedule::Schedule& schedule, const schedule::CpuOptions& options);

}  // namespace symfuse::codegen::cpu
