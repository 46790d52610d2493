#pragma once

#include "primitives/graph.h"

namespace symfuse::prim {

/// Quantizes before views, concatenations and maxima of dequantized values instead of after them, so that those move
/// bytes. Where the two scales and zero points agree, neither step is left. No result changes.
Graph move_codes(const Graph& graph);

/// Where a quantization follows sums of integers times constants, as after a product or a residual connection, divides
/// those constants by its scale instead of each element. A result within rounding of a tie may fall the other way.
Graph fold_output_scales(const Graph& graph);

}  // namespace symfuse::prim
