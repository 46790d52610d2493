#pragma once

#include <vector>

#include "runtime/gpu/device.h"
#include "runtime/gpu/launch_model.h"

namespace symfuse::runtime::gpu {

/// A kernel for a device, with all its cases.
struct Kernel {
  LaunchModel model;
  std::vector<std::vector<std::vector<Function>>> functions;  // by case, group and variant
};

}  // namespace symfuse::runtime::gpu
