#include "jit/device.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/log.h"
#include "compiler/compiler.h"
#include "runtime/cpu/backend.h"
#include "runtime/gpu/backend.h"

namespace symfuse::jit {
namespace {

using runtime::gpu::Installed;
using runtime::gpu::name_of;

constexpr std::array kGpus = {Placement::Cuda, Placement::OpenCL};

}  // namespace

std::vector<std::string> available_devices() {
  std::vector<std::string> names{"cpu"};
  for (const Placement gpu : kGpus) {
    const Installed found = runtime::gpu::find_installed(gpu);
    // A driver that runs kernels on the CPU is slower than our own code for it.
    if (found != Installed::Nothing)
      names.emplace(found == Installed::Gpu ? names.end() - 1 : names.end(), name_of(gpu));
  }
  return names;
}

Location parse_device(std::string_view device) {
  if (device == "cpu") return {};
  const size_t colon = device.find(':');
  const auto* gpu = std::ranges::find(kGpus, device.substr(0, colon), [](Placement kind) { return name_of(kind); });
  if (gpu == kGpus.end()) {
    fail(ErrorCode::Unsupported, "the device '{}' is not available; the choices are: cpu, cuda, opencl", device);
  }
  if (colon == std::string_view::npos) return *gpu;
  int id = -1;
  const char* end = device.data() + device.size();
  if (std::from_chars(device.data() + colon + 1, end, id).ptr != end || id < 0) {
    fail(ErrorCode::InvalidArgument, "expected a device's id, from 0 on, but got '{}'", device.substr(colon + 1));
  }
  return {*gpu, id};
}

Location find_device(std::string_view device) {
  const Location location = parse_device(device);
  if (location.placement != Placement::Host) runtime::gpu::device_for(location);
  return location;
}

std::shared_ptr<const runtime::Backend> make_backend(Location location, const CompileSettings& settings) {
  if (location.placement == Placement::Host) return runtime::cpu::make_backend(compiler::make_tuner(settings));
  runtime::gpu::Device& device = runtime::gpu::device_for(location);
  if (const std::string& inexact = device.properties().inexact; !inexact.empty()) {
    warn("results on the device '{}' may differ from the CPU's: in float32 it {}", name_of(location), inexact);
  }
  return runtime::gpu::make_backend(device, {settings.allow_tf32, settings.cuda.replay});
}

}  // namespace symfuse::jit
