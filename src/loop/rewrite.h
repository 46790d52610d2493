#pragma once

#include <utility>
#include <vector>

#include "loop/graph.h"

namespace symfuse::loop {

/// Replaces an axis by `value` in every expression, and by `replacements` in every list of axes.
void substitute_axis(Graph& graph, AxisId axis, const Expr& value, const std::vector<AxisId>& replacements);

/// Splits an axis into tiles of a size that need not divide it. Returns the Outer and the Inner axis.
std::pair<AxisId, AxisId> tile_axis(Graph& graph, AxisId axis, const Expr& tile_size);

/// Shares equal nodes, and drops those that no Store needs.
Graph deduplicate(const Graph& graph);

/// Writes out reductions of a few elements, so that they fuse as elementwise functions do.
Graph unroll_short_reductions(const Graph& graph);

/// Gives the loops their simplest form: drops axes of size 1, unrolls short reductions, splits axes where that removes
/// a division, and merges axes that every access treats as one. The graph has no Concat, ArgMin or ArgMax, and no
/// tiles.
Graph simplify_loops(Graph graph);

/// Renumbers the axes densely, in the order of `Graph::axes`, wherever they are named.
void renumber_axes(Graph& graph);

/// Drops the axes and size variables that no node uses. Returns the old position of each size variable that is left.
std::vector<int> drop_unused_variables(Graph& graph);

/// Applies a function to every expression of the nodes and the axes.
void transform_exprs(Graph& graph, const std::function<Expr(const Expr&)>& function);

/// Values for some axes, and conditions that say where a load may be made with them.
struct Instance {
  std::vector<std::pair<AxisId, Expr>> axes;
  std::vector<Expr> conditions;
};

/// Copies a value, and all that it is computed from, into `target` at other positions.
Edge instantiate(const Graph& source, Edge value, const Instance& at, Graph& target);

}  // namespace symfuse::loop
