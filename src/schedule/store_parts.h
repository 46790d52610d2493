#pragma once

#include <vector>

#include "loop/graph.h"

/// Passes over small graphs without reductions, which divide the positions of a store among several stores.
namespace symfuse::schedule {

/// Gives each part of a concatenation its own copies of the axes inside the joined one, so that they can merge with it.
loop::Graph separate_parts(const loop::Graph& graph);

/// Gives the two borders of a pad stores of their own. The interior then tests no bounds, and is a plain copy.
loop::Graph split_at_borders(const loop::Graph& graph);

/// Gives each column of very short rows a store of its own, if vectors can then be read down the columns. Such stores
/// make an `Interleaving`.
loop::Graph split_into_columns(const loop::Graph& graph);

/// Stores that skip elements along an axis, but together write all of them: so their vectors can be shuffled and
/// written whole.
struct Interleaving {
  loop::AxisId axis;
  std::vector<loop::NodeId> stores;  // by offset
};

std::vector<Interleaving> find_interleavings(const loop::Graph& graph);

}  // namespace symfuse::schedule
