#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "codegen/disk_cache.h"
#include "runtime/gpu/executable.h"

namespace symfuse::codegen::gpu {

/// Builds each distinct kernel once. Programs are kept on disk by a hash of their source and the device. Thread-safe.
class KernelCache {
 public:
  KernelCache(runtime::gpu::Device& device, DiskCache disk, int thread_count)
      : device_(device), disk_(std::move(disk)), thread_count_(thread_count) {}

  runtime::gpu::Kernels get(std::span<const loop::Graph> graphs);
  runtime::gpu::Device& device() const { return device_; }
  int built() const { return built_; }
  int from_disk() const { return from_disk_; }

 private:
  class Batch;

  runtime::gpu::Device& device_;
  DiskCache disk_;
  int thread_count_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const runtime::gpu::Kernel>> kernels_;
  std::atomic<int> built_ = 0;
  std::atomic<int> from_disk_ = 0;
};

}  // namespace symfuse::codegen::gpu
