#pragma once

#include <array>
#include <atomic>
#include <shared_mutex>

#include "runtime/gpu/drivers.h"

/// The CUDA driver. Handles and device addresses are void*, and the layouts and constants are those of cuda.h.
namespace symfuse::runtime::gpu {

struct ClusterAttribute {
  int id = 4;
  alignas(8) std::array<unsigned, 16> dimensions{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void* stream;
  const ClusterAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  void* function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void** parameters;
  std::array<void*, 3> unused{};
};

constexpr int kCudaOutOfMemory = 2;

struct CudaApi {
  /// This starts nothing.
  int major_version() const {
    int version = 0;
    driver_version(&version);
    return version / 1000;
  }

  Driver cu{open_library({"libcuda.so.1"}, "NVIDIA's driver"), [](int status) { return status == kCudaOutOfMemory; }};
  DriverCall<int*> driver_version{cu, "cuDriverGetVersion"};
  DriverCall<unsigned> initialize{cu, "cuInit"};
  DriverCall<int*> device_count{cu, "cuDeviceGetCount"};
  DriverCall<int*, int> device{cu, "cuDeviceGet"};
  DriverCall<int*, int, int> attribute{cu, "cuDeviceGetAttribute"};
  DriverCall<size_t*, int> total_memory{cu, "cuDeviceTotalMem_v2"};
  DriverCall<void**, int> retain_context{cu, "cuDevicePrimaryCtxRetain"};
  DriverCall<void*> push_context{cu, "cuCtxPushCurrent_v2"};
  DriverCall<void**> pop_context{cu, "cuCtxPopCurrent_v2"};
  DriverCall<> synchronize_context{cu, "cuCtxSynchronize"};
  DriverCall<void**, size_t> allocate{cu, "cuMemAlloc_v2"};
  DriverCall<void**, size_t, unsigned> allocate_on_host{cu, "cuMemHostAlloc"};
  DriverCall<void*> free{cu, "cuMemFree_v2"};
  DriverCall<void*, int, void*> pointer_attribute{cu, "cuPointerGetAttribute"};
  DriverCall<void*, const void*, size_t, void*> upload{cu, "cuMemcpyHtoDAsync_v2"};
  DriverCall<void*, void*, size_t, void*> download{cu, "cuMemcpyDtoHAsync_v2"};
  DriverCall<void*, void*, size_t, void*> copy{cu, "cuMemcpyDtoDAsync_v2"};
  DriverCall<void**, unsigned> create_stream{cu, "cuStreamCreate"};
  DriverCall<void*> synchronize{cu, "cuStreamSynchronize"};
  DriverCall<void**, const void*> load_module{cu, "cuModuleLoadData"};
  DriverCall<void*> unload_module{cu, "cuModuleUnload"};
  DriverCall<void**, void*, const char*> function{cu, "cuModuleGetFunction"};
  DriverCall<void*, int, int> set_function_attribute{cu, "cuFuncSetAttribute"};
  DriverCall<const LaunchConfig*, void*, void**, void**> launch{cu, "cuLaunchKernelEx"};
  DriverCall<void*, int> begin_capture{cu, "cuStreamBeginCapture_v2"};
  DriverCall<void*, int*, void*, void*, void* const**, size_t*> capture_info{cu, "cuStreamGetCaptureInfo_v2"};
  DriverCall<void*, void**> end_capture{cu, "cuStreamEndCapture"};
  DriverCall<void**, void*, unsigned long long> instantiate{cu, "cuGraphInstantiateWithFlags"};
  DriverCall<void*, void*, const KernelNode*> update_node{cu, "cuGraphExecKernelNodeSetParams_v2"};
  DriverCall<void*, void*> launch_graph{cu, "cuGraphLaunch"};
  DriverCall<void*> destroy_graph{cu, "cuGraphDestroy"};
  DriverCall<void*> destroy_instance{cu, "cuGraphExecDestroy"};
  void* context = nullptr;
};

/// Makes our context the thread's, and then puts back whichever the caller had.
class InContext {
 public:
  explicit InContext(const CudaApi& api) : api_(api), pushed_(api.push_context.attempt(api.context) == 0) {}
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    void* popped = nullptr;
    if (pushed_) api_.pop_context.attempt(&popped);
  }

 private:
  const CudaApi& api_;
  bool pushed_;
};

struct CublasApi;
struct CudnnApi;

/// What the queues of one device share.
struct CudaShared {
  CudaApi api;
  std::shared_ptr<const CublasApi> cublas;  // these two are loaded before any module that uses them is built
  std::shared_ptr<const CudnnApi> cudnn;
  /// Synchronizing the device during a capture fails, and ends the capture. Captures share this lock.
  std::shared_mutex captures;
  std::atomic<bool> has_lost_a_capture = false;
};

std::unique_ptr<Queue> make_cuda_queue(CudaShared& shared);

}  // namespace symfuse::runtime::gpu
