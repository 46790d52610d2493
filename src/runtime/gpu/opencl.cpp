// OpenCL 1.2. Handles are void*, and the constants are those of CL/cl.h.
#include <algorithm>
#include <cstdlib>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/gpu/drivers.h"
#include "runtime/gpu/launch_model.h"

namespace symfuse::runtime::gpu {
namespace {

constexpr uint64_t kDeviceTypeGpu = 1 << 2;
constexpr uint64_t kDeviceTypeAll = 0xFFFFFFFF;
constexpr uint64_t kMemReadWrite = 1 << 0;
constexpr uint64_t kFpDenormals = 1 << 0;
constexpr uint64_t kFpCorrectlyRoundedDivideSqrt = 1 << 7;
constexpr uint32_t kDeviceMaxWorkGroupSize = 0x1004;
constexpr uint32_t kDeviceAddressBits = 0x100D;
constexpr uint32_t kDeviceMaxParameterSize = 0x1017;
constexpr uint32_t kDeviceSingleFpConfig = 0x101B;
constexpr uint32_t kDeviceGlobalMemSize = 0x101F;
constexpr uint32_t kDeviceName = 0x102B;
constexpr uint32_t kDriverVersion = 0x102D;
constexpr uint32_t kDeviceVersion = 0x102F;
constexpr uint32_t kDeviceExtensions = 0x1030;
constexpr uint32_t kMemSize = 0x1102;
constexpr uint32_t kMemContext = 0x1106;
constexpr uint32_t kProgramBinarySizes = 0x1165;
constexpr uint32_t kProgramBinaries = 0x1166;
constexpr uint32_t kProgramBuildLog = 0x1183;

/// CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY and CL_INVALID_BUFFER_SIZE. Drivers give
/// CL_OUT_OF_RESOURCES after a crash too.
bool is_out_of_memory(int status) { return status == -4 || status == -6 || status == -61; }

/// A function that returns a new object, and its status through a last parameter.
template <typename... Parameters>
class Creator {
 public:
  Creator(const Driver& driver, const char* name)
      : name_(name), function_(reinterpret_cast<decltype(function_)>(find_symbol(driver.handle, name))) {}

  /// Null on failure.
  void* attempt(Parameters... arguments) const { return function_(arguments..., nullptr); }
  void* operator()(Parameters... arguments) const {
    int status = 0;
    void* made = function_(arguments..., &status);
    if (status != 0) fail_in_driver(name_, status, is_out_of_memory(status));
    return made;
  }

 private:
  const char* name_;
  void* (*function_)(Parameters..., int*);
};

struct OpenClApi {
  using Query = DriverCall<void*, uint32_t, size_t, void*, size_t*>;
  using Transfer = DriverCall<void*, void*, uint32_t, size_t, size_t, const void*, uint32_t, void*, void*>;

  Driver cl{open_library({"libOpenCL.so.1", "libOpenCL.so"}, "OpenCL"), is_out_of_memory};
  DriverCall<uint32_t, void**, uint32_t*> platforms{cl, "clGetPlatformIDs"};
  DriverCall<void*, uint64_t, uint32_t, void**, uint32_t*> devices{cl, "clGetDeviceIDs"};
  Query device_info{cl, "clGetDeviceInfo"};
  Query buffer_info{cl, "clGetMemObjectInfo"};
  Query program_info{cl, "clGetProgramInfo"};
  Creator<void*, uint32_t, void* const*, void*, void*> create_context{cl, "clCreateContext"};
  Creator<void*, void*, uint64_t> create_queue{cl, "clCreateCommandQueue"};
  Creator<void*, uint64_t, size_t, void*> create_buffer{cl, "clCreateBuffer"};
  Creator<void*, uint32_t, const char**, const size_t*> from_source{cl, "clCreateProgramWithSource"};
  Creator<void*, uint32_t, void* const*, const size_t*, const char**, int*> from_binary{cl,
                                                                                        "clCreateProgramWithBinary"};
  Creator<void*, const char*> create_kernel{cl, "clCreateKernel"};
  DriverCall<void*, uint32_t, void* const*, const char*, void*, void*> build{cl, "clBuildProgram"};
  DriverCall<void*, void*, uint32_t, size_t, void*, size_t*> build_info{cl, "clGetProgramBuildInfo"};
  DriverCall<void*> release_buffer{cl, "clReleaseMemObject"};
  DriverCall<void*> release_program{cl, "clReleaseProgram"};
  DriverCall<void*> release_kernel{cl, "clReleaseKernel"};
  DriverCall<void*> flush{cl, "clFlush"};
  DriverCall<void*> finish{cl, "clFinish"};
  DriverCall<void*, uint32_t, size_t, const void*> set_argument{cl, "clSetKernelArg"};
  DriverCall<void*, void*, uint32_t, const size_t*, const size_t*, const size_t*, uint32_t, void*, void*> launch{
      cl, "clEnqueueNDRangeKernel"};
  Transfer write{cl, "clEnqueueWriteBuffer"};
  Transfer read{cl, "clEnqueueReadBuffer"};
  DriverCall<void*, void*, void*, size_t, size_t, size_t, uint32_t, void*, void*> copy{cl, "clEnqueueCopyBuffer"};
};

template <typename Value>
Value query(const OpenClApi::Query& call, void* object, uint32_t what) {
  Value value{};
  call(object, what, sizeof value, &value, nullptr);
  return value;
}

template <typename Call, typename... Subject>
std::string query_text(const Call& call, Subject... subject) {
  size_t length = 0;
  call(subject..., 0, nullptr, &length);
  std::string text(length, '\0');
  call(subject..., length, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

struct Kernel {
  void* handle;
  std::mutex arguments;  // belong to the kernel until it is enqueued
};

class ClQueue final : public Queue {
 public:
  ClQueue(const OpenClApi& api, void* handle, void* fault) : api_(api), handle_(handle), fault_(fault) {
    clear_fault();
  }

  void upload(void* buffer, const void* host, size_t bytes) override {
    transfer(api_.write, buffer, host, bytes);
    finish();  // a blocking write has only taken the data
  }
  void download(void* host, void* buffer, size_t bytes) override { transfer(api_.read, buffer, host, bytes); }
  void copy(void* to, void* from, size_t bytes) override {
    api_.copy(handle_, from, to, 0, 0, bytes, 0, nullptr, nullptr);
  }
  void flush() override { api_.flush(handle_); }
  void finish() override { api_.finish(handle_); }

  void launch(KernelCall call) override {
    auto& kernel = *static_cast<Kernel*>(call.function.get());
    const std::lock_guard lock(kernel.arguments);
    uint32_t next = 0;
    for (void* const& buffer : call.buffers) api_.set_argument(kernel.handle, next++, sizeof buffer, &buffer);
    for (const int64_t& number : call.numbers) api_.set_argument(kernel.handle, next++, sizeof number, &number);
    const size_t local = kBlock;
    const size_t global = local * call.blocks;
    api_.launch(handle_, kernel.handle, 1, nullptr, &global, &local, 0, nullptr, nullptr);
  }
  void multiply(const GemmCall& /*call*/) override { fail(ErrorCode::Internal, "OpenCL has no library of products"); }

  void* fault_buffer() override { return fault_; }
  FaultRecord take_fault() override {
    FaultRecord record{};
    download(record.data(), fault_, sizeof record);
    if (record[0] != 0) clear_fault();
    return record;
  }

 private:
  void transfer(const OpenClApi::Transfer& call, void* buffer, const void* host, size_t bytes) const {
    call(handle_, buffer, /*blocking=*/1, 0, bytes, host, 0, nullptr, nullptr);
  }

  void clear_fault() const { transfer(api_.write, fault_, FaultRecord{}.data(), sizeof(FaultRecord)); }

  const OpenClApi& api_;
  void* handle_;
  void* fault_;
};

class ClDevice final : public Device {
 public:
  explicit ClDevice(int id)
      : Device(id), device_(choose_device(id)), context_(api_.create_context(nullptr, 1, &device_, nullptr, nullptr)) {
    const auto text = [&](uint32_t what) { return query_text(api_.device_info, device_, what); };
    const auto arithmetic = query<uint64_t>(api_.device_info, device_, kDeviceSingleFpConfig);
    std::vector<std::string> inexact;
    if ((arithmetic & kFpDenormals) == 0) inexact.emplace_back("takes denormals as zero");
    if ((arithmetic & kFpCorrectlyRoundedDivideSqrt) == 0) {
      inexact.emplace_back("does not round quotients and square roots correctly");
    } else {
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    properties_ = {
        .placement = Placement::OpenCL,
        .identity = format("{} {} {} {}", text(kDeviceName), text(kDeviceVersion), text(kDriverVersion), options_),
        .has_double = text(kDeviceExtensions).find("cl_khr_fp64") != std::string::npos,
        .most_parameters = query<size_t>(api_.device_info, device_, kDeviceMaxParameterSize) / sizeof(int64_t),
        .memory_bytes = query<uint64_t>(api_.device_info, device_, kDeviceGlobalMemSize),
        .inexact = join(inexact, ", and ")};
    // PoCL compiles a kernel when it is first launched and caches that by itself. Asking for a binary would compile
    // all.
    keeps_binaries_ = properties_.identity.find("PoCL") == std::string::npos;
  }

  Built build(const std::string& source, const std::optional<std::string>& binary,
              std::span<const std::string> names) override {
    Built result;
    std::shared_ptr<void> program;
    if (binary) {
      const char* bytes = binary->data();
      const size_t length = binary->size();
      program = owned(api_.from_binary.attempt(context_, 1, &device_, &length, &bytes, nullptr));
      result.from_binary = program && builds(program.get());
    }
    if (!result.from_binary) {
      const char* text = source.c_str();
      program = owned(api_.from_source(context_, 1, &text, nullptr));
      if (!builds(program.get())) {
        fail(ErrorCode::Internal, "OpenCL could not compile a kernel: {}",
             query_text(api_.build_info, program.get(), device_, kProgramBuildLog));
      }
      if (keeps_binaries_) {
        result.binary.resize(query<size_t>(api_.program_info, program.get(), kProgramBinarySizes));
        char* bytes = result.binary.data();
        api_.program_info(program.get(), kProgramBinaries, sizeof bytes, &bytes, nullptr);
      }
    }
    for (const std::string& name : names) {
      result.functions.emplace_back(new Kernel{api_.create_kernel(program.get(), name.c_str())},
                                    [this](Kernel* kernel) {
                                      if (!is_inherited()) api_.release_kernel.attempt(kernel->handle);
                                      delete kernel;
                                    });
    }
    return result;
  }

  bool has_library() override { return false; }

  void check_tensor(const Tensor& tensor) override {
    if (query<void*>(api_.buffer_info, tensor.data(), kMemContext) != context_) {
      fail(ErrorCode::InvalidArgument, "it belongs to another OpenCL context than symfuse's");
    }
    if (query<size_t>(api_.buffer_info, tensor.data(), kMemSize) < tensor.byte_size()) {
      fail(ErrorCode::InvalidArgument, "its buffer is too short for its shape");
    }
  }

 private:
  /// Ids count the devices that can run our kernels, and GPUs come first.
  void* choose_device(int id) const {
    constexpr uint32_t kMost = 16;
    std::vector<void*> platforms(kMost);
    uint32_t count = 0;
    if (api_.platforms.attempt(kMost, platforms.data(), &count) != 0 || count == 0) {
      fail(ErrorCode::Unsupported, "no OpenCL driver is installed");
    }
    platforms.resize(std::min(count, kMost));
    std::vector<void*> usable;
    for (const uint64_t type : {kDeviceTypeGpu, kDeviceTypeAll}) {
      for (void* platform : platforms) {
        std::vector<void*> devices(kMost);
        if (api_.devices.attempt(platform, type, kMost, devices.data(), &count) != 0) continue;
        for (void* device : std::span(devices).first(std::min(count, kMost))) {
          if (query<size_t>(api_.device_info, device, kDeviceMaxWorkGroupSize) >= kBlock &&
              query<uint32_t>(api_.device_info, device, kDeviceAddressBits) == 64) {
            add_unique(usable, device);
          }
        }
      }
    }
    if (usable.empty())
      fail(ErrorCode::Unsupported, "no OpenCL device has 64-bit addresses and work-groups of {}", kBlock);
    check_device_id(id, count_of(usable));
    return usable[id];
  }

  std::shared_ptr<void> owned(void* program) const {
    if (program == nullptr) return nullptr;
    return {program, [this](void* done) { api_.release_program.attempt(done); }};
  }
  bool builds(void* program) const {
    return api_.build.attempt(program, 1, &device_, options_.c_str(), nullptr, nullptr) == 0;
  }

  void* create_buffer(size_t bytes) override {
    try {
      return api_.create_buffer(context_, kMemReadWrite, bytes, nullptr);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::OutOfMemory) throw;
      return nullptr;
    }
  }
  void destroy_buffer(void* buffer) override { api_.release_buffer.attempt(buffer); }
  std::unique_ptr<Queue> create_queue() override {
    return std::make_unique<ClQueue>(api_, api_.create_queue(context_, device_, 0),
                                     api_.create_buffer(context_, kMemReadWrite, sizeof(FaultRecord), nullptr));
  }

  OpenClApi api_;
  void* device_;
  void* context_;
  std::string options_ = "-w -cl-std=CL1.2";
  bool keeps_binaries_ = true;
};

}  // namespace

std::unique_ptr<Device> open_opencl(int id) { return std::make_unique<ClDevice>(id); }

}  // namespace symfuse::runtime::gpu
