#include "loop/expression.h"

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::loop {
namespace {

using sym::Atom;
using sym::AtomKind;
using sym::SymbolKind;

constexpr int kMostDepth = 64;
constexpr size_t kMostTerms = 1024;
constexpr size_t kMostFactors = 64;
/// With a shared atom counted at each use, since comparing and printing do so.
constexpr int64_t kMostAtoms = 1 << 14;

void count_atoms(const Expr& expr, int depth, int64_t& atoms) {
  if (depth > kMostDepth) fail(ErrorCode::Unsupported, "an expression is nested past the limit of {}", kMostDepth);
  if (expr.terms().size() > kMostTerms) {
    fail(ErrorCode::Unsupported, "an expression is over the limit of {} terms", kMostTerms);
  }
  for (const sym::Term& term : expr.terms()) {
    if (term.factors.size() > kMostFactors) {
      fail(ErrorCode::Unsupported, "a product is over the limit of {} factors", kMostFactors);
    }
    for (const sym::AtomPtr& factor : term.factors) {
      if (++atoms > kMostAtoms) fail(ErrorCode::Unsupported, "an expression is over the limit of {} parts", kMostAtoms);
      if (factor->kind == AtomKind::Symbol) continue;
      for (const Expr& operand : factor->operands) count_atoms(operand, depth + 1, atoms);
    }
  }
}

/// Unlike sym::substitute, this keeps the form of every atom.
Expr rename_indirect(const Expr& expr, const std::function<Expr(int)>& renamed) {
  return sym::rewrite(expr, [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == AtomKind::Symbol) {
      return atom.symbol.kind == SymbolKind::Indirect ? std::optional(renamed(atom.symbol.id)) : std::nullopt;
    }
    if (!atom.uses(SymbolKind::Indirect)) return std::nullopt;
    const auto operands = mapped(atom.operands, [&](const Expr& each) { return rename_indirect(each, renamed); });
    return sym::make_atom(atom.kind, operands, atom.range, atom.function);
  });
}

}  // namespace

void check_expression_limits(const Expr& expr) {
  int64_t atoms = 0;
  count_atoms(expr, 0, atoms);
}

void check_function(TypedOp function, int operand_count) {
  const auto [op, operand, result] = function;
  const std::string_view name = info(op).name;
  if (operand_count != info(op).arity) {
    fail(ErrorCode::InvalidGraph, "{} takes {} operands, not {}", name, info(op).arity, operand_count);
  }
  if (!is_numeric(operand) || !accepts(op, operand)) {
    fail(ErrorCode::InvalidGraph, "type mismatch: {} does not take {}", name, to_string(operand));
  }
  bool fits = result == (is_comparison(op) ? DType::Bool : operand);
  if (op == ScalarOp::Cast) fits = is_numeric(result);
  if (op == ScalarOp::Bitcast)
    fits = is_numeric(result) && accepts(op, result) && info(result).bits == info(operand).bits;
  if (!fits) {
    fail(ErrorCode::InvalidGraph, "type mismatch: {} of {} cannot give {}", name, to_string(operand),
         to_string(result));
  }
}

Expr exact_atom(AtomKind kind, TypedOp function, std::vector<Expr> operands) {
  if (kind == AtomKind::Apply) {
    check_function(function, count_of(operands));
  } else if (kind == AtomKind::Symbol || operands.size() != 2) {
    fail(ErrorCode::InvalidGraph, "this kind of atom cannot have {} operands", operands.size());
  }
  check_expression_limits(sym::make_atom(kind, operands, {}, function));
  const sym::Range range = sym::with_operands({.kind = kind, .function = function}, operands).range();
  return sym::make_atom(kind, std::move(operands), range, function);
}

Expr size_symbol(const Graph& graph, int id) {
  if (id < 0 || id >= count_of(graph.sizes)) fail(ErrorCode::InvalidGraph, "unknown size variable {}", id);
  return Expr::size(id, graph.sizes[id].range);
}

Expr axis_symbol(const Graph& graph, AxisId id) {
  const Axis* axis = graph.find_axis(id);
  if (axis == nullptr) fail(ErrorCode::InvalidGraph, "unknown axis {}", id);
  return axis->index();
}

Expr indirect_symbol(const Graph& graph, int id, NodeId source) {
  if (source < 0 || source >= graph.size()) fail(ErrorCode::InvalidGraph, "node {} does not come before it", source);
  const auto* index = graph[source].as<Index>();
  return Expr::index({SymbolKind::Indirect, id}, index != nullptr ? index->bound : Expr(sym::kSizeRange.high));
}

std::span<const Edge> index_inputs(const Node& node) {
  if (node.inputs.empty() || !node.is<Load, Store, ScalarValue, Predicate>()) return {};
  return std::span(node.inputs).subspan(node.is<Load, Store>() ? 1 : 0);
}

Expr with_node_ids(const Graph& graph, const Node& node, const Expr& expr) {
  const std::span<const Edge> inputs = index_inputs(node);
  return rename_indirect(expr, [&](int k) {
    ensure(k >= 0 && k < count_of(inputs), "an indirect symbol has an input");
    return indirect_symbol(graph, inputs[k].node, inputs[k].node);
  });
}

Expr with_input_positions(const Graph& graph, Node& node, const Expr& expr) {
  return rename_indirect(expr, [&](NodeId source) {
    if (!node.is<Load, Store, ScalarValue, Predicate>()) {
      fail(ErrorCode::InvalidGraph, "only a load, store, scalar or predicate can use an index in its expressions");
    }
    if (!contains(index_inputs(node), Edge{source})) node.inputs.push_back({source});
    return indirect_symbol(graph, index_of(index_inputs(node), Edge{source}), source);
  });
}

std::optional<sym::Shape> strides_along(const Expr& offset, std::span<const AxisId> axes) {
  sym::Shape strides;
  for (const AxisId axis : axes) {
    const std::optional<Expr> stride = sym::coefficient_of(offset, {SymbolKind::Axis, axis});
    if (!stride || stride->uses(SymbolKind::Axis) || stride->uses(SymbolKind::Indirect)) return std::nullopt;
    strides.push_back(*stride);
  }
  return strides;
}

Layout layout_of(const Graph& graph, const Node& node, const std::vector<AxisId>& varying) {
  const auto* load = node.as<Load>();
  const auto* store = node.as<Store>();
  const std::vector<AxisId>& loops = node.sched.axis.empty() ? graph.sched.axis : node.sched.axis;
  Layout layout;
  layout.axes = filtered(store != nullptr ? store->axes : loops, [&](AxisId axis) { return contains(varying, axis); });
  for (const AxisId axis : varying) add_unique(layout.axes, axis);
  layout.repeats = mapped(layout.axes, [&](AxisId axis) { return graph.axis(axis).size; });

  std::optional<sym::Shape> strides;
  if (load != nullptr || store != nullptr) {
    const Expr& offset = load != nullptr ? load->offset : store->offset;
    if (!offset.uses(SymbolKind::Indirect)) strides = strides_along(offset, layout.axes);
  }
  layout.strides = strides ? *strides : sym::dense_strides(layout.repeats);
  return layout;
}

}  // namespace symfuse::loop
