#pragma once

#include "codegen/cpu/lanes.h"

namespace symfuse::codegen::cpu {

/// Cast and Bitcast, between values of the types that `register_type` gives.
LaneValue emit_conversion(TypedOp function, const LaneValue& x);

}  // namespace symfuse::codegen::cpu
