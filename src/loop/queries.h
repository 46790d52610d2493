#pragma once

#include <algorithm>
#include <functional>
#include <optional>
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

template <typename Kind>
bool has_node(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is<Kind>(); });
}

/// The input of a cast, or any other value itself.
Edge before_cast(const Graph& graph, Edge value);

/// Whether the node gives a Load where that reads, and its last input elsewhere.
bool is_padded_load(const Graph& graph, const Node& node);

/// Whether the Store just writes each of its positions: with no index, condition, order or combining function.
bool is_plain_store(const Node& node);

/// The axes that a Store must walk in order; none for other nodes.
const std::vector<AxisId>& ordered_axes(const Node& node);
bool has_ordered_store(const Graph& graph);
/// `axes`, with those that the node orders changing places among themselves to be in its order.
std::vector<AxisId> in_store_order(std::vector<AxisId> axes, const Node& node);

/// The index of the Data that an Output starts as; nothing for other nodes.
std::optional<int> initial_of(const Node& node);
/// Whether some Output starts as a Data.
bool updates_an_array(const Graph& graph);
/// Whether the node is a Load of a Data that some Output starts as, and may therefore overwrite.
bool loads_updated_array(const Graph& graph, const Node& node);
std::optional<NodeId> find_data(const Graph& graph, int index);

/// The axes that every Store and reduction varies along and no Store orders, so that one parallel loop over them can
/// enclose the whole graph.
std::vector<AxisId> common_axes(const Graph& graph, const std::vector<std::vector<AxisId>>& varying);

/// The axes that only this operand of a contraction has: the rows or the columns of its result.
std::vector<AxisId> own_axes(const Node& contraction, int operand, const std::vector<std::vector<AxisId>>& varying);

/// How many of the expression's factors are not linear in its indices.
int count_nonlinear_factors(const Expr& expr);

}  // namespace symfuse::loop
