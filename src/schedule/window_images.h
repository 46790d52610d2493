#pragma once

#include <vector>

#include "loop/slides.h"

namespace symfuse::schedule {

/// The slides along which a value holds overlapping windows of an image. `positions` count the windows, and `depth`
/// walks one.
std::vector<loop::Slide> sides_of_image(const loop::Graph& graph, loop::NodeId windows,
                                        std::vector<loop::AxisId> positions, const std::vector<loop::AxisId>& depth);

/// Whether the windows have many channels, which lie further apart in memory than their positions do.
bool lies_in_many_planes(const loop::Graph& graph, loop::NodeId windows, loop::AxisId position, loop::AxisId channel);

enum class ImageOrder : uint8_t { DepthLast, Fastest };

/// Windows overlap, so im2col computes each element of their image several times. This adds a workspace that holds each
/// once, padding included, and returns a load of it; or `windows` itself, if they do not overlap.
loop::Edge through_image(loop::Graph& graph, loop::Edge windows, const std::vector<loop::AxisId>& positions,
                         const std::vector<loop::AxisId>& depth, ImageOrder order);

}  // namespace symfuse::schedule
