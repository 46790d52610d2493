#include "jit/device.h"

#include <array>

#include "base/error.h"
#include "compiler/compiler.h"
#include "runtime/cpu/backend.h"
#include "runtime/gpu/backend.h"

namespace symfuse::jit {
namespace {

using runtime::gpu::name_of;

constexpr std::array kGpus = {Placement::Cuda, Placement::OpenCL};

}  // namespace

std::vector<std::string> available_devices() {
  std::vector<std::string> names{"cpu"};
  for (const Placement gpu : kGpus) {
    try {
      // A driver that runs kernels on the CPU is slower than our own code for it.
      const bool is_slower = runtime::gpu::device_for(gpu).properties().is_processor;
      names.emplace(is_slower ? names.end() : names.end() - 1, name_of(gpu));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unsupported) throw;
    }
  }
  return names;
}

Placement find_device(std::string_view device) {
  if (device == "cpu") return Placement::Host;
  for (const Placement gpu : kGpus) {
    if (device == name_of(gpu)) return runtime::gpu::device_for(gpu).properties().placement;
  }
  fail(ErrorCode::Unsupported, "the device '{}' is not available; the choices are: cpu, cuda, opencl", device);
}

std::shared_ptr<const runtime::Backend> make_backend(Placement placement, const CompileSettings& settings) {
  if (placement == Placement::Host) return runtime::cpu::make_backend(compiler::make_tuner(settings));
  return runtime::gpu::make_backend(runtime::gpu::device_for(placement), settings.allow_tf32);
}

}  // namespace symfuse::jit
