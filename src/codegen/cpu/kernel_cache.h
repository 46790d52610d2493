#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/settings.h"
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
  /// Makes `get` also fill the disk cache for these processors, which this machine need not be able to run.
  void also_store_for(const std::vector<schedule::CpuOptions>& processors);
  /// The object files of the shared routines that these schedules call, by their keys.
  static std::map<std::string, std::string> compile_routines(std::span<const schedule::Schedule> schedules,
                                                             const schedule::CpuOptions& options);
  int built() const { return built_; }
  int from_disk() const { return from_disk_; }

 private:
  class Batch;

  void store_for(const schedule::CpuOptions& processor, std::span<const loop::Graph> graphs);

  schedule::CpuOptions options_;
  std::vector<schedule::CpuOptions> other_processors_;
  DiskCache disk_;
  int thread_count_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const runtime::cpu::Kernel>> kernels_;
  std::map<std::string, std::weak_ptr<const LoadedObject>> objects_;
  std::atomic<int> built_ = 0;
  std::atomic<int> from_disk_ = 0;
};

/// One for each choice of microkernels that the features of a processor with the target's instruction set can make.
std::vector<schedule::CpuOptions> options_of_every_processor(CompileSettings settings, const Target& target);

/// The assembly of every group of every case, and of the widest microkernels that they call.
std::string assembly_of(const schedule::Schedule& schedule, const schedule::CpuOptions& options);

}  // namespace symfuse::codegen::cpu
