#pragma once

#include "primitives/graph.h"

namespace symfuse::prim {

/// Where the model multiplies with weights in float16 or bfloat16, gives the product both operands in that type, as
/// tensor cores take them. Activations are then stored rounded, and the sums stay float32.
Graph multiply_as_declared(const Graph& graph);

}  // namespace symfuse::prim
