#include "runtime/gpu/nvrtc.h"

#include <dlfcn.h>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/gpu/drivers.h"

namespace symfuse::runtime::gpu {
namespace {

struct NvrtcApi {
  explicit NvrtcApi(void* library) : rtc{library, [](int status) { return status == 1; }} {}

  Driver rtc;
  DriverCall<int*> architecture_count{rtc, "nvrtcGetNumSupportedArchs"};
  DriverCall<int*> architectures{rtc, "nvrtcGetSupportedArchs"};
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

void* try_nvrtc(int major) { return try_library({format("libnvrtc.so.{}", major)}); }

/// A card also runs the code for earlier ones of its generation. Gives 0 if there is none.
int nearest_architecture(const NvrtcApi& nvrtc, int card) {
  int count = 0;
  nvrtc.architecture_count(&count);
  std::vector<int> known(count);
  nvrtc.architectures(known.data());
  int nearest = 0;
  for (const int each : known) {
    if (each / 10 == card / 10 && each <= card) nearest = std::max(nearest, each);
  }
  return nearest;
}

}  // namespace

bool Nvrtc::is_installed(int driver_major) {
  return any_of(iota_range(kOldestMajor, std::min(driver_major, kNewestMajor) + 1),
                [](int major) { return try_nvrtc(major) != nullptr; });
}

Nvrtc::Nvrtc(int architecture, int driver_major) {
  std::vector<std::string> reasons;
  for (major_ = kNewestMajor; major_ >= kOldestMajor; --major_) {
    library_ = major_ <= driver_major ? try_nvrtc(major_) : nullptr;
    if (const int target = library_ != nullptr ? nearest_architecture(NvrtcApi(library_), architecture) : 0) {
      flags_ = {format("--gpu-architecture=sm_{}", target), "--std=c++17", "--fmad=false"};
      return;
    }
    reasons.push_back(major_ > driver_major ? format("NVRTC {} needs a newer driver", major_)
                      : library_ != nullptr ? format("NVRTC {} cannot compile for sm_{}", major_, architecture)
                                            : format("libnvrtc.so.{} could not be loaded", major_));
  }
  fail(ErrorCode::Unsupported, "{}; symfuse[cuda] installs NVRTC 13, and symfuse[cuda12] NVRTC 12",
       join(reasons, ", and "));
}

std::string Nvrtc::compile(const std::string& source) const {
  const NvrtcApi nvrtc(library_);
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
  const auto options = mapped(flags_, [](const std::string& flag) { return flag.c_str(); });
  if (nvrtc.compile.attempt(handle, count_of(options), options.data()) != 0) {
    fail(ErrorCode::Internal, "NVRTC could not compile a kernel: {}", fetch(nvrtc.log_size, nvrtc.log).c_str());
  }
  return fetch(nvrtc.binary_size, nvrtc.binary);
}

std::string Nvrtc::identity() const {
  int major = 0;
  int minor = 0;
  NvrtcApi(library_).version(&major, &minor);
  return format("nvrtc {}.{} {}", major, minor, join(flags_, " "));
}

std::string Nvrtc::folder() const {
  Dl_info found{};
  if (dladdr(find_symbol(library_, "nvrtcVersion"), &found) == 0) return {};
  const std::string path = found.dli_fname;
  return path.substr(0, path.rfind('/'));
}

}  // namespace symfuse::runtime::gpu
