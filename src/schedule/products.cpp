#include "schedule/products.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/byte_products.h"
#include "schedule/schedule.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;
using Varying = std::vector<std::vector<AxisId>>;

constexpr double kFewestColumns = 4;

struct Packing {
  std::vector<AxisId> outer;  // outside a panel
  std::vector<AxisId> depth;  // inside it
  AxisId column;
};

class WeightPacker {
 public:
  WeightPacker(const Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        varying_(loop::varying_axes(graph)),
        order_(loop::order_axes(graph)),
        constant_(loop::find_constant_nodes(graph)),
        result_(loop::empty_like(graph)),
        copier_(graph, result_) {}

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Node node = copier_.relinked(id);
      if (node.is<loop::Contraction>() && is_packable(graph_[id])) node.inputs[1] = packed_operand(graph_[id]);
      copier_.replace(id, result_.add(std::move(node)));
    }
    copier_.finish();
    return loop::deduplicate(result_);
  }

 private:
  bool is_packable(const Node& product) const {
    const NodeId weights = product.inputs[1].node;
    const auto is_fixed = [&](AxisId axis) { return graph_.axis(axis).size.is_constant(); };
    return constant_[weights] && all_of(varying_[weights], is_fixed) && all_of(product.reduced_axes(), is_fixed) &&
           !any_of(loop::cone_of(graph_, weights), [&](NodeId id) {
             return graph_[id].is<loop::Index, loop::Reduce, loop::Contraction, loop::Workspace>();
           });
  }

  Edge packed_operand(const Node& product) {
    const NodeId weights = product.inputs[1].node;
    const AxisId column = column_axis(product, varying_, order_);
    const auto packing_of = [&](const std::vector<AxisId>& axes, const std::vector<AxisId>& depth) {
      return Packing{filtered(axes, [&](AxisId axis) { return axis != column && !contains(depth, axis); }), depth,
                     column};
    };
    const auto cone = loop::cone_of(graph_, weights);
    const auto is_quantized = [&](NodeId id) {
      return graph_[id].is<loop::Load>() && element_size(graph_[id].dtype) == 1;
    };
    if (multiplies_bytes(graph_, product) || !any_of(cone, is_quantized))
      return pack(weights, packing_of(varying_[weights], product.reduced_axes()));

    loop::Copier expansion(graph_, result_);
    for (const NodeId id : cone) {
      if (graph_[id].is<loop::Load>() && contains(varying_[id], column)) {
        expansion.replace(id, pack(id, packing_of(varying_[id], loop::in_order(varying_[id], product.reduced_axes()))));
      } else {
        expansion.copy(id);
      }
    }
    return expansion[product.inputs[1]];
  }

  /// Adds the stores that pack a constant value, and returns a load of it.
  Edge pack(NodeId value, const Packing& packing) {
    const DType dtype = graph_[value].dtype;
    const loop::Axis& column = graph_.axis(packing.column);
    const int64_t columns = column.size.constant_term();
    const int64_t width = std::min<int64_t>(register_block(target_).columns,
                                            round_up(std::max<int64_t>(columns, 1), target_.float_lanes()));
    const AxisId panel = result_.create_axis("panel", ceil_div(columns, width));
    const AxisId lane = result_.create_axis("lane", width);
    std::vector<AxisId> axes = packing.outer;
    axes.push_back(panel);
    append(axes, packing.depth);
    axes.push_back(lane);
    const auto [offset, element_count] = dense_layout(result_, axes);

    const Expr position = result_.axis(panel).index() * width + result_.axis(lane).index();
    const Edge element =
        loop::instantiate(graph_, {value, 0}, {{{column.id, position}}, {columns - 1 - position}}, result_);
    const loop::Workspace workspace{next_buffer_++, element_count, loop::Scope::Constant};
    result_.add(workspace, dtype, {result_.add(loop::Store{offset, axes}, dtype, {element})});

    Expr packed = sym::substitute(offset, {sym::SymbolKind::Axis, panel}, sym::floor_div(column.index(), width));
    packed = sym::substitute(packed, {sym::SymbolKind::Axis, lane}, sym::mod(column.index(), width));
    return result_.add(loop::Load{packed, {}}, dtype, {result_.add(workspace, dtype)});
  }

  const Graph& graph_;
  const Target& target_;
  Varying varying_;
  std::vector<AxisId> order_;
  std::vector<bool> constant_;
  Graph result_;
  loop::Copier copier_;
  int next_buffer_ = kFirstPackedBuffer;
};

}  // namespace

AxisId column_axis(const Node& product, const Varying& varying, const std::vector<AxisId>& order) {
  return loop::in_order(loop::own_axes(product, 1, varying), order).back();
}

bool suits_microkernels(const Graph& graph, const Node& product, const Varying& varying,
                        const std::vector<bool>& constant, const std::vector<AxisId>& order) {
  // Without rows, only weights gain from the microkernels: anything else would be copied just to be read once.
  const bool reuses = !loop::own_axes(product, 0, varying).empty() || constant[product.inputs[1].node];
  return reuses && !loop::own_axes(product, 1, varying).empty() &&
         loop::nominal_extent(graph, column_axis(product, varying, order)) >= kFewestColumns;
}

void write_as_sum(Node& contraction, Graph& graph) {
  contraction.inputs = {graph.add(loop::Compute{ScalarOp::Mul}, contraction.dtype, contraction.inputs)};
  contraction.operation = loop::Reduce{loop::Reduction::Sum, contraction.reduced_axes()};
}

Graph orient_products(const Graph& graph) {
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto order = loop::order_axes(graph);
  Graph result = loop::empty_like(graph);
  loop::Copier copier(graph, result);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = copier.relinked(id);
    if (node.is<loop::Contraction>() && !multiplies_bytes(graph, graph[id])) {
      Node source = graph[id];
      if (constant[source.inputs[0].node] && !constant[source.inputs[1].node]) {
        std::swap(source.inputs[0], source.inputs[1]);
        std::swap(node.inputs[0], node.inputs[1]);
      }
      if (node.dtype != DType::Float32 || !suits_microkernels(graph, source, varying, constant, order)) {
        write_as_sum(node, result);
      }
    }
    copier.replace(id, result.add(std::move(node)));
  }
  copier.finish();
  return loop::unroll_short_reductions(loop::deduplicate(result));
}

Graph reorder_constants(const Graph& graph) {
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto order = loop::order_axes(graph);
  Graph result = loop::empty_like(graph);
  loop::Copier copier(graph, result);
  std::map<NodeId, std::vector<std::pair<NodeId, DenseLayout>>> by_array;
  double largest = 0;
  for (NodeId id = 0; id < graph.size(); ++id) largest = std::max(largest, loop::nominal_volume(graph, varying[id]));
  const auto used = filtered(
      order, [&](AxisId axis) { return any_of(varying, [&](const auto& axes) { return contains(axes, axis); }); });
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* load = graph[id].as<loop::Load>();
    const bool is_fixed = all_of(varying[id], [&](AxisId axis) { return graph.axis(axis).size.is_constant(); });
    if (load == nullptr || !constant[id] || !is_fixed || graph[id].inputs.size() > 1 || varying[id].empty() ||
        !contains(varying[id], used.back()) ||
        sym::coefficient_of(load->offset, {sym::SymbolKind::Axis, used.back()}) == Expr(1) ||
        2 * loop::nominal_volume(graph, varying[id]) > largest) {
      continue;
    }
    auto& loads = by_array[graph[id].inputs[0].node];
    loads.emplace_back(id, dense_layout(graph, loop::in_order(varying[id], order)));
  }
  int buffer = kFirstPackedBuffer;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!copier.has(id)) copier.copy(id);
    if (!by_array.contains(id)) continue;
    // All loads of one array share a packed copy, one after the other.
    const DType dtype = graph[id].dtype;
    std::vector<Edge> stores;
    Expr count;
    for (auto& [load, layout] : by_array[id]) {
      layout.offset += std::exchange(count, count + layout.element_count);
      stores.push_back(
          result.add(loop::Store{layout.offset, varying[load]}, dtype, {result.add(copier.relinked(load))}));
    }
    const loop::Workspace workspace{buffer++, count, loop::Scope::Constant};
    result.add(workspace, dtype, stores);
    const Edge packed = result.add(workspace, dtype);
    for (const auto& [load, layout] : by_array[id])
      copier.replace(load, result.add(loop::Load{layout.offset, {}}, dtype, {packed}));
  }
  copier.finish();
  return result;
}

Graph pack_weights(const Graph& graph, const Target& target) { return WeightPacker(graph, target).run(); }

}  // namespace symfuse::schedule
