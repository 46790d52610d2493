#pragma once

#include <optional>

#include "schedule/flat_depth.h"
#include "schedule/packed_arrays.h"
#include "schedule/record_format.h"

namespace symfuse::schedule {

/// The second operand of a contraction, where that is (code - zero point) * scale.
struct QuantizedWeights {
  loop::Edge codes;  // integers
  int lowest_code = 0;
  loop::Edge scales;                      // of the format's type
  std::optional<loop::Edge> zero_points;  // float32
  loop::AxisId column = loop::kNoAxis;
  RecordFormat format;  // with float32 activations
};

/// Nothing unless the codes have up to 8 bits, and scales and zero points hold for 16 steps of the depth or more. The
/// operand is constant, and has fixed axes: those of the depth, and this one.
std::optional<QuantizedWeights> find_quantized_weights(const loop::Graph& graph, loop::Edge operand,
                                                       const FlatDepth& depth, loop::AxisId column);

/// Lays the weights out as [panel][record], for panels of this many columns, and returns the uint32 array.
loop::Edge pack_in_records(const QuantizedWeights& weights, const FlatDepth& depth, int64_t panel_columns,
                           PackedArrays& arrays, loop::Graph& target);

}  // namespace symfuse::schedule
