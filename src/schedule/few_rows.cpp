#include "schedule/few_rows.h"

#include "base/algorithm.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/packed_arrays.h"
#include "schedule/products.h"

namespace symfuse::schedule {

using loop::Graph;
using loop::Node;

bool suits_few_rows(const Graph& graph) {
  constexpr int64_t kFewRows = 2;
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  return all_of(graph.nodes, [&](const Node& node) {
    if (!node.is<loop::Contraction>()) return true;
    const loop::NodeId weights = node.inputs[1].node;
    const auto rows =
        mapped(loop::own_axes(node, 0, varying), [&](loop::AxisId axis) { return graph.axis(axis).size; });
    return constant[weights] && graph[weights].is<loop::Compute>() && !node.as<loop::Contraction>()->has_words() &&
           any_of(loop::cone_of(graph, weights), [&](loop::NodeId id) { return holds_packed_constants(graph[id]); }) &&
           sym::product(rows).range().low <= kFewRows;
  });
}

Graph sum_over_panels(const Graph& graph) {
  // Simplifying splits the columns into panels and lanes, along which the packed weights are dense.
  return loop::simplify_loops(loop::rewrite(graph, [](loop::Rewrite& at) {
    if (at.node.is<loop::Contraction>()) write_as_sum(at.node, at.graph);
  }));
}

}  // namespace symfuse::schedule
