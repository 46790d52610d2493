#include "loop/separable.h"

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/slides.h"

namespace symfuse::loop {
namespace {

/// With more, the product takes so long that fetching its operand does not show.
constexpr int64_t kMostWeights = 1 << 14;
/// A smaller operand stays in the cache as it is.
constexpr int64_t kFewestElements = 1 << 16;

}  // namespace

std::optional<SeparableProduct> find_separable_product(const Graph& graph) {
  auto sums = filtered(iota_range(0, graph.size()), [&](NodeId id) { return graph[id].is<Reduce, Contraction>(); });
  if (sums.size() < 2) return std::nullopt;
  const Node& product = graph[sums.back()];
  if (!product.is<Contraction>() || product.dtype != DType::Float32 || product.reduced_axes().size() != 1)
    return std::nullopt;
  const Varying varying = varying_axes(graph);
  const auto constant = find_constant_nodes(graph);
  const auto most_elements = [&](Edge value) {
    return sym::product(mapped(varying[value.node], [&](AxisId axis) { return graph.axis(axis).size; })).range().high;
  };
  SeparableProduct found{.product = sums.back(), .operand = constant[product.inputs[0].node] ? 1 : 0};
  sums.pop_back();
  const Edge operand = product.inputs[found.operand];
  const Edge weights = product.inputs[1 - found.operand];
  found.rows = in_order(own_axes(product, found.operand, varying), order_axes(graph));
  if (!constant[weights.node] || most_elements(weights) > kMostWeights || most_elements(operand) < kFewestElements ||
      own_axes(product, 1 - found.operand, varying).size() != 1 ||
      found.rows.size() + 1 != varying[operand.node].size()) {
    return std::nullopt;
  }
  const auto cone = cone_of(graph, operand.node);
  const auto consumers = consumers_of(graph);
  const auto leaves_operand = [&](NodeId id) {
    return varying[id] == varying[operand.node] && any_of(consumers[id], [&](NodeId consumer) {
             return consumer != found.product && !contains(cone, consumer);
           });
  };
  const auto is_depthwise = [&](NodeId id) {
    const Node& sum = graph[id];
    return contains(cone, id) && varying[id] == varying[operand.node] && reduces_windows(graph, sum) &&
           (sum.is<Reduce>() || own_axes(sum, 0, varying).empty() || own_axes(sum, 1, varying).empty());
  };
  if (!all_of(sums, is_depthwise) || any_of(cone, leaves_operand)) return std::nullopt;
  const Node& window = graph[sums.front()];
  const auto is_side = [&](AxisId row) {
    return any_of(window.reduced_axes(),
                  [&](AxisId tap) { return find_slide(graph, window.inputs[0].node, {row}, tap).has_value(); });
  };
  const auto side = std::ranges::find_if(found.rows, is_side);
  if (side == found.rows.end()) return std::nullopt;
  found.image_rows = static_cast<int>(side - found.rows.begin()) + 1;
  found.windows = std::move(sums);
  return found;
}

}  // namespace symfuse::loop
