#pragma once

#include <memory>

#include "runtime/backend.h"
#include "runtime/gpu/device.h"

namespace symfuse::runtime::gpu {

/// Steps whose kernels the device lacks run on the host, as library steps do.
std::shared_ptr<const Backend> make_backend(Device& device, RunSettings settings);

}  // namespace symfuse::runtime::gpu
