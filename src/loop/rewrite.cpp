#include "loop/rewrite.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/algorithm.h"
#include "base/error.h"
#include "loop/queries.h"
#include "loop/slides.h"

namespace symfuse::loop {
namespace {

using sym::SymbolKind;

sym::Symbol symbol_of(AxisId axis) { return {SymbolKind::Axis, axis}; }

void remove_axis(Graph& graph, AxisId axis) {
  std::erase_if(graph.axes, [&](const Axis& other) { return other.id == axis; });
}

std::vector<Expr> index_exprs(const Graph& graph) {
  std::vector<Expr> exprs;
  for (const Node& node : graph.nodes) {
    for_each_expr(node, [&](const Expr& expr) {
      if (expr.uses(SymbolKind::Axis) && (exprs.empty() || exprs.back() != expr)) exprs.push_back(expr);
    });
  }
  return exprs;
}

/// Finds a / d or a % d, or the same of a counted backward, where d divides the size of the axis a, and splits a.
bool split_one_axis(Graph& graph) {
  struct Split {
    AxisId axis;
    Expr high;
    Expr low;
  };
  std::optional<Split> split;
  for (const Expr& expr : index_exprs(graph)) {
    if (split || count_nonlinear_factors(expr) == 0) continue;
    sym::for_each_atom(expr, [&](const sym::Atom& atom) {
      if (split || (atom.kind != sym::AtomKind::FloorDiv && atom.kind != sym::AtomKind::Mod)) return;
      const Expr& divisor = atom.operands[1];
      if (divisor.uses(SymbolKind::Axis) || divisor.uses(SymbolKind::Indirect) || divisor.range().low < 0) return;
      for (const AxisId axis : atom.operands[0].symbols(SymbolKind::Axis)) {
        const auto stride = sym::coefficient_of(atom.operands[0], symbol_of(axis));
        if (split || !stride || stride->uses(SymbolKind::Axis) || stride->uses(SymbolKind::Indirect)) continue;
        const auto low = sym::exact_div(divisor, stride->range().high <= 0 ? -*stride : *stride);
        const auto high = low ? sym::exact_div(graph.axis(axis).size, *low) : std::nullopt;
        if (low && high && *low != 1 && *high != 1 && low->range().low >= 0 && high->range().low >= 0) {
          split = Split{axis, *high, *low};
        }
      }
    });
  }
  if (!split) return false;
  const std::string name = graph.axis(split->axis).name;
  const AxisId high = graph.create_axis(name + "_high", split->high);
  const AxisId low = graph.create_axis(name + "_low", split->low);
  substitute_axis(graph, split->axis, graph.axis(high).index() * split->low + graph.axis(low).index(), {high, low});
  remove_axis(graph, split->axis);
  return true;
}

bool merge_one_pair(Graph& graph) {
  // Two axes can only merge if they are in the same loops.
  std::map<AxisId, std::vector<NodeId>> loops;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* store = graph[id].as<Store>();
    for (const AxisId axis : store != nullptr ? store->axes : graph[id].reduced_axes()) loops[axis].push_back(id);
  }
  const auto exprs = index_exprs(graph);
  for (const auto& [outer, outer_loops] : loops) {
    for (const auto& [inner, inner_loops] : loops) {
      if (outer == inner || outer_loops != inner_loops) continue;
      const auto moves_as_one = [&, outer = outer, inner = inner](const Expr& expr) {
        const bool uses_outer = expr.uses(symbol_of(outer));
        if (uses_outer != expr.uses(symbol_of(inner))) return false;
        if (!uses_outer) return true;
        const auto large = sym::coefficient_of(expr, symbol_of(outer));
        const auto small = sym::coefficient_of(expr, symbol_of(inner));
        return large && small && !small->uses(SymbolKind::Axis) && *large == *small * graph.axis(inner).size;
      };
      const auto keeps_order = [&, outer = outer, inner = inner](NodeId id) {
        const int first = index_of(ordered_axes(graph[id]), outer);
        return index_of(ordered_axes(graph[id]), inner) == (first < 0 ? -1 : first + 1);
      };
      if (!all_of(exprs, moves_as_one) || !all_of(outer_loops, keeps_order)) continue;
      const AxisId merged = graph.create_axis(graph.axis(outer).name + "_" + graph.axis(inner).name,
                                              graph.axis(outer).size * graph.axis(inner).size, Axis::Kind::Merged);
      substitute_axis(graph, outer, 0, {});
      substitute_axis(graph, inner, graph.axis(merged).index(), {merged});
      remove_axis(graph, outer);
      remove_axis(graph, inner);
      return true;
    }
  }
  return false;
}

/// The nodes of a reduction's operand that have to be repeated for each of its elements; nothing if it is too long or
/// too large to be written out.
std::optional<std::vector<NodeId>> unrollable_part(const Graph& graph, const Node& reduction, bool keeps_windows) {
  constexpr int64_t kLongestAxis = 4;
  constexpr int64_t kMostElements = 9;
  constexpr int kMostNodes = 24;
  const auto& over = reduction.reduced_axes();
  int64_t elements = 1;
  for (const AxisId axis : over) {
    const int64_t size = graph.axis(axis).size.constant().value_or(0);
    elements *= size;
    if (size < 1 || size > kLongestAxis || elements > kMostElements) return std::nullopt;
  }
  if (keeps_windows && elements > kLongestAxis && reduces_windows(graph, reduction)) return std::nullopt;
  const auto varying = varying_axes(graph);
  const auto is_invariant = [&](NodeId id) {
    return !any_of(over, [&](AxisId axis) { return contains(varying[id], axis); });
  };
  auto part = cone_of(graph, reduction.inputs[0].node, is_invariant);
  std::erase_if(part, is_invariant);
  const bool fits =
      count_of(part) <= kMostNodes && !any_of(part, [&](NodeId id) { return graph[id].is<Reduce, Contraction>(); });
  return fits ? std::optional(part) : std::nullopt;
}

Edge unroll(Graph& graph, const Node& reduction, const std::vector<NodeId>& part) {
  const auto& over = reduction.reduced_axes();
  const int64_t elements =
      sym::product(mapped(over, [&](AxisId axis) { return graph.axis(axis).size; })).constant_term();
  Edge total;
  for (int64_t element = 0; element < elements; ++element) {
    const auto first = graph.size();
    const auto moved = [&](Edge edge) {
      return contains(part, edge.node) ? Edge{first + index_of(part, edge.node), 0} : edge;
    };
    for (const NodeId id : part) {
      Node node = graph[id];
      node.inputs = mapped(node.inputs, moved);
      int64_t rest = element;
      for (auto axis = over.rbegin(); axis != over.rend(); ++axis) {
        const int64_t size = graph.axis(*axis).size.constant_term();
        transform_exprs(node, [&](const Expr& expr) { return sym::substitute(expr, symbol_of(*axis), rest % size); });
        rest /= size;
      }
      if (auto* load = node.as<Load>()) std::erase_if(load->conditions, sym::provably_nonnegative);
      graph.add(std::move(node));
    }
    const Edge term = moved(reduction.inputs[0]);
    total = element == 0
                ? term
                : graph.add(Compute{combiner_of(reduction.as<Reduce>()->kind)}, reduction.dtype, {total, term});
  }
  return total;
}

Graph unroll_reductions(const Graph& graph, bool keeps_windows) {
  if (!any_of(graph.nodes, [](const Node& node) { return node.is<Reduce>(); })) return graph;
  bool changed = false;
  const Graph result = rewrite(graph, [&](Rewrite& at) {
    if (!at.node.is<Reduce>() || at.node.output_count() > 1) return;
    const auto part = unrollable_part(at.graph, at.node, keeps_windows);
    if (part) at.replace(unroll(at.graph, at.node, *part));
    changed = changed || part;
  });
  return changed ? deduplicate(result) : graph;
}

/// The input that a node merely passes on, if any.
std::optional<Edge> passed_on(const Node& node) {
  const bool reduces_nothing = node.is<Reduce>() && node.output_count() == 1 && node.reduced_axes().empty();
  return reduces_nothing || node.is<Broadcast>() ? std::optional(node.inputs[0]) : std::nullopt;
}

}  // namespace

Graph rewrite(const Graph& graph, const std::function<void(Rewrite&)>& rule, const std::vector<bool>& wanted) {
  Graph result = empty_like(graph);
  Copier copier(graph, result);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!wanted.empty() && !wanted[id]) continue;
    Rewrite at(copier, result, id);
    rule(at);
    if (!copier.has(id)) at.replace(result.add(std::move(at.node)));
  }
  copier.finish();
  return result;
}

void transform_exprs(Graph& graph, const std::function<Expr(const Expr&)>& function) {
  for (Node& node : graph.nodes) transform_exprs(node, function);
  for (Axis& axis : graph.axes) axis.size = function(axis.size);
}

void substitute_axis(Graph& graph, AxisId axis, const Expr& value, const std::vector<AxisId>& replacements) {
  transform_exprs(graph, [&](const Expr& expr) {
    return expr.uses(symbol_of(axis)) ? sym::recombine(sym::substitute(expr, symbol_of(axis), value)) : expr;
  });
  const std::function replace = [&](std::vector<AxisId>& axes) {
    const auto found = std::find(axes.begin(), axes.end(), axis);
    if (found != axes.end()) axes.insert(axes.erase(found), replacements.begin(), replacements.end());
  };
  const auto replace_loop_axis = [&](AxisId& loop_axis) {
    if (loop_axis == axis) loop_axis = replacements.empty() ? kNoAxis : replacements.front();
  };
  for (Node& node : graph.nodes) {
    transform_axis_lists(node, replace);
    replace_loop_axis(node.sched.loop_axis);
  }
  replace(graph.sched.axis);
  replace_loop_axis(graph.sched.loop_axis);
}

std::pair<AxisId, AxisId> tile_axis(Graph& graph, AxisId axis, const Expr& tile_size) {
  const Axis whole = graph.axis(axis);
  const AxisId outer = graph.create_axis(whole.name + "_tile", sym::floor_div(whole.size + tile_size - 1, tile_size),
                                         Axis::Kind::Outer, {axis});
  const Expr start = graph.axis(outer).index() * tile_size;
  const Expr length = sym::make_atom(sym::AtomKind::Min, {tile_size, whole.size - start}, {1, whole.size.range().high});
  const AxisId inner = graph.create_axis(whole.name + "_in_tile", length, Axis::Kind::Inner, {axis});
  substitute_axis(graph, axis, start + graph.axis(inner).index(), {outer, inner});
  return {outer, inner};
}

Graph deduplicate(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    live[id] = live[id] || (graph[id].is<Output, Workspace>() && !graph[id].inputs.empty());
    for (const Edge input : graph[id].inputs) live[input.node] = live[input.node] || live[id];
    const auto initial = live[id] ? initial_of(graph[id]) : std::nullopt;
    if (initial) live[find_data(graph, *initial).value_or(id)] = true;
  }
  std::unordered_multimap<uint64_t, NodeId> by_hash;
  const auto share = [&](Rewrite& at) {
    const Node& node = at.node;
    if (const auto input = passed_on(node)) return at.replace(std::vector{*input});
    uint64_t hash = node.operation.index();
    for (const Edge input : node.inputs) hash = mix_hash(hash, input.node);
    for_each_expr(node, [&](const Expr& expr) { hash = mix_hash(hash, expr.hash()); });
    auto [entry, end] = by_hash.equal_range(hash);
    const auto equals = [&](const Node& other) {
      return other.inputs == node.inputs && other.dtype == node.dtype && other.operation == node.operation;
    };
    while (entry != end && !equals(at.graph[entry->second])) ++entry;
    if (entry == end) {
      by_hash.emplace(hash, at.graph.size());
    } else if (!node.is<Store>() && graph[at.id].control_inputs.empty()) {
      at.replace(Edge{entry->second, 0});
    }
  };
  return rewrite(graph, share, live);
}

Graph unroll_short_reductions(const Graph& graph) { return unroll_reductions(graph, true); }

Graph unroll_short_windows(const Graph& graph) { return unroll_reductions(graph, false); }

Graph simplify_loops(Graph graph) {
  for (const Axis& axis : std::vector(graph.axes)) {
    if (axis.size != 1) continue;
    substitute_axis(graph, axis.id, 0, {});
    remove_axis(graph, axis.id);
  }
  constexpr int kMostSplits = 32;
  for (int splits = 0; splits < kMostSplits && split_one_axis(graph);) ++splits;
  graph = unroll_short_reductions(deduplicate(graph));
  while (merge_one_pair(graph)) {
  }
  return graph;
}

void renumber_axes(Graph& graph) {
  std::map<AxisId, AxisId> renamed;
  for (const Axis& axis : graph.axes) renamed.emplace(axis.id, count_of(renamed));
  const auto rename = [&](AxisId& axis) {
    const auto entry = renamed.find(axis);
    if (entry == renamed.end())
      fail(ErrorCode::InvalidGraph, "the graph '{}' has no axis with id {}", graph.name, axis);
    axis = entry->second;
  };
  const std::function rename_all = [&](std::vector<AxisId>& axes) { std::for_each(axes.begin(), axes.end(), rename); };
  const auto rename_loop_axis = [&](AxisId& axis) {
    if (axis != kNoAxis) rename(axis);
  };
  const sym::AtomRule rule = [&](const sym::Atom& atom) -> std::optional<Expr> {
    if (atom.kind != sym::AtomKind::Symbol || atom.symbol.kind != SymbolKind::Axis) return std::nullopt;
    AxisId axis = atom.symbol.id;
    rename(axis);
    return Expr::axis(axis, sym::rewrite(atom.operands[0], rule));
  };
  transform_exprs(graph,
                  [&](const Expr& expr) { return expr.uses(SymbolKind::Axis) ? sym::rewrite(expr, rule) : expr; });
  for (Node& node : graph.nodes) {
    transform_axis_lists(node, rename_all);
    rename_loop_axis(node.sched.loop_axis);
    if (auto* concat = node.as<Concat>()) rename(concat->axis);
  }
  for (Axis& axis : graph.axes) {
    rename(axis.id);
    rename_all(axis.from);
  }
  rename_all(graph.sched.axis);
  rename_loop_axis(graph.sched.loop_axis);
}

std::vector<int> drop_unused_variables(Graph& graph) {
  std::set<AxisId> axes;
  const auto varying = varying_axes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    axes.insert(varying[id].begin(), varying[id].end());
    axes.insert(graph[id].reduced_axes().begin(), graph[id].reduced_axes().end());
  }
  for (auto axis = graph.axes.rbegin(); axis != graph.axes.rend(); ++axis) {
    if (axes.contains(axis->id)) axes.insert(axis->from.begin(), axis->from.end());
  }
  for (const Axis& axis : std::vector(graph.axes)) {
    if (axes.contains(axis.id)) continue;
    substitute_axis(graph, axis.id, 0, {});
    remove_axis(graph, axis.id);
  }
  renumber_axes(graph);

  std::vector<int> used;
  transform_exprs(graph, [&](const Expr& expr) {
    for (const int size : expr.symbols(SymbolKind::Size)) add_unique(used, size);
    return expr;
  });
  std::sort(used.begin(), used.end());
  if (used.size() == graph.sizes.size()) return used;
  const sym::AtomRule rule = [&](const sym::Atom& atom) -> std::optional<Expr> {
    if (atom.kind != sym::AtomKind::Symbol || atom.symbol.kind != SymbolKind::Size) return std::nullopt;
    return Expr::size(index_of(used, atom.symbol.id), atom.range);
  };
  transform_exprs(graph, [&](const Expr& expr) { return sym::rewrite(expr, rule); });
  graph.sizes = mapped(used, [&](int size) { return graph.sizes[size]; });
  return used;
}

Edge instantiate(const Graph& source, Edge value, const Instance& at, Graph& target) {
  Copier copier(source, target);
  for (const NodeId id : cone_of(source, value.node)) {
    Node node = copier.relinked(id);
    bool moved = false;
    transform_exprs(node, [&](Expr expr) {
      for (const auto& [axis, position] : at.axes) {
        moved = moved || expr.uses(symbol_of(axis));
        expr = sym::substitute(expr, symbol_of(axis), position);
      }
      return expr;
    });
    if (auto* load = node.as<Load>(); load != nullptr && moved) {
      append(load->conditions, at.conditions);
      std::erase_if(load->conditions, sym::provably_nonnegative);
    }
    copier.replace(id, target.add(std::move(node)));
  }
  return copier[value];
}

}  // namespace symfuse::loop
