#pragma once

#include <optional>

#include "codegen/cpu/lanes.h"

namespace symfuse::codegen::cpu {

/// A transcendental function of float64 as inline code, if it has that form. Its series are long enough for a result
/// of the type `precision`, which is float32 or float64.
std::optional<LaneValue> double_function(ScalarOp op, const LaneValue& x, DType precision);

/// x^y in float64, for an x without a sign.
LaneValue double_power(const LaneValue& x, const LaneValue& y);

}  // namespace symfuse::codegen::cpu
