#include "schedule/products.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/rewrite.h"
#include "schedule/staged_products.h"
#include "schedule/strides.h"

namespace symfuse::schedule {

using loop::AxisId;
using loop::Graph;
using loop::Node;
using loop::Varying;

namespace {

/// Whether a convolution has so few filters for each group that vectors are better filled along its pixels or groups.
bool is_narrow_convolution(const Graph& graph, const Node& product, const Varying& varying, const Target& target) {
  const double columns = loop::nominal_volume(graph, loop::own_axes(product, 1, varying));
  const int lanes = target.float_lanes();
  if (2 * columns > lanes || !loop::reduces_windows(graph, product)) return false;
  return any_of(loop::cone_of(graph, product.inputs[0].node), [&](loop::NodeId id) {
    const auto* load = graph[id].as<loop::Load>();
    return load != nullptr && any_of(without(varying[id], product.reduced_axes()), [&](AxisId axis) {
             const int64_t stride = stride_along(load->offset, axis).value_or(0).constant().value_or(0);
             const bool is_group = contains(varying[product.inputs[1].node], axis);
             return loop::nominal_extent(graph, axis) >= lanes && stride >= 1 &&
                    stride <= (is_group && 4 * columns <= lanes ? kMostShuffledStride : 1);
           });
  });
}

/// Whether few weights meet planes of pixels, which then fill the vectors better. The weights are the second operand.
bool has_planes_for_columns(const Graph& graph, const Node& product, const Varying& varying, const Target& target) {
  const auto pixels = loop::own_axes(product, 0, varying);
  const auto* load = graph[product.inputs[0]].as<loop::Load>();
  const double filters = loop::nominal_volume(graph, loop::own_axes(product, 1, varying));
  const int lanes = target.float_lanes();
  if (load == nullptr || pixels.empty() || filters < 2 || product.reduced_axes().size() != 1) return false;
  const AxisId pixel = loop::in_order(pixels, loop::order_axes(graph)).back();
  const auto is_dense = [&](const Expr& offset) { return stride_along(offset, pixel) == Expr(1); };
  const bool stores_planes = all_of(graph.nodes, [&](const Node& node) {
    return !node.is<loop::Store>() || is_dense(node.as<loop::Store>()->offset);
  });
  return is_dense(load->offset) && loop::nominal_extent(graph, pixel) >= 4 * lanes &&
         filters <= (stores_planes ? 4 * lanes : lanes / 2);
}

/// Whether the graph's only sum has so few terms that writing them out takes less than a pass through scratch.
bool is_shallow(const Graph& graph, const Node& product, const Varying& varying) {
  const auto most = [&](const std::vector<AxisId>& axes) {
    return sym::product(mapped(axes, [&](AxisId axis) { return graph.axis(axis).size; })).range().high;
  };
  const auto sums = std::ranges::count_if(graph.nodes, &Node::is<loop::Reduce, loop::Contraction>);
  return sums == 1 && most(product.reduced_axes()) <= (most(loop::own_axes(product, 1, varying)) <= 4 ? 4 : 2);
}

}  // namespace

AxisId column_axis(const Node& product, const Varying& varying, const std::vector<AxisId>& order) {
  return loop::in_order(loop::own_axes(product, 1, varying), order).back();
}

bool suits_microkernels(const Graph& graph, const Node& product, const Varying& varying,
                        const std::vector<bool>& constant, const std::vector<AxisId>& order) {
  constexpr double kFewestColumns = 4;
  // Without rows, only weights gain from the microkernels: anything else would be copied just to be read once.
  const bool reuses = !loop::own_axes(product, 0, varying).empty() || constant[product.inputs[1].node];
  return reuses && !loop::own_axes(product, 1, varying).empty() &&
         loop::nominal_extent(graph, column_axis(product, varying, order)) >= kFewestColumns;
}

void write_as_sum(Node& contraction, Graph& graph) {
  contraction.inputs = {graph.add(loop::Compute{ScalarOp::Mul}, contraction.dtype, contraction.inputs)};
  contraction.operation = loop::Reduce{loop::Reduction::Sum, contraction.reduced_axes()};
}

Graph orient_products(const Graph& graph, const CpuOptions& options) {
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto order = loop::order_axes(graph);
  const Graph result = loop::rewrite(graph, [&](loop::Rewrite& at) {
    const auto* contraction = at.node.as<loop::Contraction>();
    if (contraction == nullptr || contraction->has_words()) return;
    Node source = graph[at.id];
    const auto swap_operands = [&] {
      std::swap(source.inputs[0], source.inputs[1]);
      std::swap(at.node.inputs[0], at.node.inputs[1]);
    };
    if (has_weights_first(source, constant)) swap_operands();
    if (constant[source.inputs[1].node] && graph[source.inputs[1]].is<loop::Load>() &&
        has_planes_for_columns(graph, source, varying, options.target)) {
      swap_operands();
    }
    const bool suits = suits_microkernels(graph, source, varying, constant, order) ||
                       gains_from_joined_columns(graph, source, options.target);
    if (options.find_microkernel(source) < 0 || !suits || is_shallow(graph, source, varying) ||
        is_narrow_convolution(graph, source, varying, options.target))
      write_as_sum(at.node, at.graph);
  });
  return loop::unroll_short_reductions(loop::deduplicate(result));
}

}  // namespace symfuse::schedule
