#pragma once

#include "codegen/cpu/lanes.h"

namespace symfuse::codegen::cpu {

/// Cast and Bitcast, between values of the types that `register_type` gives.
LaneValue emit_conversion(TypedOp function, const LaneValue& x);

/// A float32, rounded if asked and clipped to the range of an integer type of 8 or 16 bits, as that type. NaN gives 0.
LaneValue emit_saturation(const LaneValue& x, DType to, bool rounds);

}  // namespace symfuse::codegen::cpu
