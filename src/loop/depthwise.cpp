#include "loop/depthwise.h"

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

std::vector<NodeId> sums_of(const Graph& graph) {
  return filtered(iota_range(0, graph.size()), [&](NodeId id) { return graph[id].is<Reduce, Contraction>(); });
}

bool is_depthwise(const Graph& graph, const Node& sum, const Varying& varying) {
  return reduces_windows(graph, sum) &&
         (sum.is<Reduce>() || own_axes(sum, 0, varying).empty() || own_axes(sum, 1, varying).empty());
}

bool slides_along(const Graph& graph, const Node& windows, AxisId position) {
  return any_of(windows.reduced_axes(),
                [&](AxisId tap) { return find_slide(graph, windows.inputs[0].node, {position}, tap).has_value(); });
}

}  // namespace

std::optional<SeparableProduct> find_separable_product(const Graph& graph) {
  auto sums = sums_of(graph);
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
  const auto feeds_operand = [&](NodeId id) {
    return contains(cone, id) && varying[id] == varying[operand.node] && is_depthwise(graph, graph[id], varying);
  };
  if (!all_of(sums, feeds_operand) || any_of(cone, leaves_operand)) return std::nullopt;
  const auto side =
      std::ranges::find_if(found.rows, [&](AxisId row) { return slides_along(graph, graph[sums[0]], row); });
  if (side == found.rows.end()) return std::nullopt;
  found.image_rows = static_cast<int>(side - found.rows.begin()) + 1;
  const auto is_result = [&](NodeId id) { return !graph[id].is<Store>() || varying[id] == varying[found.product]; };
  return all_of(iota_range(0, graph.size()), is_result) ? std::optional(found) : std::nullopt;
}

std::optional<Squeeze> find_squeeze(const Graph& graph) {
  const auto sums = sums_of(graph);
  if (sums.size() != 2) return std::nullopt;
  const Node& windows = graph[sums[0]];
  const Node& sum = graph[sums[1]];
  const Varying varying = varying_axes(graph);
  const auto& image = varying[sums[0]];
  if (!sum.is<Reduce>() || sum.as<Reduce>()->kind != Reduction::Sum || sum.dtype != DType::Float32 ||
      sum.reduced_axes().empty() || varying[sum.inputs[0].node] != image || !is_depthwise(graph, windows, varying) ||
      !contains(cone_of(graph, sums[1]), sums[0])) {
    return std::nullopt;
  }
  const auto order = in_order(image, order_axes(graph));
  const auto sides = in_order(sum.reduced_axes(), order);
  if (sides.size() != sum.reduced_axes().size() || sides.back() == order.back() ||
      !slides_along(graph, windows, sides.back())) {
    return std::nullopt;
  }
  const auto stores = filtered(iota_range(0, graph.size()), [&](NodeId id) { return graph[id].is<Store>(); });
  const auto stores_image = [&](NodeId id) { return varying[id] == image && !contains(cone_of(graph, id), sums[1]); };
  const auto stores_sum = [&](NodeId id) { return varying[id] == varying[sums[1]]; };
  const bool fits = stores.size() == 2 && any_of(stores, stores_image) && any_of(stores, stores_sum);
  return fits ? std::optional(Squeeze{sums[1], sides.back()}) : std::nullopt;
}

}  // namespace symfuse::loop
