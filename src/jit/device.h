#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/compiler.h"

/// The one place where a device's name chooses a back end.
namespace symfuse::jit {

/// Best first.
std::vector<std::string> available_devices();

/// Refuses a device that is not available.
void check_device(std::string_view device);

std::unique_ptr<compiler::Compiler> make_compiler(std::string_view device, const CompileSettings& settings,
                                                  int thread_count);

}  // namespace symfuse::jit
