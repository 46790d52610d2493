#include "codegen/gpu/body_writer.h"

#include <array>

#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/gpu/scalars.h"
#include "loop/nominal.h"
#include "loop/rewrite.h"

namespace symfuse::codegen::gpu {
namespace {

using loop::Edge;
using loop::Node;
using std::string;
using sym::AtomKind;
using sym::Expr;
using sym::SymbolKind;

ScalarOp combiner(const Node& reduction) {
  using enum ScalarOp;
  constexpr std::array kByReduction = {Add, Mul, Min, Max, And, Or};
  const auto* reduce = reduction.as<loop::Reduce>();
  return reduce == nullptr ? Add : kByReduction.at(static_cast<size_t>(reduce->kind));
}

/// Narrow floats are summed in float32 and rounded at the end.
DType accumulator_type(const Node& reduction) {
  return is_float(reduction.dtype) ? compute_type(reduction.dtype) : reduction.dtype;
}

}  // namespace

BodyWriter::BodyWriter(const loop::Graph& graph)
    : graph_(graph),
      varying_(loop::varying_axes(graph)),
      consumers_(loop::consumers_of(graph)),
      order_(loop::order_axes(graph)) {
  for (const Node& node : graph.nodes) {
    from_reduction_.push_back(node.is<loop::Reduce, loop::Contraction>() ||
                              any_of(node.inputs, [&](Edge input) { return from_reduction_[input.node]; }));
  }
}

Axes BodyWriter::in_order(const Axes& axes) const { return loop::in_order(axes, order_); }

void BodyWriter::block(const string& head, const std::function<void()>& body) {
  if (head.empty()) return body();
  line("{} {{", head);
  ++depth_;
  body();
  --depth_;
  line("}}");
}

string BodyWriter::let(std::string_view type, const string& value) {
  string name = fresh("v");
  line("const {} {} = {};", type, name, value);
  return name;
}

string BodyWriter::index(const Expr& expr, const Scope& scope, const std::vector<string>& indirect) {
  Atoms atoms;
  return sum(expr, scope, indirect, atoms);
}

string BodyWriter::sum(const Expr& expr, const Scope& scope, const std::vector<string>& indirect, Atoms& atoms) {
  std::vector<string> terms;
  for (const sym::Term& term : expr.terms()) {
    auto factors = mapped(term.factors, [&](const sym::AtomPtr& each) { return atom(each, scope, indirect, atoms); });
    if (term.coefficient != 1) factors.push_back(literal(term.coefficient, DType::Int64));
    terms.push_back(join(factors, " * "));
  }
  if (terms.empty() || expr.constant_term() != 0) terms.push_back(literal(expr.constant_term(), DType::Int64));
  return expr.is_constant() || expr.as_atom() != nullptr ? terms.front() : "(" + join(terms, " + ") + ")";
}

string BodyWriter::atom(const sym::AtomPtr& atom, const Scope& scope, const std::vector<string>& indirect,
                        Atoms& atoms) {
  if (atom->kind == AtomKind::Symbol) {
    const auto [kind, id] = atom->symbol;
    if (kind == SymbolKind::Size) return format("s{}", id);
    ensure(kind == SymbolKind::Indirect || scope.axes.contains(id), "an axis is used inside its loop");
    return kind == SymbolKind::Indirect ? indirect.at(id) : scope.axes.at(id);
  }
  if (atom->kind == AtomKind::Apply) {
    fail(ErrorCode::Unsupported, "an index expression may not apply {}", info(atom->function.op).name);
  }
  const Expr key(atom);
  if (const auto known = atoms.find(key); known != atoms.end()) return known->second;
  const string a = sum(atom->operands[0], scope, indirect, atoms);
  const string b = sum(atom->operands[1], scope, indirect, atoms);
  const bool is_natural = atom->operands[0].range().low >= 0 && atom->operands[1].range().low >= 0;
  const char* function = is_natural ? "quotient" : "floored_quotient";
  if (atom->kind == AtomKind::Min) function = "smaller";
  if (atom->kind == AtomKind::Max) function = "larger";
  return atoms[key] = let(
             "long", format(atom->kind == AtomKind::Mod ? "{1} - {0}({1}, {2}) * {2}" : "{}({}, {})", function, a, b));
}

string BodyWriter::count(const Axes& axes) {
  if (axes.empty()) return "1L";
  const auto extent = [&](AxisId axis) {
    const Expr size = loop::capacity_of(graph_.axis(axis));
    return format(size.range().low < 0 ? "larger({}, 0)" : "{}", index(size, {}));
  };
  return let("long", join(axes, " * ", extent));
}

void BodyWriter::bind(AxisId axis, const string& value, Scope& scope) const {
  scope.axes[axis] = value;
  std::erase_if(scope.values, [&](const auto& entry) { return contains(varying_[entry.first], axis); });
}

void BodyWriter::bind(const Axes& axes, const string& position, Scope& scope) {
  string rest = position;
  for (size_t k = axes.size(); k-- > 1;) {
    const string extent = count({axes[k]});
    const string before = let("long", format("quotient({}, {})", rest, extent));
    bind(axes[k], let("long", format("{} - {} * {}", rest, before, extent)), scope);
    rest = before;
  }
  if (!axes.empty()) bind(axes.front(), rest, scope);
}

string BodyWriter::inside_tiles(const Axes& axes, const Scope& scope) {
  return join(
      filtered(axes, [&](AxisId axis) { return graph_.axis(axis).size.uses(SymbolKind::Axis); }), " && ",
      [&](AxisId axis) { return format("{} < {}", scope.axes.at(axis), index(graph_.axis(axis).size, scope)); });
}

void BodyWriter::loop(const Axes& axes, const std::vector<NodeId>& roots, const Share* share, Scope& scope,
                      const std::function<void(Scope&)>& body) {
  const auto is_fixed = [&](AxisId axis) { return scope.axes.contains(axis) && !contains(axes, axis); };
  for (const NodeId root : roots) {
    for (const NodeId id : loop::cone_of(graph_, root, [&](NodeId known) { return scope.values.contains(known); })) {
      if (from_reduction_[id] && all_of(varying_[id], is_fixed)) value(id, scope);
    }
  }
  const Axes ordered = in_order(axes);
  Scope inside = scope;
  const auto guarded_body = [&] {
    const string condition = inside_tiles(ordered, inside);
    block(condition.empty() ? "" : format("if ({})", condition), [&] { body(inside); });
  };
  const std::function<void(size_t)> nest = [&](size_t level) {
    if (level == ordered.size()) return guarded_body();
    const string step = fresh("i");
    block(format("for (long {0} = 0; {0} < {1}; ++{0})", step, count({ordered[level]})), [&] {
      bind(ordered[level], step, inside);
      nest(level + 1);
    });
  };
  if (share == nullptr) return block(ordered.size() > 1 ? format("if ({} > 0)", count(ordered)) : "", [&] { nest(0); });
  const string step = fresh("i");
  block(format("for (long {0} = {1}; {0} < {2}; {0} += {3})", step, share->first, count(ordered), share->step), [&] {
    bind(ordered, step, inside);
    guarded_body();
  });
}

string BodyWriter::identity(NodeId reduction) const {
  const DType type = accumulator_type(graph_[reduction]);
  return literal(reduction_identity(combiner(graph_[reduction]), type), type);
}

string BodyWriter::combine(NodeId reduction, const string& a, const string& b) const {
  const DType type = accumulator_type(graph_[reduction]);
  return apply({combiner(graph_[reduction]), type, type}, std::vector{a, b});
}

string BodyWriter::multiply_add(NodeId contraction, const string& a, const string& b, const string& sum) const {
  const DType type = graph_[contraction].dtype;
  if (is_float(type)) return format("fma({}, {}, {})", a, b, sum);
  return combine(contraction, sum, "(" + apply({ScalarOp::Mul, type, type}, std::vector{a, b}) + ")");
}

string BodyWriter::reduce(NodeId id, const Share* share, Scope& scope) {
  const Node& node = graph_[id];
  const auto inputs = mapped(node.inputs, [](Edge input) { return input.node; });
  string total = fresh("total");
  line("{} {} = {};", register_type(node.dtype), total, identity(id));
  loop(node.reduced_axes(), inputs, share, scope, [&](Scope& inside) {
    const auto terms = mapped(inputs, [&](NodeId input) { return value(input, inside); });
    line("{} = {};", total,
         terms.size() == 2 ? multiply_add(id, terms[0], terms[1], total) : combine(id, total, terms[0]));
  });
  return total;
}

string BodyWriter::value(NodeId id, Scope& scope) {
  if (const auto known = scope.values.find(id); known != scope.values.end()) return known->second;
  const string name = let(register_type(graph_[id].dtype), expression(id, scope));
  return scope.values[id] = name;
}

std::vector<string> BodyWriter::tests(const std::vector<Expr>& conditions, const Scope& scope,
                                      const std::vector<string>& indirect) {
  return mapped(conditions, [&](const Expr& condition) { return index(condition, scope, indirect) + " >= 0"; });
}

string BodyWriter::expression(NodeId id, Scope& scope) {
  const Node& node = graph_[id];
  if (node.is<loop::Reduce, loop::Contraction>()) {
    return apply({ScalarOp::Cast, accumulator_type(node), node.dtype}, std::vector{reduce(id, nullptr, scope)});
  }
  const auto operands = mapped(std::span(node.inputs).subspan(node.is<loop::Load>() ? 1 : 0),
                               [&](Edge input) { return value(input.node, scope); });
  if (node.is<loop::Load>()) return load(node, operands, scope);
  if (const auto* check = node.as<loop::Index>()) return checked_index(*check, operands, scope);
  if (const auto* compute = node.as<loop::Compute>()) {
    return apply({compute->op, graph_.type_of(node.inputs.back()), node.dtype}, operands);
  }
  if (const auto* predicate = node.as<loop::Predicate>()) {
    return predicate->conditions.empty() ? "1" : join(tests(predicate->conditions, scope, operands), " && ");
  }
  ensure(node.is<loop::ScalarValue>(), "the scheduler leaves only nodes that have code");
  const Expr& expr = node.as<loop::ScalarValue>()->value;
  if (expr.is_constant()) return literal(expr.constant_term(), node.dtype);
  const string scalar = index(expr, scope, operands);
  if (!is_float(node.dtype)) return apply({ScalarOp::Cast, DType::Int64, node.dtype}, std::vector{scalar});
  return apply({ScalarOp::Cast, DType::Float64, node.dtype}, std::vector{format("as_double((ulong){})", scalar)});
}

string BodyWriter::load(const Node& node, const std::vector<string>& indirect, const Scope& scope) {
  const auto& load = *node.as<loop::Load>();
  auto conditions = tests(load.conditions, scope, indirect);
  // An index that failed its check is 0, which an empty axis does not have either.
  for (const int k : load.offset.symbols(SymbolKind::Indirect)) {
    const auto* check = graph_[node.inputs[k + 1]].as<loop::Index>();
    if (check != nullptr && check->bound.range().low <= 0) conditions.push_back(index(check->bound, scope) + " > 0");
  }
  const string element = format("{}[{}]", array_name(node.inputs[0].node), index(load.offset, scope, indirect));
  return from_memory(conditions.empty() ? element : format("{} ? {} : 0", join(conditions, " && "), element),
                     node.dtype);
}

string BodyWriter::checked_index(const loop::Index& check, const std::vector<string>& operands, const Scope& scope) {
  const string bound = index(check.bound, scope);
  const string position = let("long", format("{0} < 0 ? {0} + {1} : {0}", operands[0], bound));
  const string outside = let("int", format("(ulong){} >= (ulong){}", position, bound));
  line("if ({}{}) report(fault, first_check + {}, {}, {});", outside, operands.size() > 1 ? " && " + operands[1] : "",
       check.label, operands[0], bound);
  return format("{} ? 0 : {}", outside, position);
}

string BodyWriter::array_name(NodeId array) const {
  const auto* data = graph_[array].as<loop::Data>();
  return data != nullptr ? format("in{}", data->index) : format("out{}", graph_[array].as<loop::Output>()->index);
}

void BodyWriter::store(NodeId id, Scope& scope) {
  const string stored = to_memory(value(graph_[id].inputs[0].node, scope), graph_[id].dtype);
  const string offset = index(graph_[id].as<loop::Store>()->offset, scope);
  for (const NodeId array : targets(id)) line("{}[{}] = {};", array_name(array), offset, stored);
}

}  // namespace symfuse::codegen::gpu
