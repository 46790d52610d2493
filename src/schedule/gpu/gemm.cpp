#include "schedule/gpu/gemm.h"

#include <cmath>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "schedule/workspace.h"

namespace symfuse::schedule::gpu {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::NodeId;
using runtime::gpu::GemmAxis;
using sym::Expr;
using sym::SymbolKind;

bool is_linear(const Expr& offset) {
  return !offset.uses(SymbolKind::Indirect) && all_of(offset.symbols(SymbolKind::Axis), [&](AxisId axis) {
    const auto stride = sym::coefficient_of(offset, {SymbolKind::Axis, axis});
    return stride && !stride->uses(SymbolKind::Axis);
  });
}

bool is_plain_load(const Node& node) {
  const auto* load = node.as<loop::Load>();
  return load != nullptr && node.inputs.size() == 1 && load->conditions.empty() && is_linear(load->offset);
}

bool is_candidate(const Node& node) {
  return node.is<loop::Contraction>() && node.reduced_axes().size() == 1 &&
         (node.dtype == DType::Float32 || node.dtype == DType::Float64);
}

/// Whether a load reads an element at several steps of the depth, as a convolution's window does.
bool overlaps(const Graph& graph, const Expr& offset, AxisId depth) {
  const auto stride = [&](AxisId axis) {
    return std::abs(
        static_cast<double>(sym::coefficient_of(offset, {SymbolKind::Axis, axis}).value_or(0).constant().value_or(0)));
  };
  const auto reach = [&](AxisId axis) { return stride(axis) * loop::nominal_extent(graph, axis); };
  return any_of(offset.symbols(SymbolKind::Axis), [&](AxisId axis) {
    return axis != depth && stride(axis) < reach(depth) && stride(depth) < reach(axis);
  });
}

/// The edges that a library would read: the contraction's own, or those before two casts from one 16-bit type.
std::array<Cut, 2> operand_edges(const Graph& graph, NodeId contraction) {
  const std::vector<Edge>& inputs = graph[contraction].inputs;
  const auto source_type = [&](Edge input) {
    const auto* compute = graph[input].as<loop::Compute>();
    return compute != nullptr && compute->op == ScalarOp::Cast ? graph.type_of(graph[input].inputs[0])
                                                               : DType::Undefined;
  };
  const DType narrow = source_type(inputs[0]);
  if (graph[contraction].dtype == DType::Float32 && (narrow == DType::Float16 || narrow == DType::BFloat16) &&
      narrow == source_type(inputs[1])) {
    return {Cut{graph[inputs[0]].inputs[0], inputs[0].node}, Cut{graph[inputs[1]].inputs[0], inputs[1].node}};
  }
  return {Cut{inputs[0], contraction}, Cut{inputs[1], contraction}};
}

}  // namespace

Graph isolate_gemms(const Graph& graph) {
  const auto varying = loop::varying_axes(graph);
  const auto consumers = loop::consumers_of(graph);
  std::vector<Cut> cuts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_candidate(graph[id])) continue;
    const AxisId depth = graph[id].reduced_axes().front();
    const auto would_grow = [&](NodeId source) {
      const auto* load = graph[source].as<loop::Load>();
      const DType type = graph[source].dtype;
      return load != nullptr && contains(varying[source], depth) &&
             (!is_float(type) || element_size(type) == 1 || overlaps(graph, load->offset, depth));
    };
    if (any_of(loop::cone_of(graph, id), would_grow)) continue;
    for (const Cut& edge : operand_edges(graph, id)) {
      if (!is_plain_load(graph[edge.output])) cuts.push_back(edge);
    }
    const NodeId first = consumers[id].front();
    const auto* store = graph[first].as<loop::Store>();
    if (consumers[id].size() == 1 && loop::is_plain_store(graph[first]) && is_linear(store->offset) &&
        varying[first] == varying[id] && consumers[first].size() == 1) {
      continue;
    }
    for (const NodeId consumer : consumers[id]) cuts.push_back({{id, 0}, consumer});
  }
  return cut_edges(graph, cuts);
}

std::optional<GemmPattern> match_gemm(const Graph& graph, NodeId store) {
  const NodeId product = graph[store].inputs[0].node;
  if (!is_candidate(graph[product]) || !loop::is_plain_store(graph[store])) return std::nullopt;
  const auto varying = loop::varying_axes(graph);
  const auto targets = loop::consumers_of(graph)[store];
  const auto [left, right] = operand_edges(graph, product);
  const std::array nodes = {left.output.node, right.output.node, store};
  if (!is_plain_load(graph[nodes[0]]) || !is_plain_load(graph[nodes[1]]) || targets.size() != 1 ||
      varying[store] != varying[product] || !is_linear(graph[store].as<loop::Store>()->offset)) {
    return std::nullopt;
  }
  // The library would write on after a check has failed.
  if (loop::initial_of(graph[targets.front()])) return std::nullopt;
  const std::array offsets = {graph[nodes[0]].as<loop::Load>()->offset, graph[nodes[1]].as<loop::Load>()->offset,
                              graph[store].as<loop::Store>()->offset};
  GemmPattern pattern;
  for (size_t k = 0; k < nodes.size(); ++k) {
    const Node& array = k < 2 ? graph[graph[nodes[k]].inputs[0]] : graph[targets.front()];
    GemmPattern::Access& access = pattern.accesses[k] = {0, array.dtype, offsets[k]};
    if (const auto* data = array.as<loop::Data>()) access.array = data->index;
    if (const auto* output = array.as<loop::Output>()) access.array = output->index;
    for (const AxisId axis : offsets[k].symbols(SymbolKind::Axis)) {
      access.start = sym::substitute(access.start, {SymbolKind::Axis, axis}, 0);
    }
  }
  std::vector<AxisId> axes = varying[product];
  append(axes, graph[product].reduced_axes());
  for (const AxisId axis : axes) {
    GemmPattern::Loop& each = pattern.loops.emplace_back(GemmPattern::Loop{GemmAxis::Batch, graph.axis(axis).size});
    if (!contains(varying[nodes[1]], axis)) each.axis = GemmAxis::Row;
    if (!contains(varying[nodes[0]], axis)) each.axis = GemmAxis::Column;
    if (axis == axes.back()) each.axis = GemmAxis::Depth;
    for (size_t k = 0; k < offsets.size(); ++k) {
      each.strides[k] = sym::coefficient_of(offsets[k], {SymbolKind::Axis, axis}).value_or(0);
    }
  }
  return pattern;
}

}  // namespace symfuse::schedule::gpu
