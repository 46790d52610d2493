#pragma once

#include <utility>
#include <vector>

#include "loop/graph.h"

namespace symfuse::loop {

/// One node on its way from a graph to the rewritten one.
class Rewrite {
 public:
  Rewrite(Copier& copier, Graph& result, NodeId source)
      : id(source), node(copier.relinked(source)), graph(result), copier_(copier) {}

  const NodeId id;  // in the old graph
  /// With its inputs in the new graph. Unless it is replaced, it is added as the rule leaves it.
  Node node;
  Graph& graph;  // the new one

  /// What stands for an edge of the old graph.
  Edge operator[](Edge old) const { return copier_[old]; }
  /// Lets a node of the new graph stand for this one, or an edge for each of its outputs.
  void replace(Edge copy) { copier_.replace(id, copy); }
  void replace(std::vector<Edge> outputs) { copier_.replace(id, std::move(outputs)); }

 private:
  Copier& copier_;
};

/// Builds a new graph by giving each node to the rule, in order. Control edges carry over. If there is a list of
/// `wanted` nodes, the others are left out.
Graph rewrite(const Graph& graph, const std::function<void(Rewrite&)>& rule, const std::vector<bool>& wanted = {});

/// Replaces an axis by `value` in every expression, and by `replacements` in every list of axes.
void substitute_axis(Graph& graph, AxisId axis, const Expr& value, const std::vector<AxisId>& replacements);

/// Splits an axis into tiles of a size that need not divide it. Returns the Outer and the Inner axis.
std::pair<AxisId, AxisId> tile_axis(Graph& graph, AxisId axis, const Expr& tile_size);

/// Shares equal nodes, and drops those that no Store needs.
Graph deduplicate(const Graph& graph);

/// Writes out reductions of a few elements, so that they fuse as elementwise functions do. Windows that overlap stay,
/// unless they are tiny, since a schedule can share their loads.
Graph unroll_short_reductions(const Graph& graph);
/// The same, with those windows.
Graph unroll_short_windows(const Graph& graph);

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
