#include "schedule/thin_products.h"

#include <algorithm>

#include "loop/queries.h"
#include "schedule/strides.h"

namespace symfuse::schedule {

ThinForms find_thin_forms(const loop::Graph& graph) {
  using loop::Node;
  constexpr int kMostNodes = 48;
  constexpr int64_t kThin = 4;
  const auto products = filtered(graph.nodes, [](const Node& node) { return !node.reduced_axes().empty(); });
  if (graph.size() > kMostNodes || products.size() != 1 || !products[0].is<loop::Contraction>() ||
      products[0].reduced_axes().size() != 1)
    return {};
  const Node& product = products[0];
  const AxisId depth = product.reduced_axes()[0];
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto can_be_thin = [&](const std::vector<AxisId>& axes) {
    return sym::product(mapped(axes, [&](AxisId axis) { return graph.axis(axis).size; })).range().low <= kThin;
  };
  ThinForms forms;
  for (const int operand : {0, 1}) {
    const NodeId source = product.inputs[operand].node;
    const auto loads = filtered(loop::cone_of(graph, source),
                                [&](NodeId id) { return graph[id].is<loop::Load>() && contains(varying[id], depth); });
    if (constant[source] || loads.empty()) return {};
    const loop::Load& load = *graph[loads.front()].as<loop::Load>();
    const auto stride = stride_along(load.offset, depth);
    if (!stride || !load.conditions.empty()) return {};
    const bool has_thin_partner = can_be_thin(loop::own_axes(product, 1 - operand, varying));
    if (*stride == 1) {
      forms.dots = forms.dots || has_thin_partner;
      if (operand == 0) forms.across_rows = has_thin_partner && can_be_thin({depth});
    } else {
      forms.scaled_rows = forms.scaled_rows || has_thin_partner || can_be_thin({depth});
    }
  }
  forms.across_rows = forms.across_rows && forms.scaled_rows;
  return forms;
}

}  // namespace symfuse::schedule
