#include "schedule/few_queries.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/online_softmax.h"
#include "schedule/strides.h"
#include "schedule/visible_keys.h"

namespace symfuse::schedule {
namespace {

using loop::Graph;
using loop::Node;

constexpr int64_t kFewQueries = 16;
constexpr int64_t kFewestSplitKeys = 32;
/// A task's sums stay short enough to be accurate, and what it copies stays in the second cache.
constexpr int64_t kMostKeysInPlace = 32768;
constexpr int64_t kMostCopiedKeys = 256;

/// Whether the product's second operand, keys or values, will be read where it lies.
bool needs_no_copy(const Graph& graph, const loop::Varying& varying, const Node& product, AxisId keys) {
  NodeId source = product.inputs[1].node;
  while (graph[source].is<loop::Compute>() && graph[source].as<loop::Compute>()->op == ScalarOp::Select &&
         bounds_keys(graph, varying, graph[source].inputs[0].node, keys)) {
    source = graph[source].inputs[1].node;
  }
  const auto* load = graph[source].as<loop::Load>();
  return load != nullptr && load->conditions.empty() && any_of(varying[source], [&](AxisId axis) {
           return axis != keys && stride_along(load->offset, axis) == Expr(1);
         });
}

}  // namespace

std::optional<FewQueries> split_for_few_queries(const Graph& graph, const CpuOptions& options) {
  const auto peak = find_peak(graph);
  if (!peak) return std::nullopt;
  const AxisId keys = graph[*peak].reduced_axes().front();
  const Expr& key_count = graph.axis(keys).size;
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto products = filtered(graph.nodes, [](const Node& node) { return node.is<loop::Contraction>(); });
  const auto streams_second_operand = [&](const Node& product) {
    const auto columns = loop::own_axes(product, 1, varying);
    return product.dtype == DType::Float32 && options.find_microkernel(product) >= 0 &&
           !constant[product.inputs[0].node] && !constant[product.inputs[1].node] && columns.size() == 1 &&
           product.reduced_axes().size() == 1 && (columns[0] == keys || product.reduced_axes()[0] == keys);
  };
  if (key_count.range().high < kFewestSplitKeys || !all_of(products, streams_second_operand)) return std::nullopt;

  const auto sizes_of = [&](const std::vector<AxisId>& axes) {
    return mapped(axes, [&](AxisId axis) { return graph.axis(axis).size; });
  };
  const auto rows = loop::own_axes(products.front(), 0, varying);
  const sym::Range queries = sym::product(sizes_of(rows)).range();
  if (queries.low > kFewQueries || contains(sizes_of(rows), key_count)) return std::nullopt;

  auto split = split_softmax(graph);
  if (!split) return std::nullopt;
  const bool is_in_place =
      all_of(products, [&](const Node& product) { return needs_no_copy(graph, varying, product, keys); });
  return FewQueries{*std::move(split),
                    {.extent = key_count,
                     .other_tasks = sym::product(sizes_of(without(varying[*peak], rows))),
                     .longest_share = is_in_place ? kMostKeysInPlace : kMostCopiedKeys},
                    queries.high <= kFewQueries};
}

}  // namespace symfuse::schedule
