#pragma once

#include "primitives/graph.h"

namespace symfuse::prim {

/// Many float32 files come from bfloat16 checkpoints, so that the low half of every weight is zero. Matrix products
/// read such weights, and such scales of quantized weights, through a cast to bfloat16 and back. That changes no
/// number, and lets them be packed in half the bytes.
Graph narrow_exact_weights(const Graph& graph);

}  // namespace symfuse::prim
