#include "schedule/workspace.h"

#include <map>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"

namespace symfuse::schedule {

using loop::Edge;
using loop::Graph;

DenseLayout dense_layout(const Graph& graph, const std::vector<loop::AxisId>& axes) {
  DenseLayout layout{0, 1};
  for (const loop::AxisId axis : axes) {
    const sym::Expr capacity = loop::capacity_of(graph.axis(axis));
    layout.offset = layout.offset * capacity + graph.axis(axis).index();
    layout.element_count *= capacity;
  }
  return layout;
}

int unused_buffer_id(const Graph& graph) {
  std::vector<int> used;
  for (const loop::Node& node : graph.nodes) {
    if (const auto* workspace = node.as<loop::Workspace>()) used.push_back(workspace->buffer);
  }
  int id = 0;
  while (contains(used, id)) ++id;
  return id;
}

loop::NodeId add_idle_store(Graph& graph, Edge index, std::vector<loop::AxisId> axes) {
  const Edge store =
      graph.add(loop::Store{.offset = 0, .axes = std::move(axes), .conditions = {-1}}, DType::Int64, {index});
  graph.add(loop::Workspace{unused_buffer_id(graph), 1}, DType::Int64, {store});
  return store.node;
}

Graph cut_edges(const Graph& graph, const std::vector<Cut>& cuts) {
  if (cuts.empty()) return graph;
  const auto varying = loop::varying_axes(graph);
  const auto order = loop::order_axes(graph);
  Graph buffers_in_use = graph;
  std::map<Edge, Edge> loads;

  const auto through_workspace = [&](Edge output, loop::Rewrite& at) {
    if (const auto known = loads.find(output); known != loads.end()) return known->second;
    const DType dtype = graph.type_of(output);
    const auto axes = loop::in_order(varying[output.node], order);
    const auto [offset, element_count] = dense_layout(graph, axes);
    const loop::Workspace workspace{unused_buffer_id(buffers_in_use), element_count};
    buffers_in_use.add(workspace, dtype);
    const auto add_workspace = [&](std::vector<Edge> stores) {
      return at.graph.add({.operation = workspace, .dtype = dtype, .inputs = std::move(stores), .name = "workspace"});
    };
    add_workspace({at.graph.add(loop::Store{offset, axes}, dtype, {at[output]})});
    return loads[output] = at.graph.add(loop::Load{offset, {}}, dtype, {add_workspace({})});
  };

  return loop::rewrite(graph, [&](loop::Rewrite& at) {
    for (size_t k = 0; k < at.node.inputs.size(); ++k) {
      const Edge input = graph[at.id].inputs[k];
      if (contains(cuts, Cut{input, at.id})) at.node.inputs[k] = through_workspace(input, at);
    }
  });
}

}  // namespace symfuse::schedule
