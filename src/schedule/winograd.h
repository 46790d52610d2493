#pragma once

#include "loop/graph.h"

namespace symfuse::schedule {

/// Rewrites each product that is a 3x3 convolution with stride 1 and constant weights by Winograd's minimal filtering,
/// where that is faster: a transform of the input, a batch of products with up to four times fewer multiplications, and
/// a transform back, joined through workspace. Follows `orient_products`.
loop::Graph use_winograd(const loop::Graph& graph);

}  // namespace symfuse::schedule
