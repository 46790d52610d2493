#pragma once

#include <span>

#include "runtime/module.h"

namespace symfuse::compiler {

/// Gives a slot to each value that kernels pass on, and tells each step what it releases. The outputs of the module get
/// no slot. An update takes over the memory of a kernel's result that no later step reads. Values of like
/// `nominal_bytes` tend to share one.
void plan_memory(runtime::Module& module, std::span<const double> nominal_bytes);

}  // namespace symfuse::compiler
