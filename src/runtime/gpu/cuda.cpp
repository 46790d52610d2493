// The CUDA driver and NVRTC. Handles and device addresses are void*, and the constants are those of cuda.h.
#include <algorithm>
#include <deque>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/gpu/drivers.h"
#include "schedule/gpu/schedule.h"

namespace symfuse::runtime::gpu {
namespace {

constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;
constexpr int kPointerDeviceOrdinal = 9;
constexpr unsigned kStreamDefault = 0;  // ordered with the legacy default stream, as DLPack's producers expect
constexpr unsigned kStreamNonBlocking = 1;
constexpr int kCaptureModeRelaxed = 2;
constexpr size_t kMostParameterBytes = 4096;

struct Nvrtc {
  Driver rtc{open_library({"libnvrtc.so.13", "libnvrtc.so.12"}, "NVRTC, which symfuse[cuda] installs,"),
             [](int status) { return status == 1; }};
  DriverCall<int*, int*> version{rtc, "nvrtcVersion"};
  DriverCall<void**, const char*, const char*, int, const char* const*, const char* const*> create{
      rtc, "nvrtcCreateProgram"};
  DriverCall<void**> destroy{rtc, "nvrtcDestroyProgram"};
  DriverCall<void*, int, const char* const*> compile{rtc, "nvrtcCompileProgram"};
  DriverCall<void*, size_t*> log_size{rtc, "nvrtcGetProgramLogSize"};
  DriverCall<void*, char*> log{rtc, "nvrtcGetProgramLog"};
  DriverCall<void*, size_t*> binary_size{rtc, "nvrtcGetCUBINSize"};
  DriverCall<void*, char*> binary{rtc, "nvrtcGetCUBIN"};
};

struct Api {
  Driver cu{open_library({"libcuda.so.1"}, "NVIDIA's driver"), [](int status) { return status == 2; }};
  DriverCall<unsigned> initialize{cu, "cuInit"};
  DriverCall<int*, int> device{cu, "cuDeviceGet"};
  DriverCall<int*, int, int> attribute{cu, "cuDeviceGetAttribute"};
  DriverCall<void**, int> retain_context{cu, "cuDevicePrimaryCtxRetain"};
  DriverCall<void*> push_context{cu, "cuCtxPushCurrent_v2"};
  DriverCall<void**> pop_context{cu, "cuCtxPopCurrent_v2"};
  DriverCall<void**, size_t> allocate{cu, "cuMemAlloc_v2"};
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
  DriverCall<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**> launch{
      cu, "cuLaunchKernel"};
  DriverCall<void*, int> begin_capture{cu, "cuStreamBeginCapture_v2"};
  DriverCall<void*, void**> end_capture{cu, "cuStreamEndCapture"};
  DriverCall<void**, void*, unsigned long long> instantiate{cu, "cuGraphInstantiateWithFlags"};
  DriverCall<void*, void*> launch_graph{cu, "cuGraphLaunch"};
  DriverCall<void*> destroy_graph{cu, "cuGraphDestroy"};
  DriverCall<void*> destroy_instance{cu, "cuGraphExecDestroy"};
  void* context = nullptr;
};

/// Makes our context the thread's, and then puts back whichever the caller had.
class InContext {
 public:
  explicit InContext(const Api& api) : api_(api), pushed_(api.push_context.attempt(api.context) == 0) {}
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    void* popped = nullptr;
    if (pushed_) api_.pop_context.attempt(&popped);
  }

 private:
  const Api& api_;
  bool pushed_;
};

/// Launches are held back until something needs their results. A list that comes again, with the very same buffers and
/// sizes, is replayed as a graph.
class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(const Api& api) : api_(api) {
    const InContext current(api_);
    api_.create_stream(&stream_, kStreamDefault);
    api_.create_stream(&recorder_, kStreamNonBlocking);
  }

  void upload(void* buffer, const void* host, size_t bytes) override {
    in_order([&] { api_.upload(buffer, host, bytes, stream_); });
    finish();
  }
  void download(void* host, void* buffer, size_t bytes) override {
    in_order([&] { api_.download(host, buffer, bytes, stream_); });
    finish();
  }
  void copy(void* to, void* from, size_t bytes) override {
    in_order([&] { api_.copy(to, from, bytes, stream_); });
  }
  void finish() override {
    in_order([&] { api_.synchronize(stream_); });
  }

  void launch(const Function& function, int64_t blocks, std::span<void* const> buffers,
              std::span<const int64_t> numbers) override {
    auto arguments = mapped(buffers, [](void* buffer) { return reinterpret_cast<int64_t>(buffer); });
    append(arguments, numbers);
    pending_.push_back({function, static_cast<unsigned>(blocks), std::move(arguments)});
  }

 private:
  struct Launch {
    Function function;
    unsigned blocks;
    std::vector<int64_t> arguments;
    bool operator==(const Launch&) const = default;
  };
  struct Recording {
    std::vector<Launch> launches;
    std::shared_ptr<void> graph;  // null until they come a second time
  };

  template <typename Action>
  void in_order(const Action& action) {
    const InContext current(api_);
    flush(std::exchange(pending_, {}));
    action();
  }

  void issue(std::vector<Launch>& launches, void* stream) const {
    for (Launch& each : launches) {
      std::vector<void*> addresses;
      for (int64_t& argument : each.arguments) addresses.push_back(&argument);
      api_.launch(each.function.get(), each.blocks, 1, 1, schedule::gpu::kBlock, 1, 1, 0, stream, addresses.data(),
                  nullptr);
    }
  }

  std::shared_ptr<void> record(std::vector<Launch>& launches) const {
    void* graph = nullptr;
    api_.begin_capture(recorder_, kCaptureModeRelaxed);
    try {
      issue(launches, recorder_);
    } catch (const Error&) {
      if (api_.end_capture.attempt(recorder_, &graph) == 0) api_.destroy_graph.attempt(graph);
      throw;
    }
    api_.end_capture(recorder_, &graph);
    const std::shared_ptr<void> captured(graph, [this](void* done) { api_.destroy_graph.attempt(done); });
    void* instance = nullptr;
    api_.instantiate(&instance, graph, 0);
    return {instance, [this](void* done) { api_.destroy_instance.attempt(done); }};
  }

  void flush(std::vector<Launch> launches) {
    constexpr size_t kFewestInGraph = 4;
    constexpr size_t kMostRecordings = 16;
    if (launches.size() < kFewestInGraph) return issue(launches, stream_);
    const auto seen = std::ranges::find(recordings_, launches, &Recording::launches);
    if (seen != recordings_.end()) {
      if (!seen->graph) seen->graph = record(launches);
      return api_.launch_graph(seen->graph.get(), stream_);
    }
    issue(launches, stream_);
    if (recordings_.size() == kMostRecordings) recordings_.pop_front();
    recordings_.push_back({std::move(launches), nullptr});
  }

  const Api& api_;
  void* stream_ = nullptr;
  void* recorder_ = nullptr;  // capturing on `stream_` would block other users of the default stream
  std::vector<Launch> pending_;
  std::deque<Recording> recordings_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice() {
    int device = 0;
    if (const int status = api_.initialize.attempt(0); status != 0 || api_.device.attempt(&device, 0) != 0) {
      fail(ErrorCode::Unsupported, "NVIDIA's driver found no GPU (cuInit gave {})", status);
    }
    int major = 0;
    int minor = 0;
    api_.attribute(&major, kComputeCapabilityMajor, device);
    api_.attribute(&minor, kComputeCapabilityMinor, device);
    architecture_ = major * 10 + minor;
    Nvrtc().version(&major, &minor);
    properties_ = {.placement = Placement::Cuda,
                   .identity = format("sm_{} nvrtc {}.{}", architecture_, major, minor),
                   .most_parameters = kMostParameterBytes / sizeof(int64_t)};
    device_ = device;
  }

  Program build(const std::string& source, const std::optional<std::string>& binary,
                std::span<const std::string> names) override {
    const InContext current(api());
    Program result;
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
      result.functions.emplace_back(module, function);
    }
    return result;
  }

  void check_tensor(const Tensor& tensor) override {
    const InContext current(api());
    int ordinal = -1;
    if (api_.pointer_attribute.attempt(&ordinal, kPointerDeviceOrdinal, tensor.data()) != 0 || ordinal != 0) {
      fail(ErrorCode::InvalidArgument, "it is not in the memory of CUDA device 0");
    }
    if (reinterpret_cast<uintptr_t>(tensor.data()) % element_size(tensor.dtype()) != 0) {
      fail(ErrorCode::InvalidArgument, "it is not aligned to its elements");
    }
  }

 private:
  /// A context takes much of the device's memory, so merely listing the devices makes none.
  const Api& api() {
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
  std::unique_ptr<Queue> create_queue() override { return std::make_unique<CudaQueue>(api()); }

  Api api_;
  std::once_flag has_context_;
  int device_ = 0;
  int architecture_ = 0;
};

}  // namespace

std::string compile_cuda(const std::string& source, int architecture) {
  const Nvrtc nvrtc;
  void* handle = nullptr;
  nvrtc.create(&handle, source.c_str(), "kernels.cu", 0, nullptr, nullptr);
  const std::shared_ptr<void> program(handle, [&](void* done) { nvrtc.destroy.attempt(&done); });
  const auto fetch = [&](const DriverCall<void*, size_t*>& size_of, const DriverCall<void*, char*>& get) {
    size_t size = 0;
    size_of(handle, &size);
    std::string bytes(size, '\0');
    get(handle, bytes.data());
    return bytes;
  };
  const std::string target = format("--gpu-architecture=sm_{}", architecture);
  const std::vector<const char*> options = {target.c_str(), "--std=c++17", "--fmad=false"};
  if (nvrtc.compile.attempt(handle, count_of(options), options.data()) != 0) {
    fail(ErrorCode::Internal, "NVRTC could not compile a kernel: {}", fetch(nvrtc.log_size, nvrtc.log).c_str());
  }
  return fetch(nvrtc.binary_size, nvrtc.binary);
}

std::unique_ptr<Device> open_cuda() { return std::make_unique<CudaDevice>(); }

}  // namespace symfuse::runtime::gpu
