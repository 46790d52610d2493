// What is installed, as far as that shows without starting a driver.
#include <glob.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/nvrtc.h"

namespace symfuse::runtime::gpu {
namespace {

const char* variable(const char* name) { return std::getenv(name); }  // NOLINT(concurrency-mt-unsafe)

std::vector<std::string> files_like(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_BRACE, nullptr, &found);  // NOLINT(concurrency-mt-unsafe): only with GLOB_TILDE
  std::vector<std::string> files(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return files;
}

/// NVIDIA's management library counts the cards without CUDA. Some systems lack it.
bool may_have_a_card() {
  const char* visible = variable("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return false;
  const Driver nvml{try_library({"libnvidia-ml.so.1"}), [](int /*status*/) { return false; }};
  if (nvml.handle == nullptr) return true;
  if (DriverCall<>(nvml, "nvmlInit_v2").attempt() != 0) return false;
  unsigned count = 0;
  DriverCall<unsigned*>(nvml, "nvmlDeviceGetCount_v2").attempt(&count);
  DriverCall<>(nvml, "nvmlShutdown").attempt();
  return count > 0;
}

Installed installed_cuda() {
  try {
    return Nvrtc::is_installed(CudaApi().major_version()) && may_have_a_card() ? Installed::Gpu : Installed::Nothing;
  } catch (const Error&) {
    return Installed::Nothing;
  }
}

/// The libraries that OpenCL's loader would start.
std::vector<std::string> opencl_drivers() {
  const char* given = variable("OCL_ICD_VENDORS");
  const std::string place = given != nullptr && *given != '\0' ? given : "/etc/OpenCL/vendors";
  std::vector<std::string> drivers;
  if (place.find(".so") != std::string::npos) drivers.push_back(place);
  for (const std::string& file : files_like(place.ends_with(".icd") ? place : place + "/*.icd")) {
    std::getline(std::ifstream(file), drivers.emplace_back());
  }
  if (const char* more = variable("OCL_ICD_FILENAMES")) {
    for (const std::string_view file : split(more, ':')) drivers.emplace_back(file);
  }
  return drivers;
}

Installed installed_opencl() {
  constexpr std::array kForProcessors = {"pocl", "intelocl", "oclgrind"};
  const auto drivers = opencl_drivers();
  if (drivers.empty() || try_library({"libOpenCL.so.1", "libOpenCL.so"}) == nullptr) return Installed::Nothing;
  const bool has_gpu_driver = any_of(drivers, [&](const std::string& driver) {
    return !any_of(kForProcessors, [&](const char* name) { return driver.find(name) != std::string::npos; });
  });
  const bool has_gpu = !files_like("/dev/{dri/renderD*,nvidiactl,dxg,mali*,kgsl*}").empty();
  return has_gpu_driver && has_gpu ? Installed::Gpu : Installed::Processor;
}

}  // namespace

Installed find_installed(Placement placement) {
  return placement == Placement::Cuda ? installed_cuda() : installed_opencl();
}

}  // namespace symfuse::runtime::gpu
