#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/gpu/device.h"

/// The one place where a device's name chooses a back end.
namespace symfuse::jit {

/// Best first. This opens the GPUs' drivers.
std::vector<std::string> available_devices();

/// Null for "cpu", which opens no driver. Refuses a device that is not available, and says why.
runtime::gpu::Device* find_device(std::string_view device);

}  // namespace symfuse::jit
