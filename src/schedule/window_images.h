#pragma once

#include "loop/graph.h"

namespace symfuse::schedule {

/// Windows overlap, so im2col computes each element of their image several times. This adds a workspace that holds each
/// once, padding included, and returns a load of it; or `windows` itself, if they do not overlap. `positions` count the
/// windows, and `depth` walks one; its last axis becomes the innermost.
loop::Edge through_image(loop::Graph& graph, loop::Edge windows, const std::vector<loop::AxisId>& positions,
                         const std::vector<loop::AxisId>& depth, int buffer);

}  // namespace symfuse::schedule
