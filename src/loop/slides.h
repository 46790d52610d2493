#pragma once

#include <optional>

#include "loop/graph.h"

/// Sliding windows, as convolutions and pools have them.
namespace symfuse::loop {

/// Two axes that matter only through the place `stride * position + dilation * tap`. The factors are coprime.
struct Slide {
  AxisId position = kNoAxis;
  AxisId tap = kNoAxis;
  int64_t stride = 1;
  int64_t dilation = 1;
  bool operator==(const Slide&) const = default;
};

/// Whether the node's own expressions depend on the two axes only through their place.
bool follows(const Node& node, const Slide& slide);
/// Whether that holds for all that the value is computed from.
bool follows(const Graph& graph, NodeId value, const Slide& slide);

/// How some load that the value is computed from slides along a tap of fixed length, if neighbouring windows overlap.
/// Of several positions, that with the shortest steps is taken.
std::optional<Slide> find_slide(const Graph& graph, NodeId value, const std::vector<AxisId>& positions, AxisId tap);

/// Whether the node reduces windows that overlap.
bool reduces_windows(const Graph& graph, const Node& node);

}  // namespace symfuse::loop
