#include "schedule/store_parts.h"

#include <algorithm>
#include <functional>
#include <map>

#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/strides.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;

constexpr int64_t kMostInterleaved = 8;
constexpr int kMostCopiedNodes = 96;

bool only_maps(const Graph& graph) {
  return graph.size() <= kMostCopiedNodes && !loop::updates_an_array(graph) &&
         all_of(graph.nodes, [](const Node& node) {
           return node.control_inputs.empty() && !node.is<loop::Workspace, loop::Reduce, loop::Contraction>() &&
                  (!node.is<loop::Store>() || loop::is_plain_store(node));
         });
}

/// Adds a copy of a store, and of all that it needs, in which some axes have these values and loop over `loops`.
Edge add_store_part(const Graph& source, NodeId id, const loop::Instance& at, const std::vector<AxisId>& loops,
                    Graph& target) {
  loop::Store store = *source[id].as<loop::Store>();
  for (const auto& [axis, position] : at.axes) {
    store.offset = sym::substitute(store.offset, {sym::SymbolKind::Axis, axis}, position);
    std::erase(store.axes, axis);
  }
  append(store.axes, loops);
  return target.add(store, source[id].dtype, {loop::instantiate(source, source[id].inputs[0], at, target)});
}

/// Drops the conditions that always hold, the loads that never read, and the selects whose choice is known.
Graph settle_conditions(const Graph& graph) {
  const auto never_holds = [](const Expr& condition) { return sym::provably_nonnegative(-1 - condition); };
  return loop::rewrite(graph, [&](loop::Rewrite& at) {
    if (at.node.is<loop::Load>() && any_of(at.node.as<loop::Load>()->conditions, never_holds))
      return at.replace(at.graph.add(loop::ScalarValue{0}, at.node.dtype));
    if (auto* predicate = at.node.as<loop::Predicate>())
      std::erase_if(predicate->conditions, sym::provably_nonnegative);
    const auto* compute = at.node.as<loop::Compute>();
    if (compute == nullptr || compute->op != ScalarOp::Select) return;
    const auto* predicate = at.graph[at.node.inputs[0]].as<loop::Predicate>();
    if (predicate == nullptr) return;
    if (predicate->conditions.empty()) return at.replace(at.node.inputs[1]);
    if (any_of(predicate->conditions, never_holds)) at.replace(at.node.inputs[2]);
  });
}

Graph replace_stores(const Graph& graph, const std::function<std::vector<Edge>(NodeId, Graph&)>& add_parts) {
  Graph result = loop::empty_like(graph);
  for (Node output : filtered(graph.nodes, [](const Node& node) { return node.is<loop::Output>(); })) {
    for (const Edge store : std::exchange(output.inputs, {})) append(output.inputs, add_parts(store.node, result));
    result.add(std::move(output));
  }
  return loop::simplify_loops(settle_conditions(result));
}

/// The stretch in the middle of an axis where all conditions hold, and no minimum or maximum changes sides.
class Interior {
 public:
  Interior(Graph whole, AxisId axis) : graph(std::move(whole)), axis_(graph.axis(axis)), end_(axis_.size) {
    const auto is_settled = [&](const Expr& condition) { return require(condition); };
    for (Node& node : graph.nodes) {
      loop::transform_exprs(node, [&](const Expr& expr) { return straightened(expr); });
      if (auto* load = node.as<loop::Load>()) std::erase_if(load->conditions, is_settled);
      if (auto* predicate = node.as<loop::Predicate>()) std::erase_if(predicate->conditions, is_settled);
    }
  }

  Expr begin() const { return sym::min(begin_, axis_.size); }
  Expr end() const { return sym::max(end_, begin()); }

  Graph graph;  // as it is there
  bool has_borders = false;
  bool has_kinks = false;

 private:
  /// Narrows the interior to where the condition is not negative, unless it has no such simple form.
  bool require(const Expr& condition) {
    const int64_t slope = stride_along(condition, axis_.id).value_or(0).constant().value_or(0);
    const Expr rest = condition - slope * axis_.index();
    if (slope == 0 || rest.uses(sym::SymbolKind::Axis) || rest.uses(sym::SymbolKind::Indirect)) return false;
    if (slope > 0) begin_ = sym::max(begin_, sym::ceil_div(-rest, slope));
    if (slope < 0) end_ = sym::min(end_, sym::floor_div(rest, -slope) + 1);
    return has_borders = true;
  }

  Expr straightened(const Expr& expr) {
    const sym::Symbol symbol{sym::SymbolKind::Axis, axis_.id};
    return sym::rewrite(expr, [&](const sym::Atom& atom) -> std::optional<Expr> {
      if ((atom.kind != sym::AtomKind::Min && atom.kind != sym::AtomKind::Max) || !atom.uses(symbol))
        return std::nullopt;
      Expr larger = straightened(atom.operands[0]);
      Expr smaller = straightened(atom.operands[1]);
      if (loop::nominal(sym::substitute(larger - smaller, symbol, sym::floor_div(axis_.size, 2))) < 0)
        std::swap(larger, smaller);
      if (!require(larger - smaller)) return sym::with_operands(atom, std::vector{larger, smaller});
      has_kinks = true;
      return atom.kind == sym::AtomKind::Max ? larger : smaller;
    });
  }

  loop::Axis axis_;
  Expr begin_;
  Expr end_;
};

/// The short axis along which a store is dense, if any, and the one that moves on by a row.
struct ShortRows {
  AxisId column = loop::kNoAxis;
  AxisId row = loop::kNoAxis;
  int64_t columns = 1;
  int64_t row_length = 0;  // with the columns of other stores
};

ShortRows find_short_rows(const Graph& graph, const loop::Store& store) {
  ShortRows rows;
  for (const AxisId axis : store.axes) {
    const int64_t stride = stride_along(store.offset, axis).value_or(0).constant().value_or(0);
    if (stride == 1) {
      rows.column = axis;
      rows.columns = graph.axis(axis).size.constant().value_or(0);
    } else if (stride > 1 && stride <= kMostInterleaved && stride > rows.row_length) {
      rows.row = axis;
      rows.row_length = stride;
    }
  }
  return rows;
}

bool reads_vectors_along(const Graph& graph, NodeId store, AxisId axis) {
  constexpr double kFewestRows = 16;
  const auto varying = loop::varying_axes(graph);
  return loop::nominal_extent(graph, axis) >= kFewestRows && all_of(loop::cone_of(graph, store), [&](NodeId id) {
           if (!graph[id].is<loop::Load>() || !contains(varying[id], axis)) return true;
           const auto stride = stride_along(graph[id].as<loop::Load>()->offset, axis);
           return graph[id].inputs.size() == 1 && stride && stride->range().within({-1, kMostShuffledStride});
         });
}

}  // namespace

Graph separate_parts(const Graph& graph) {
  const auto stores = filtered(graph.nodes, [](const Node& node) { return node.is<loop::Store>(); });
  if (stores.size() < 2 || !only_maps(graph)) return graph;
  const auto order = loop::order_axes(graph);
  const auto inside_own_axis = [&](const Node& store) {
    const auto is_own = [&](AxisId axis) {
      return std::ranges::count_if(stores,
                                   [&](const Node& each) { return contains(each.as<loop::Store>()->axes, axis); }) == 1;
    };
    const auto axes = loop::in_order(store.as<loop::Store>()->axes, order);
    const auto own = std::find_if(axes.rbegin(), axes.rend(), is_own);
    return own == axes.rend() ? std::vector<AxisId>() : std::vector(own.base(), axes.end());
  };
  if (any_of(stores, [&](const Node& store) { return inside_own_axis(store).empty(); })) return graph;
  return replace_stores(graph, [&](NodeId store, Graph& result) {
    loop::Instance at;
    std::vector<AxisId> loops;
    for (const AxisId axis : inside_own_axis(graph[store])) {
      loops.push_back(result.create_axis(graph.axis(axis).name + "_part", graph.axis(axis).size));
      at.axes.emplace_back(axis, result.axis(loops.back()).index());
    }
    return std::vector{add_store_part(graph, store, at, loops, result)};
  });
}

Graph split_at_borders(const Graph& graph) {
  constexpr int kMostNodes = 24;
  constexpr int64_t kMostChannels = 15;
  const auto stores = filtered(iota_range(0, graph.size()), [&](NodeId id) { return graph[id].is<loop::Store>(); });
  if (stores.size() != 1 || graph.size() > kMostNodes || !only_maps(graph) || loop::has_node<loop::Index>(graph))
    return graph;
  auto axes = loop::in_order(graph[stores[0]].as<loop::Store>()->axes, loop::order_axes(graph));
  if (axes.empty()) return graph;
  // A few channels of each pixel may lie inside the padded axis.
  const bool has_channels = axes.size() > 1 && graph.axis(axes.back()).size.range().high <= kMostChannels;
  const loop::Axis& channels = graph.axis(axes.back());
  const loop::Axis& padded = graph.axis(axes[axes.size() - (has_channels ? 2 : 1)]);
  const Interior interior(graph, padded.id);
  // Masks serve well for a constant beside whole words.
  if (!interior.has_borders || (!interior.has_kinks && !has_channels && element_size(graph[stores[0]].dtype) >= 4))
    return graph;

  return replace_stores(graph, [&](NodeId store, Graph& result) {
    const auto add_part = [&](const Graph& source, const Expr& begin, const Expr& end) {
      std::vector loops{result.create_axis(padded.name + "_part", end - begin)};
      loop::Instance at{{{padded.id, begin + result.axis(loops[0]).index()}}, {}};
      if (has_channels) {
        loops.push_back(result.create_axis(channels.name + "_part", channels.size));
        at.axes.emplace_back(channels.id, result.axis(loops[1]).index());
      }
      return add_store_part(source, store, at, loops, result);
    };
    std::vector parts{add_part(interior.graph, interior.begin(), interior.end())};
    if (interior.begin() != 0) parts.push_back(add_part(graph, 0, interior.begin()));
    if (interior.end() != padded.size) parts.push_back(add_part(graph, interior.end(), padded.size));
    return parts;
  });
}

Graph split_into_columns(const Graph& graph) {
  if (!only_maps(graph)) return graph;
  std::map<NodeId, ShortRows> rows;
  int64_t nodes = 0;
  for (const Node& output : graph.nodes) {
    if (!output.is<loop::Output>()) continue;
    int64_t columns = 0;
    for (const Edge store : output.inputs) {
      const ShortRows& found = rows[store.node] = find_short_rows(graph, *graph[store].as<loop::Store>());
      if (found.row == loop::kNoAxis || found.columns == 0 || !reads_vectors_along(graph, store.node, found.row))
        return graph;
      columns += found.columns;
      nodes += found.columns * count_of(loop::cone_of(graph, store.node));
    }
    if (any_of(output.inputs, [&](Edge store) { return rows[store.node].row_length != columns; })) return graph;
  }
  if (nodes > kMostCopiedNodes) return graph;
  return replace_stores(graph, [&](NodeId store, Graph& result) {
    const ShortRows& found = rows.at(store);
    return mapped(iota_range(0, static_cast<int>(found.columns)), [&](int column) {
      loop::Instance at;
      if (found.column != loop::kNoAxis) at.axes.emplace_back(found.column, column);
      return add_store_part(graph, store, at, {}, result);
    });
  });
}

std::vector<Interleaving> find_interleavings(const Graph& graph) {
  std::map<int, std::vector<NodeId>> stores_by_output;
  for (const Node& node : graph.nodes) {
    if (!node.is<loop::Output>()) continue;
    for (const Edge store : node.inputs) stores_by_output[node.as<loop::Output>()->index].push_back(store.node);
  }
  const auto store_of = [&](NodeId id) -> const loop::Store& { return *graph[id].as<loop::Store>(); };
  std::vector<Interleaving> found;
  for (auto& [output, stores] : stores_by_output) {
    std::ranges::sort(stores, {}, [&](NodeId id) { return store_of(id).offset.constant_term(); });
    const loop::Store& first = store_of(stores.front());
    const ShortRows rows = find_short_rows(graph, first);
    const bool fill_rows = count_of(stores) == rows.row_length && all_of(stores, [&](NodeId id) {
                             return loop::is_plain_store(graph[id]) &&
                                    std::ranges::is_permutation(store_of(id).axes, first.axes) &&
                                    store_of(id).offset == first.offset + index_of(stores, id);
                           });
    if (fill_rows) found.push_back({rows.row, stores});
  }
  return found;
}

}  // namespace symfuse::schedule
