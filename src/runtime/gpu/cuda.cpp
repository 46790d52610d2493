// The CUDA device: its properties, modules and memory.
#include "base/error.h"
#include "runtime/gpu/cublas.h"
#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/launch_model.h"
#include "runtime/gpu/nvrtc.h"

namespace symfuse::runtime::gpu {
namespace {

constexpr int kMultiprocessorCount = 16;
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;
constexpr int kClusterLaunch = 120;
constexpr int kPointerDeviceOrdinal = 9;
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
    architecture_ = attribute(kComputeCapabilityMajor) * 10 + attribute(kComputeCapabilityMinor);
    properties_ = {.placement = Placement::Cuda,
                   .identity = format("sm_{} nvrtc {}", architecture_, nvrtc_version()),
                   .most_parameters = kMostParameterBytes / sizeof(int64_t)};
    api_.total_memory(&properties_.memory_bytes, device);
    if (attribute(kClusterLaunch) != 0) {
      // Larger clusters are promised only on a whole Hopper card.
      const bool is_large = architecture_ == 90 && attribute(kMultiprocessorCount) > 100;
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
      result.binary = compile_cuda(source, architecture_);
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

  bool has_library() override { return Cublas::is_available(); }

  void check_tensor(const Tensor& tensor) override {
    const InContext current(api());
    int ordinal = -1;
    if (api_.pointer_attribute.attempt(&ordinal, kPointerDeviceOrdinal, tensor.data()) != 0 ||
        ordinal != location().device_id) {
      fail(ErrorCode::InvalidArgument, "it is not in the memory of CUDA device {}", location().device_id);
    }
    if (reinterpret_cast<uintptr_t>(tensor.data()) % element_size(tensor.dtype()) != 0) {
      fail(ErrorCode::InvalidArgument, "it is not aligned to its elements");
    }
  }

 private:
  /// A context takes much of the device's memory, so merely listing the devices makes none.
  const CudaApi& api() {
    std::call_once(has_context_, [&] { api_.retain_context(&api_.context, device_); });
    return api_;
  }

  void* create_buffer(size_t bytes) override {
    const InContext current(api());
    void* buffer = nullptr;
    return api_.allocate.attempt(&buffer, bytes) == 0 ? buffer : nullptr;
  }
  void destroy_buffer(void* buffer) override {
    const InContext current(api_);
    api_.free.attempt(buffer);
  }
  std::unique_ptr<Queue> create_queue() override { return make_cuda_queue(api()); }

  CudaApi api_;
  std::once_flag has_context_;
  int device_ = 0;
  int architecture_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cuda(int id) { return std::make_unique<CudaDevice>(id); }

}  // namespace symfuse::runtime::gpu
