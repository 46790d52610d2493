#pragma once

#include <span>

#include "runtime/module.h"

namespace symfuse::compiler {

/// Gives a slot to each value that kernels pass on, and tells each step what it releases. The outputs of the module get
/// no slot. Values of like `nominal_bytes` tend to share one.
void plan_memory(runtime::Module& module, std::span<const double> nominal_bytes);

}  // namespace symfuse::compiler
