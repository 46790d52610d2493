#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "codegen/disk_cache.h"
#include "runtime/gpu/executable.h"

namespace symfuse::codegen::gpu {

/// Builds each distinct kernel once. A driver takes long to start on a program, so all that one call lacks go into one,
/// which is kept on disk by a hash of its source and the device. Thread-safe.
class KernelCache {
 public:
  KernelCache(runtime::gpu::Device& device, DiskCache disk) : device_(device), disk_(std::move(disk)) {}

  runtime::gpu::Kernels get(std::span<const loop::Graph> graphs);
  runtime::gpu::Device& device() const { return device_; }
  int built() const { return built_; }
  int from_disk() const { return from_disk_; }

 private:
  class Batch;

  runtime::gpu::Device& device_;
  DiskCache disk_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const runtime::gpu::Kernel>> kernels_;
  std::atomic<int> built_ = 0;
  std::atomic<int> from_disk_ = 0;
};

}  // namespace symfuse::codegen::gpu
