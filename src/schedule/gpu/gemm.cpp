#include "schedule/gpu/gemm.h"

#include <cmath>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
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

Expr factor_of(const Expr& linear, AxisId axis) {
  return sym::coefficient_of(linear, {SymbolKind::Axis, axis}).value_or(0);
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
    return std::abs(static_cast<double>(factor_of(offset, axis).constant().value_or(0)));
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

Expr start_of(Expr linear) {
  for (const AxisId axis : linear.symbols(SymbolKind::Axis))
    linear = sym::substitute(linear, {SymbolKind::Axis, axis}, 0);
  return linear;
}

/// Whether it multiplies filters with windows that lie in memory, in a way that one matrix product cannot.
bool is_convolution(const Graph& graph, NodeId id, const loop::Varying& varying) {
  const Node& node = graph[id];
  if (!node.is<loop::Contraction>() || (node.dtype != DType::Float32 && node.dtype != DType::Float64)) return false;
  const auto [left, right] = operand_edges(graph, id);
  const auto* windows = graph[left.output].as<loop::Load>();
  if (windows == nullptr || graph[left.output].inputs.size() != 1 || !is_linear(windows->offset) ||
      !all_of(windows->conditions, is_linear) || !is_plain_load(graph[right.output]) || node.reduced_axes().empty()) {
    return false;
  }
  const AxisId depth = node.reduced_axes().front();
  // The pixels of a strided convolution do not lie evenly apart, even if it has only one tap.
  const bool skips_pixels = loop::own_axes(node, 0, varying).size() == 3 &&
                            factor_of(graph[right.output].as<loop::Load>()->offset, depth) == 1;
  return node.reduced_axes().size() > 1 || !windows->conditions.empty() || skips_pixels ||
         overlaps(graph, windows->offset, depth);
}

/// Whether the value's only use is to fill an array.
bool fills_an_array(const Graph& graph, NodeId id, const std::vector<std::vector<NodeId>>& consumers) {
  if (consumers[id].size() != 1) return false;
  const NodeId store = consumers[id].front();
  return loop::is_plain_store(graph[store]) && is_linear(graph[store].as<loop::Store>()->offset) &&
         consumers[store].size() == 1 && graph[consumers[store].front()].inputs.size() == 1;
}

Graph isolate_convolutions(const Graph& graph) {
  const auto varying = loop::varying_axes(graph);
  const auto consumers = loop::consumers_of(graph);
  const auto order = loop::order_axes(graph);
  Graph buffers_in_use = graph;
  return loop::rewrite(graph, [&](loop::Rewrite& at) {
    if (!is_convolution(graph, at.id, varying)) return;
    const DType type = graph.type_of(operand_edges(graph, at.id)[0].output);
    const NodeId reader = consumers[at.id].front();
    const bool is_narrowed = consumers[at.id].size() == 1 && graph[reader].dtype == type &&
                             loop::before_cast(graph, {reader, 0}).node == at.id;
    if (type == at.node.dtype ? fills_an_array(graph, at.id, consumers)
                              : is_narrowed && fills_an_array(graph, reader, consumers)) {
      return;
    }
    const auto pixels = loop::own_axes(graph[at.id], 0, varying);
    const auto filters = loop::own_axes(graph[at.id], 1, varying);
    auto axes = loop::in_order(varying[at.id], order);
    std::ranges::stable_sort(axes, {}, [&](AxisId axis) {
      return contains(pixels, axis) ? 0 : contains(filters, axis) ? 2 : 1;
    });
    const auto [offset, element_count] = dense_layout(graph, axes);
    const loop::Workspace workspace{unused_buffer_id(buffers_in_use), element_count};
    buffers_in_use.add(workspace, type);
    const auto cast = [&](Edge value, DType to) {
      return at.graph.type_of(value) == to ? value : at.graph.add(loop::Compute{ScalarOp::Cast}, to, {value});
    };
    const Edge sums = cast(at.graph.add(at.node), type);
    at.graph.add(workspace, type, {at.graph.add(loop::Store{offset, axes}, type, {sums})});
    at.replace(cast(at.graph.add(loop::Load{offset, {}}, type, {at.graph.add(workspace, type)}), at.node.dtype));
  });
}

}  // namespace

Graph isolate_gemms(const Graph& given, bool with_convolutions) {
  const Graph graph = with_convolutions ? isolate_convolutions(given) : given;
  const auto varying = loop::varying_axes(graph);
  const auto consumers = loop::consumers_of(graph);
  std::vector<Cut> cuts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_candidate(graph[id]) || (with_convolutions && is_convolution(graph, id, varying))) continue;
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

std::optional<GemmPattern> match_gemm(const Graph& graph, NodeId store, bool with_convolutions) {
  const Edge stored = graph[store].inputs[0];
  const NodeId product = loop::before_cast(graph, stored).node;
  if (!graph[product].is<loop::Contraction>() || !loop::is_plain_store(graph[store])) return std::nullopt;
  const auto varying = loop::varying_axes(graph);
  const auto targets = loop::consumers_of(graph)[store];
  const auto [left, right] = operand_edges(graph, product);
  const std::array nodes = {left.output.node, right.output.node, store};
  const bool convolves =
      with_convolutions && is_convolution(graph, product, varying) && graph[store].dtype == graph.type_of(left.output);
  const bool multiplies = product == stored.node && is_candidate(graph[product]) && is_plain_load(graph[nodes[0]]) &&
                          is_plain_load(graph[nodes[1]]);
  if ((!convolves && !multiplies) || targets.size() != 1 || varying[store] != varying[product] ||
      !is_linear(graph[store].as<loop::Store>()->offset)) {
    return std::nullopt;
  }
  // The library would write on after a check has failed.
  if (loop::initial_of(graph[targets.front()])) return std::nullopt;
  const std::array offsets = {graph[nodes[0]].as<loop::Load>()->offset, graph[nodes[1]].as<loop::Load>()->offset,
                              graph[store].as<loop::Store>()->offset};
  GemmPattern pattern;
  for (size_t k = 0; k < nodes.size(); ++k) {
    const Node& array = k < 2 ? graph[graph[nodes[k]].inputs[0]] : graph[targets.front()];
    GemmPattern::Access& access = pattern.accesses[k] = {0, array.dtype, start_of(offsets[k])};
    if (const auto* data = array.as<loop::Data>()) access.array = data->index;
    if (const auto* output = array.as<loop::Output>()) access.array = output->index;
  }
  std::vector<AxisId> axes = varying[product];
  append(axes, graph[product].reduced_axes());
  for (const AxisId axis : axes) {
    GemmPattern::Loop& each = pattern.loops.emplace_back(GemmPattern::Loop{GemmAxis::Batch, graph.axis(axis).size});
    if (!contains(varying[nodes[1]], axis)) each.axis = GemmAxis::Row;
    if (!contains(varying[nodes[0]], axis)) each.axis = GemmAxis::Column;
    if (!contains(varying[product], axis)) each.axis = GemmAxis::Depth;
    for (size_t k = 0; k < offsets.size(); ++k) each.strides[k] = factor_of(offsets[k], axis);
  }
  pattern.is_convolution = convolves;
  for (const Expr& condition : graph[nodes[0]].as<loop::Load>()->conditions) {
    pattern.conditions.push_back(
        {start_of(condition), mapped(axes, [&](AxisId axis) { return factor_of(condition, axis); })});
  }
  return pattern;
}

}  // namespace symfuse::schedule::gpu
