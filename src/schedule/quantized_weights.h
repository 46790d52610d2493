#pragma once

#include <optional>

#include "schedule/column_parts.h"
#include "schedule/flat_depth.h"
#include "schedule/packed_arrays.h"
#include "schedule/record_format.h"

namespace symfuse::schedule {

/// Some columns of the second operand of a contraction, where they are (code - zero point) * scale.
struct QuantizedColumns {
  ColumnPart columns;
  loop::Edge codes;  // integers
  int lowest_code = 0;
  loop::Edge scales;                      // of the format's type
  std::optional<loop::Edge> zero_points;  // float32
  RecordFormat format;
};

struct QuantizedWeights {
  std::vector<QuantizedColumns> parts;  // of one format
  loop::AxisId column = loop::kNoAxis;
  int64_t panel_columns = 0;

  const RecordFormat& format() const { return parts.front().format; }
};

/// Nothing unless the codes have up to 8 bits, and scales and zero points hold for 16 steps of the depth or more. The
/// operand is constant, and has fixed axes: those of the depth, and this one.
std::optional<QuantizedWeights> find_quantized_weights(const loop::Graph& graph, loop::Edge operand,
                                                       const FlatDepth& depth, loop::AxisId column, DType activations,
                                                       int64_t panel_columns);

/// Lays the weights out as [panel][record], and returns the uint32 array.
loop::Edge pack_in_records(const QuantizedWeights& weights, const FlatDepth& depth, PackedArrays& arrays,
                           loop::Graph& target);

}  // namespace symfuse::schedule
