#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/constant_store.h"
#include "runtime/executable.h"
#include "runtime/gpu/device.h"
#include "schedule/gpu/schedule.h"

namespace symfuse::runtime::gpu {

/// A hint graph compiled for a device.
struct Kernel {
  schedule::gpu::Schedule schedule;
  std::vector<std::vector<std::vector<Function>>> functions;  // by case, group and variant
  std::string source;                                         // without its dialect
  std::string refusal;                                        // why the device cannot run it, if it cannot
};
using Kernels = std::vector<std::shared_ptr<const Kernel>>;

/// Both lists go by the program's kernels. `on_device` has those of its steps. `on_host` has those that compute
/// constants and those that the device refuses. Its runs need a `Run` in their context.
std::shared_ptr<Executable> make_executable(Device& device, Program program, Kernels on_device, CpuKernels on_host,
                                            std::shared_ptr<ConstantStore> constants);

}  // namespace symfuse::runtime::gpu
