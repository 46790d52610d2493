#include "schedule/packing.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "runtime/cpu/step_order.h"
#include "schedule/column_parts.h"
#include "schedule/products.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::NodeId;
using sym::Expr;

constexpr double kFewestNarrowWeights = 1 << 16;

class WeightPacker {
 public:
  WeightPacker(const Graph& graph, const CpuOptions& options, PackedArrays& arrays)
      : graph_(graph),
        options_(options),
        arrays_(arrays),
        varying_(loop::varying_axes(graph)),
        order_(loop::order_axes(graph)),
        constant_(loop::find_constant_nodes(graph)) {}

  Graph run(Decoding decoding) {
    return loop::deduplicate(loop::rewrite(graph_, [&](loop::Rewrite& at) {
      const Node& node = graph_[at.id];
      if (const auto narrow = narrow_floats_of(node)) return keep_narrow(at, *narrow, decoding);
      if (node.is<loop::Contraction>() && is_packable(node)) at.node.inputs[1] = packed_operand(node, at.graph);
    }));
  }

  /// The type that a product's weights are widened from, if a microkernel reads that and they are too many to stay in a
  /// cache.
  std::optional<DType> narrow_floats_of(const Node& product) const {
    if (!product.is<loop::Contraction>() || product.dtype != DType::Float32 || !is_packable(product) ||
        loop::nominal_volume(graph_, varying_[product.inputs[1].node]) < kFewestNarrowWeights) {
      return std::nullopt;
    }
    const auto source_type = [&](const ColumnPart& part) {
      return graph_.type_of(loop::before_cast(graph_, part.value));
    };
    const auto parts = split_columns(graph_, product.inputs[1], column_axis(product, varying_, order_),
                                     options_.microkernel_of(product).panel_columns(options_.target));
    const DType type = source_type(parts.front());
    const bool gains = type != DType::Float32 &&
                       options_.find_microkernel({DType::Float32, type}, DType::Float32) >= 0 &&
                       all_of(parts, [&](const ColumnPart& part) { return source_type(part) == type; });
    return gains ? std::optional(type) : std::nullopt;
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

  void keep_narrow(loop::Rewrite& at, DType type, Decoding decoding) {
    const Node& product = graph_[at.id];
    const int64_t widest = options_.microkernel_of(product).panel_columns(options_.target);
    const Edge packed = pack(product.inputs[1].node, type, product.reduced_axes(),
                             column_axis(product, varying_, order_), widest, at.graph);
    if (decoding == Decoding::InScratch) {
      at.node.inputs[1] = at.graph.add(loop::Compute{ScalarOp::Cast}, DType::Float32, {packed});
    } else {
      at.node.inputs[1] = packed;
      at.node.operation = loop::Contraction{product.reduced_axes(), DType::Float32, type};
    }
  }

  Edge packed_operand(const Node& product, Graph& result) {
    const NodeId weights = product.inputs[1].node;
    const AxisId column = column_axis(product, varying_, order_);
    const Microkernel& microkernel = options_.microkernel_of(product);
    const int64_t widest = microkernel.panel_columns(options_.target);
    const auto cone = loop::cone_of(graph_, weights);
    const auto would_grow = [&](NodeId id) {
      constexpr size_t kMostGrowth = 2;
      return graph_[id].is<loop::Load>() &&
             kMostGrowth * element_size(graph_[id].dtype) < element_size(microkernel.operands[1]);
    };
    if (microkernel.words_per_sum() > 1 || !any_of(cone, would_grow))
      return pack(weights, graph_[weights].dtype, product.reduced_axes(), column, widest, result,
                  room_for_order(product));

    loop::Copier expansion(graph_, result);
    for (const NodeId id : cone) {
      if (graph_[id].is<loop::Load>() && contains(varying_[id], column)) {
        expansion.replace(id, pack(id, graph_[id].dtype, loop::in_order(varying_[id], product.reduced_axes()), column,
                                   widest, result));
      } else {
        expansion.copy(id);
      }
    }
    return expansion[product.inputs[1]];
  }

  int64_t room_for_order(const Node& product) const {
    const auto depth = static_cast<int64_t>(loop::nominal_volume(graph_, product.reduced_axes()));
    const bool orders =
        options_.find_microkernel(product, true) >= 0 && depth > 1 && depth <= runtime::cpu::kMostOrderedSteps;
    return orders ? runtime::cpu::order_words(depth) : 0;
  }

  /// Packs a constant value as [other axes][panel][depth][lane], with `room` elements free before each panel, and
  /// returns a load of it. With a type other than its own, that is what it was cast from.
  Edge pack(NodeId value, DType dtype, const std::vector<AxisId>& depth, AxisId column_id, int64_t widest,
            Graph& result, int64_t room = 0) {
    const loop::Axis& column = graph_.axis(column_id);
    const int64_t columns = column.size.constant_term();
    const int64_t width = std::min(widest, round_up(std::max<int64_t>(columns, 1), options_.target.float_lanes()));
    const AxisId panel = result.create_axis("panel", ceil_div(columns, width));
    const AxisId lane = result.create_axis("lane", width);
    auto axes = filtered(varying_[value], [&](AxisId axis) { return axis != column_id && !contains(depth, axis); });
    axes.push_back(panel);
    const DenseLayout panels = dense_layout(result, axes);
    append(axes, depth);
    axes.push_back(lane);
    DenseLayout layout = dense_layout(result, axes);
    layout.offset += (panels.offset + 1) * room;
    layout.element_count += panels.element_count * room;

    const auto stores = mapped(split_columns(graph_, {value, 0}, column_id, width), [&](const ColumnPart& part) {
      const AxisId own = result.create_axis("panel", part.panels);
      const Expr number = result.axis(own).index() + part.first_panel;
      const Expr position = number * width + result.axis(lane).index();
      const Edge source = graph_.type_of(part.value) == dtype ? part.value : graph_[part.value].inputs[0];
      const Edge element =
          loop::instantiate(graph_, source, {{{column_id, position}}, {columns - 1 - position}}, result);
      loop::Store store{sym::substitute(layout.offset, {sym::SymbolKind::Axis, panel}, number), axes};
      std::ranges::replace(store.axes, panel, own);
      return result.add(store, dtype, {element});
    });
    const Edge array = arrays_.add(result, stores, layout.element_count);

    Expr packed = sym::substitute(layout.offset, {sym::SymbolKind::Axis, panel}, sym::floor_div(column.index(), width));
    packed = sym::substitute(packed, {sym::SymbolKind::Axis, lane}, sym::mod(column.index(), width));
    return result.add(loop::Load{packed, {}}, dtype, {array});
  }

  const Graph& graph_;
  const CpuOptions& options_;
  PackedArrays& arrays_;
  loop::Varying varying_;
  std::vector<AxisId> order_;
  std::vector<bool> constant_;
};

}  // namespace

Graph pack_weights(const Graph& graph, const CpuOptions& options, Decoding decoding, PackedArrays& arrays) {
  return WeightPacker(graph, options, arrays).run(decoding);
}

bool has_narrow_float_weights(const Graph& graph, const CpuOptions& options) {
  PackedArrays unused;
  const WeightPacker packer(graph, options, unused);
  return any_of(graph.nodes, [&](const Node& node) { return packer.narrow_floats_of(node).has_value(); });
}

Graph reorder_constants(const Graph& graph, PackedArrays& arrays) {
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto order = loop::order_axes(graph);
  std::map<NodeId, std::vector<NodeId>> loads_by_array;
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
    loads_by_array[graph[id].inputs[0].node].push_back(id);
  }
  if (loads_by_array.empty()) return graph;

  std::map<NodeId, Edge> reordered;
  return loop::rewrite(graph, [&](loop::Rewrite& at) {
    if (reordered.contains(at.id)) at.replace(reordered[at.id]);
    if (!loads_by_array.contains(at.id)) return;
    // All loads of one array share a packed copy, one after the other.
    const DType dtype = at.node.dtype;
    at.replace(at.graph.add(at.node));
    std::vector<Edge> stores;
    std::map<NodeId, Expr> offsets;
    Expr count;
    for (const NodeId load : loads_by_array[at.id]) {
      const DenseLayout layout = dense_layout(graph, loop::in_order(varying[load], order));
      offsets[load] = layout.offset + std::exchange(count, count + layout.element_count);
      const Edge element = at.graph.add(graph[load].operation, dtype, {at[{at.id, 0}]});
      stores.push_back(at.graph.add(loop::Store{offsets[load], varying[load]}, dtype, {element}));
    }
    const Edge packed = arrays.add(at.graph, stores, count);
    for (const auto& [load, offset] : offsets) reordered[load] = at.graph.add(loop::Load{offset, {}}, dtype, {packed});
  });
}

}  // namespace symfuse::schedule
