#include "schedule/gpu/vectors.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/expression.h"
#include "loop/queries.h"
#include "loop/rewrite.h"

namespace symfuse::schedule::gpu {
namespace {

using sym::SymbolKind;

/// Proves what holds for each vector, given that `kVector` divides its start and all of `multiples`.
class Alignment {
 public:
  Alignment(AxisId along, std::span<const Expr> multiples) : along_{SymbolKind::Axis, along}, multiples_(multiples) {}

  bool is_whole(const Expr& offset) const { return stride(offset) == Expr(1) && is_multiple(at_start(offset)); }

  /// Whether it is negative for all of a vector's elements or for none.
  bool is_uniform(const Expr& condition) const {
    const auto step = stride(condition);
    if (step == Expr(1)) return is_multiple(at_start(condition));
    if (step == Expr(-1)) return is_multiple(at_start(condition) + 1);
    return !condition.uses(along_);
  }

  bool is_multiple(Expr expr) const {
    // A stride that is a sum of sizes is spread over several terms.
    for (const SymbolKind kind : {SymbolKind::Axis, SymbolKind::Indirect}) {
      for (const int id : expr.symbols(kind)) {
        const auto step = sym::coefficient_of(expr, {kind, id});
        if (step && has_factor(*step)) expr = sym::substitute(expr, {kind, id}, 0);
      }
    }
    return expr.constant_term() % kVector == 0 && all_of(expr.terms(), [&](const sym::Term& term) {
             return term.coefficient % kVector == 0 || has_factor(sym::as_expr(term));
           });
  }

 private:
  std::optional<Expr> stride(const Expr& expr) const { return sym::coefficient_of(expr, along_); }
  Expr at_start(const Expr& expr) const { return sym::substitute(expr, along_, 0); }
  bool has_factor(const Expr& expr) const {
    return any_of(multiples_, [&](const Expr& factor) { return sym::exact_div(expr, factor).has_value(); });
  }

  sym::Symbol along_;
  std::span<const Expr> multiples_;
};

/// Whether the load reads one byte for both steps along `code`, and the next one for the next step along `byte`.
bool reads_packed_codes(const loop::Graph& graph, const loop::Node& node, AxisId byte, AxisId code) {
  const auto* load = node.as<loop::Load>();
  return load != nullptr && element_size(node.dtype) == 1 && graph.axis(code).size == 2 &&
         graph.axis(byte).size.constant().value_or(1) % 2 == 0 && !load->offset.uses({SymbolKind::Axis, code}) &&
         sym::coefficient_of(load->offset, {SymbolKind::Axis, byte}) == Expr(1);
}

}  // namespace

loop::Graph pair_packed_bytes(const loop::Graph& graph) {
  const auto product = std::ranges::find_if(graph.nodes, &loop::Node::is<loop::Contraction>);
  if (product == graph.nodes.end() || product->reduced_axes().size() < 2) return graph;
  const AxisId code = product->reduced_axes().back();
  const AxisId byte = product->reduced_axes().end()[-2];
  const auto walks_both_or_neither = [&](const loop::Node& node) {
    const auto* store = node.as<loop::Store>();
    return store != nullptr ? !contains(store->axes, byte) && !contains(store->axes, code)
                            : contains(node.reduced_axes(), byte) == contains(node.reduced_axes(), code);
  };
  if (!any_of(graph.nodes, [&](const loop::Node& node) { return reads_packed_codes(graph, node, byte, code); }) ||
      !all_of(graph.nodes, walks_both_or_neither)) {
    return graph;
  }
  loop::Graph result = graph;
  const loop::Axis pair = result.axis(result.create_axis("pair", sym::floor_div(graph.axis(byte).size, 2)));
  const loop::Axis four = result.axis(result.create_axis("code", kVector));
  loop::substitute_axis(result, byte, 2 * pair.index() + sym::floor_div(four.index(), 2), {pair.id});
  loop::substitute_axis(result, code, sym::mod(four.index(), 2), {four.id});
  return result;
}

void find_vectors(Group& group, AxisId along) {
  const loop::Graph& graph = group.hint;
  const loop::Axis& axis = graph.axis(along);
  if (axis.kind == loop::Axis::Kind::Outer) return;
  std::vector<Expr> multiples{loop::capacity_of(axis)};
  if (axis.kind == loop::Axis::Kind::Inner) multiples.push_back(graph.axis(axis.from.front()).size);
  std::erase_if(multiples, [&](const Expr& size) { return Alignment(along, {}).is_multiple(size); });
  if (any_of(multiples, [](const Expr& size) { return size.is_constant(); })) return;

  const Alignment alignment(along, multiples);
  const auto varying = loop::varying_axes(graph);
  const auto moves = [&](loop::Edge input) { return contains(varying[input.node], along); };
  std::vector<bool> is_whole(graph.size());
  bool gathers = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto moves_whole = [&](const auto& access) {
      return alignment.is_whole(access.offset) && !any_of(loop::index_inputs(graph[id]), moves) &&
             all_of(access.conditions, [&](const Expr& condition) { return alignment.is_uniform(condition); });
    };
    if (const auto* store = graph[id].as<loop::Store>()) is_whole[id] = moves_whole(*store);
    const auto* load = graph[id].as<loop::Load>();
    if (load == nullptr || !moves({id, 0})) continue;
    is_whole[id] = moves_whole(*load);
    gathers = gathers || !is_whole[id];
  }
  // In a loop, loads far outnumber stores, and they are best coalesced with one position for each thread.
  const bool loops_across = !group.inner.empty() && !group.inner_is_dense;
  if (!contains(is_whole, true) || (gathers && loops_across)) return;
  group.along = along;
  group.multiples = std::move(multiples);
  group.is_whole = std::move(is_whole);
}

}  // namespace symfuse::schedule::gpu
