#pragma once

#include <string>
#include <string_view>

#include "symfuse/tensor.h"

namespace symfuse::codegen::gpu {

/// Kernels are written once, in the C that OpenCL and CUDA share. This puts before them the macros and functions that
/// stand for the rest.
std::string in_dialect(Placement dialect, std::string_view kernels);

}  // namespace symfuse::codegen::gpu
