#pragma once

#include "primitives/graph.h"

namespace symfuse::prim {

/// Rounds both operands of float32 products with weights to bfloat16. The sums stay float32, and activations are stored
/// rounded. Short and depthwise products, which would gain nothing, stay as they are.
Graph multiply_in_bfloat16(const Graph& graph);

}  // namespace symfuse::prim
