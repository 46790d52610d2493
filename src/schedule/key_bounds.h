#pragma once

#include <map>
#include <optional>

#include "loop/graph.h"

/// Masks of attention that compare a key's position with a bound, as causal masks, windows and padded caches do.
namespace symfuse::schedule {

/// A comparison as `key < limit + shift` if it is an end, or else as `key >= limit + shift`.
struct KeyBound {
  bool is_end;
  loop::Edge limit;
  sym::Expr shift;
};

std::optional<KeyBound> as_key_bound(const loop::Graph& graph, const loop::Varying& varying, loop::NodeId id,
                                     loop::AxisId keys);

/// The comparisons past which a key adds nothing to any result, in a graph that went through online softmax.
std::map<loop::NodeId, KeyBound> find_key_bounds(const loop::Graph& graph, const loop::Varying& varying,
                                                 loop::AxisId keys);

}  // namespace symfuse::schedule
