#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "base/dumper.h"
#include "codegen/disk_cache.h"
#include "loop/graph.h"
#include "runtime/gpu/kernel.h"

namespace symfuse::codegen::gpu {

struct BuiltKernel : runtime::gpu::Kernel {
  std::string source;   // without its dialect
  std::string refusal;  // why the device cannot run it, if it cannot
};
using BuiltKernels = std::vector<std::shared_ptr<const BuiltKernel>>;

/// Builds each distinct kernel once. Binaries are kept on disk by a hash of their source and the device. Thread-safe.
class KernelCache {
 public:
  KernelCache(runtime::gpu::Device& device, DiskCache disk, int thread_count, bool may_use_convolutions)
      : device_(device),
        disk_(std::move(disk)),
        thread_count_(thread_count),
        may_use_convolutions_(may_use_convolutions) {}

  BuiltKernels get(std::span<const loop::Graph> graphs, std::span<const Dumper> dumpers);
  bool has_double() const { return device_.properties().has_double; }
  int built() const { return built_; }
  int from_disk() const { return from_disk_; }

 private:
  class Batch;

  runtime::gpu::Device& device_;
  DiskCache disk_;
  int thread_count_;
  bool may_use_convolutions_;  // of the device's library
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const BuiltKernel>> kernels_;
  std::atomic<int> built_ = 0;
  std::atomic<int> from_disk_ = 0;
};

}  // namespace symfuse::codegen::gpu
