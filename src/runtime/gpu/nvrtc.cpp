#include "runtime/gpu/nvrtc.h"

#include <dlfcn.h>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/gpu/drivers.h"

namespace symfuse::runtime::gpu {
namespace {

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

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  Nvrtc().version(&major, &minor);
  return format("{}.{}", major, minor);
}

std::string nvrtc_folder() {
  Dl_info found{};
  if (dladdr(find_symbol(Nvrtc().rtc.handle, "nvrtcVersion"), &found) == 0) return {};
  const std::string path = found.dli_fname;
  return path.substr(0, path.rfind('/'));
}

}  // namespace symfuse::runtime::gpu
