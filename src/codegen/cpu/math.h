#pragma once

#include <optional>

#include "codegen/cpu/lanes.h"

namespace symfuse::codegen::cpu {

/// A transcendental function of float32 or float64 as inline code, if it has that form. docs/accuracy.md states the
/// errors. A unary function ignores `b`.
std::optional<LaneValue> inline_function(ScalarOp op, const LaneValue& a, const LaneValue& b);

}  // namespace symfuse::codegen::cpu
