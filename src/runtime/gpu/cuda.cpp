// The CUDA device: its properties, modules and memory.
#include "base/error.h"
#include "runtime/gpu/cublas.h"
#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/cudnn.h"
#include "runtime/gpu/launch_model.h"
#include "runtime/gpu/nvrtc.h"

namespace symfuse::runtime::gpu {
namespace {

constexpr int kMultiprocessorCount = 16;
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;
constexpr int kClusterLaunch = 120;
constexpr int kPointerDeviceOrdinal = 9;
constexpr int kInvalidValue = 1;
constexpr int kAllowLargeClusters = 14;
constexpr int kPortableClusterBlocks = 8;
constexpr size_t kMostParameterBytes = 4096;

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int id) : Device(id) {
    int count = 0;
    if (const int status = api_.initialize.attempt(0);
        status != 0 || api_.device_count.attempt(&count) != 0 || count == 0) {
      fail(ErrorCode::Unsupported, "NVIDIA's driver found no GPU (cuInit gave {})", status);
    }
    check_device_id(id, count);
    int device = 0;
    api_.device(&device, id);
    const auto attribute = [&](int which) {
      int value = 0;
      api_.attribute(&value, which, device);
      return value;
    };
    const int architecture = attribute(kComputeCapabilityMajor) * 10 + attribute(kComputeCapabilityMinor);
    nvrtc_ = std::make_unique<Nvrtc>(architecture, api_.major_version());
    properties_ = {.placement = Placement::Cuda,
                   .identity = nvrtc_->identity(),
                   .most_parameters = kMostParameterBytes / sizeof(int64_t)};
    api_.total_memory(&properties_.memory_bytes, device);
    if (attribute(kClusterLaunch) != 0) {
      // Larger clusters are promised only on a whole Hopper card.
      const bool is_large = architecture == 90 && attribute(kMultiprocessorCount) > 100;
      properties_.cluster_blocks = is_large ? kMostClusterBlocks : kPortableClusterBlocks;
    }
    device_ = device;
  }

  Built build(const std::string& source, const std::optional<std::string>& binary,
              std::span<const std::string> names) override {
    const InContext current(api());
    Built result;
    void* handle = nullptr;
    result.from_binary = binary && api_.load_module.attempt(&handle, binary->data()) == 0;
    if (!result.from_binary) {
      result.binary = nvrtc_->compile(source);
      api_.load_module(&handle, result.binary.data());
    }
    const std::shared_ptr<void> module(handle, [this](void* done) {
      if (is_inherited()) return;
      const InContext unloading(api_);
      api_.unload_module.attempt(done);
    });
    for (const std::string& name : names) {
      void* function = nullptr;
      api_.function(&function, handle, name.c_str());
      if (properties_.cluster_blocks > kPortableClusterBlocks)
        api_.set_function_attribute(function, kAllowLargeClusters, 1);
      result.functions.emplace_back(module, function);
    }
    return result;
  }

  bool has_library() override {
    std::call_once(has_sought_cublas_, [&] { shared_.cublas = load_cublas(*nvrtc_); });
    return shared_.cublas != nullptr;
  }
  bool has_convolutions() override {
    std::call_once(has_sought_cudnn_, [&] { shared_.cudnn = load_cudnn(*nvrtc_); });
    return shared_.cudnn != nullptr;
  }

  void synchronize() override {
    const InContext current(api());
    const std::unique_lock lock(shared_.captures);
    api_.synchronize_context();
  }

  void check_tensor(const Tensor& tensor) override {
    const InContext current(api());
    int ordinal = -1;
    const int status = api_.pointer_attribute.attempt(&ordinal, kPointerDeviceOrdinal, tensor.data());
    if (status != 0 && status != kInvalidValue) fail_in_driver("cuPointerGetAttribute", status, false);
    if (status != 0 || ordinal != location().device_id) {
      fail(ErrorCode::InvalidArgument, "it is not in the memory of CUDA device {}", location().device_id);
    }
    if (reinterpret_cast<uintptr_t>(tensor.data()) % element_size(tensor.dtype()) != 0) {
      fail(ErrorCode::InvalidArgument, "it is not aligned to its elements");
    }
  }

 private:
  /// A context takes much of the device's memory, so merely opening a model makes none.
  const CudaApi& api() {
    std::call_once(has_context_, [&] { api_.retain_context(&api_.context, device_); });
    return api_;
  }

  void* create_buffer(size_t bytes) override {
    const InContext current(api());
    void* buffer = nullptr;
    const int status = api_.allocate.attempt(&buffer, bytes);
    if (status != 0 && status != kCudaOutOfMemory) fail_in_driver("cuMemAlloc", status, false);
    return status == 0 ? buffer : nullptr;
  }
  void destroy_buffer(void* buffer) override {
    const InContext current(api_);
    api_.free.attempt(buffer);
  }
  std::unique_ptr<Queue> create_queue() override {
    api();
    return make_cuda_queue(shared_);
  }

  CudaShared shared_;
  CudaApi& api_ = shared_.api;
  std::unique_ptr<Nvrtc> nvrtc_;
  std::once_flag has_context_;
  std::once_flag has_sought_cublas_;
  std::once_flag has_sought_cudnn_;
  int device_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cuda(int id) { return std::make_unique<CudaDevice>(id); }

}  // namespace symfuse::runtime::gpu
