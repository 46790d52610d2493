#include "fusion/merit.h"

#include "base/algorithm.h"
#include "loop/depthwise.h"
#include "loop/nominal.h"
#include "loop/queries.h"

namespace symfuse::fusion {
namespace {

using loop::AxisId;
using loop::NodeId;
using loop::own_axes;
using Varying = std::vector<std::vector<AxisId>>;

constexpr double kLoadCost = 4;
constexpr double kStoreCost = 8;
/// A thread may loop over this many results of a reduction that the others in its kernel do not have.
constexpr double kMostPrivateResults = 4096;

double cost_of(const loop::Node& node) {
  if (const auto* compute = node.as<loop::Compute>()) return info(compute->op).cost;
  if (node.is<loop::Load>()) return kLoadCost;
  if (node.is<loop::Store>()) return kStoreCost;
  return node.is<loop::Reduce, loop::Contraction, loop::Index>() ? 1 : 0;
}

/// The scheduler would take such a kernel apart again, and pass on more through memory than separate kernels do.
const char* find_flaw_in_updates(const LoweredRegion& region, bool reduces) {
  const loop::Graph& graph = region.graph;
  if (!loop::updates_an_array(graph)) return nullptr;
  if (loop::has_ordered_store(graph) && (reduces || region.outputs.size() > 1))
    return "updates that have to stay in order would take parallel axes from the rest";
  if (reduces && any_of(graph.nodes, [&](const loop::Node& node) { return loop::loads_updated_array(graph, node); }))
    return "a reduction would read the tensor that is being updated";
  return nullptr;
}

/// A microkernel takes several narrow elements as one word, which is quick only if they come straight from memory,
/// padded or not.
bool computes_narrow_operand(const loop::Graph& graph, const Varying& varying, const std::vector<bool>& constant,
                             const loop::Node& product) {
  const auto is_narrow = [&](loop::Edge operand) {
    if (graph[operand].operation != loop::Operation(loop::Compute{ScalarOp::Cast})) return false;
    const DType type = graph.type_of(graph[operand].inputs[0]);
    return product.dtype == DType::Int32 ? element_size(type) == 1 : type == DType::BFloat16;
  };
  if (!all_of(product.inputs, is_narrow) || own_axes(product, 1, varying).empty()) return false;
  return any_of(product.inputs, [&](loop::Edge operand) {
    const loop::Node& narrow = graph[graph[operand].inputs[0]];
    const bool is_padded = narrow.inputs.size() == 3 && varying[narrow.inputs[2].node].empty();
    return !constant[operand.node] && !(is_padded ? graph[narrow.inputs[1]] : narrow).is<loop::Load>();
  });
}

/// Whether the reduction is the same along a batch axis of a product, as one of a mask is for all heads of attention.
bool ignores_a_batch_axis(const loop::Graph& graph, const Varying& varying, const loop::Node& reduction) {
  return any_of(graph.nodes, [&](const loop::Node& product) {
    return product.is<loop::Contraction>() && any_of(varying[product.inputs[0].node], [&](AxisId axis) {
             return contains(varying[product.inputs[1].node], axis) && !contains(product.reduced_axes(), axis) &&
                    !contains(varying[reduction.inputs[0].node], axis);
           });
  });
}

/// A kernel runs as one parallel loop over the axes that all its parts share, so each part must keep enough of its own.
const char* find_flaw(const loop::Graph& graph, const Varying& varying, bool has_weights) {
  const auto outer = loop::common_axes(graph, varying);
  const auto is_outer = [&](AxisId axis) { return contains(outer, axis); };
  auto shared_by_reductions = mapped(graph.axes, [](const loop::Axis& axis) { return axis.id; });
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<loop::Reduce, loop::Contraction>()) continue;
    shared_by_reductions = filtered(varying[id], [&](AxisId axis) { return contains(shared_by_reductions, axis); });
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const loop::Node& node = graph[id];
    if (node.is<loop::Reduce>() && ignores_a_batch_axis(graph, varying, node))
      return "a reduction would take a batch axis from a matrix product";
    if (!node.is<loop::Store, loop::Reduce, loop::Contraction>() || varying[id] == outer) continue;
    if (has_weights) return "a product with weights could no longer be split by columns";
    if (node.is<loop::Store>()) continue;
    if (outer != shared_by_reductions) return "a smaller output would take parallel axes from a reduction";
    if (node.is<loop::Contraction>()) {
      const auto rows = own_axes(node, 0, varying);
      const auto columns = own_axes(node, 1, varying);
      const bool tiled =
          rows.empty() || columns.empty() ? !outer.empty() : all_of(rows, is_outer) || all_of(columns, is_outer);
      if (!tiled) return "a matrix product could not be tiled";
    } else {
      const auto lost = filtered(varying[id], [&](AxisId axis) { return !is_outer(axis); });
      const bool fixed = all_of(lost, [&](AxisId axis) { return graph.axis(axis).size.is_constant(); });
      if (outer.empty() || !fixed || loop::nominal_volume(graph, lost) > kMostPrivateResults) {
        return "a reduction would lose its parallel axes";
      }
    }
  }
  return nullptr;
}

/// Whether a CPU gives each of its two parts loops of their own.
bool follows_windows(const loop::Graph& graph) {
  return !loop::updates_an_array(graph) && (loop::find_separable_product(graph) || loop::find_squeeze(graph));
}

}  // namespace

Merit assess(const LoweredRegion& region, const FusionSettings& settings) {
  const loop::Graph& graph = region.graph;
  const Varying varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  Merit merit{.operators = count_of(region.origins)};
  std::vector<std::vector<AxisId>> store_shapes;
  bool has_weights = false;
  bool computes_narrow = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const loop::Node& node = graph[id];
    merit.work +=
        cost_of(node) * loop::nominal_volume(graph, varying[id]) * loop::nominal_volume(graph, node.reduced_axes());
    merit.loads += node.is<loop::Load>() && !varying[id].empty() ? 1 : 0;
    loop::for_each_expr(node, [&](const sym::Expr& expr) { merit.divisions += loop::count_nonlinear_factors(expr); });
    merit.reduces = merit.reduces || node.is<loop::Reduce, loop::Contraction>();
    if (node.is<loop::Store>()) add_unique(store_shapes, varying[id]);
    if (!node.is<loop::Contraction>()) continue;
    computes_narrow = computes_narrow || computes_narrow_operand(graph, varying, constant, node);
    merit.dot_products += own_axes(node, 0, varying).empty() || own_axes(node, 1, varying).empty() ? 1 : 0;
    for (const int operand : {0, 1}) {
      if (!constant[node.inputs[operand].node]) continue;
      has_weights = true;
      merit.split_columns += own_axes(node, operand, varying).size() > 1 ? 1 : 0;
    }
  }
  merit.store_shapes = count_of(store_shapes);
  merit.flaw = region.objection;
  if (merit.flaw == nullptr && !(settings.is_for_cpu && follows_windows(graph)))
    merit.flaw = find_flaw(graph, varying, has_weights);
  if (merit.flaw == nullptr) merit.flaw = find_flaw_in_updates(region, merit.reduces);
  if (merit.flaw == nullptr && computes_narrow)
    merit.flaw = "a product reads narrow operands from memory, several at a time";
  return merit;
}

const char* reason_against(const Merit& merged, const Merit& first, const Merit& second, bool siblings) {
  if (merged.flaw != nullptr) return merged.flaw;
  if (merged.work > first.work + second.work) return "computing values again would cost more than storing them";
  if (merged.split_columns > first.split_columns + second.split_columns) {
    return "the columns of a product with weights would be split";
  }
  if (merged.dot_products > first.dot_products + second.dot_products)
    return "a matrix product would become dot products";
  if (!merged.reduces && merged.store_shapes > std::max(first.store_shapes, second.store_shapes)) {
    return "their outputs need different loops";
  }
  if (siblings &&
      (merged.loads >= first.loads + second.loads || merged.divisions > first.divisions + second.divisions)) {
    return "they read their common input in different orders";
  }
  return nullptr;
}

}  // namespace symfuse::fusion
