#include "schedule/updates.h"

#include <functional>
#include <utility>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::NodeId;
using sym::Expr;

/// Sends these nodes' values through workspaces, for all their consumers.
Graph cut_after(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<Cut> cuts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) {
      if (contains(nodes, input.node)) cuts.push_back({input, id});
    }
  }
  return cut_edges(graph, cuts);
}

std::vector<NodeId> find_nodes(const Graph& graph, const std::function<bool(const Node&)>& matches) {
  return filtered(iota_range(0, graph.size()), [&](NodeId id) { return matches(graph[id]); });
}

/// The nearest reductions that these nodes are computed from.
std::vector<NodeId> reductions_before(const Graph& graph, const std::vector<NodeId>& roots) {
  const auto reduces = [&](NodeId id) { return graph[id].is<loop::Reduce, loop::Contraction>(); };
  std::vector<NodeId> found;
  for (const NodeId root : roots) append(found, filtered(loop::cone_of(graph, root, reduces), reduces));
  return found;
}

/// `needed` is 0 where what uses the index has no elements: its operands need then have none either.
NodeId add_check(Graph& graph, NodeId index, std::vector<AxisId> axes, const Expr& needed) {
  if (needed != 1) axes.push_back(graph.create_axis("needed", needed));
  return add_idle_store(graph, {index, 0}, std::move(axes));
}

/// Returns the stores that make the checks.
std::vector<NodeId> add_checks(Graph& graph) {
  const auto varying = loop::varying_axes(graph);
  std::vector<std::pair<NodeId, Expr>> checks;
  for (const NodeId store : find_nodes(graph, [](const Node& node) { return node.is<loop::Store>(); })) {
    for (const NodeId id : loop::cone_of(graph, store)) {
      if (!graph[id].is<loop::Index>()) continue;
      Expr needed = 1;
      for (const AxisId axis : varying[store]) {
        if (!contains(varying[id], axis)) needed *= sym::min(graph.axis(axis).size, 1);
      }
      add_unique(checks, std::pair(id, needed));
    }
  }
  return mapped(checks,
                [&](const auto& check) { return add_check(graph, check.first, varying[check.first], check.second); });
}

}  // namespace

Graph cut_before_ordered_stores(const Graph& graph) {
  const auto stores = find_nodes(graph, [](const Node& node) { return !loop::ordered_axes(node).empty(); });
  return cut_after(graph, reductions_before(graph, stores));
}

Graph protect_updated_arrays(const Graph& graph) {
  if (!loop::updates_an_array(graph)) return graph;
  // An index is computed twice, for its check and for its use. A reduction should not be.
  auto kept = reductions_before(graph, find_nodes(graph, [](const Node& node) { return node.is<loop::Index>(); }));
  append(kept, find_nodes(graph, [&](const Node& node) { return loop::loads_updated_array(graph, node); }));
  Graph result = cut_after(graph, kept);

  auto earlier = find_nodes(result, [&](const Node& node) {
    return node.is<loop::Store>() && loop::loads_updated_array(result, result[node.inputs[0]]);
  });
  append(earlier, add_checks(result));
  for (const NodeId output : find_nodes(result, [](const Node& node) { return node.is<loop::Output>(); })) {
    for (const Edge store : result[output].inputs) append(result.nodes[store.node].control_inputs, earlier);
  }
  return result;
}

}  // namespace symfuse::schedule
