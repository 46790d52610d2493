#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.h"
#include "runtime/backend.h"

/// The one place where a device's name chooses a back end.
namespace symfuse::jit {

/// Best first. This starts no driver.
std::vector<std::string> available_devices();

/// Of a name such as "cuda" or "cuda:1". Opens nothing.
Location parse_device(std::string_view device);

/// Refuses a device that is not available, and says why. "cpu" opens no driver.
Location find_device(std::string_view device);

std::shared_ptr<const runtime::Backend> make_backend(Location location, const CompileSettings& settings);

}  // namespace symfuse::jit
