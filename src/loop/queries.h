#pragma once

#include <functional>
#include <vector>

#include "loop/graph.h"

namespace symfuse::loop {

/// The size of the axis; for the inside of a tile, that of a whole tile.
Expr capacity_of(const Axis& axis);

/// The function that a reduction with one output folds with.
ScalarOp combiner_of(Reduction kind);

/// The nodes that `root` is computed from, itself included, ascending. The walk does not enter the inputs of a node
/// for which `stops_at` holds, unless it is the root.
std::vector<NodeId> cone_of(const Graph& graph, NodeId root, const std::function<bool(NodeId)>& stops_at = {});

/// Whether the node reads nothing but constant arrays, in a way that no size variable affects.
std::vector<bool> find_constant_nodes(const Graph& graph);

/// The axes that every Store and reduction varies along, so that one loop over them can enclose the whole graph.
std::vector<AxisId> common_axes(const Graph& graph, const std::vector<std::vector<AxisId>>& varying);

/// The axes that only this operand of a contraction has: the rows or the columns of its result.
std::vector<AxisId> own_axes(const Node& contraction, int operand, const std::vector<std::vector<AxisId>>& varying);

/// How many of the expression's factors are not linear in its indices.
int count_nonlinear_factors(const Expr& expr);

}  // namespace symfuse::loop
