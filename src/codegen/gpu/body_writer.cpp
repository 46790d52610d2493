#include "codegen/gpu/body_writer.h"

#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/gpu/scalars.h"
#include "loop/nominal.h"
#include "loop/queries.h"

namespace symfuse::codegen::gpu {
namespace {

using loop::Edge;
using loop::Node;
using schedule::gpu::kVector;
using std::string;
using sym::AtomKind;
using sym::Expr;
using sym::SymbolKind;

ScalarOp combiner(const Node& reduction) {
  const auto* reduce = reduction.as<loop::Reduce>();
  return reduce == nullptr ? ScalarOp::Add : loop::combiner_of(reduce->kind);
}

/// Narrow floats are summed in float32 and rounded at the end.
DType accumulator_type(const Node& reduction) {
  return is_float(reduction.dtype) ? compute_type(reduction.dtype) : reduction.dtype;
}

const string& element(const Value& value, int at) { return value[value.size() == 1 ? 0 : at]; }

/// The axes at one element of the scope's vector.
Scope at_element(const Scope& scope, int at) {
  Scope place{scope.axes};
  if (at > 0) place.axes[scope.along] = format("({} + {})", scope.axes.at(scope.along), at);
  return place;
}

}  // namespace

BodyWriter::BodyWriter(const schedule::gpu::Group& group)
    : group_(group), graph_(group.hint), varying_(loop::varying_axes(graph_)), consumers_(loop::consumers_of(graph_)) {
  for (const Node& node : graph_.nodes) {
    from_reduction_.push_back(node.is<loop::Reduce, loop::Contraction>() ||
                              any_of(node.inputs, [&](Edge input) { return from_reduction_[input.node]; }));
  }
}

Axes BodyWriter::in_order(const Axes& axes) const { return loop::in_order(axes, group_.order); }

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

std::vector<NodeId> BodyWriter::inputs_of(const std::vector<NodeId>& nodes) const {
  std::vector<NodeId> inputs;
  for (const NodeId id : nodes) {
    for (const Edge input : graph_[id].inputs) add_unique(inputs, input.node);
  }
  return inputs;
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

std::vector<Value> BodyWriter::start_totals(const std::vector<NodeId>& reductions, const Scope& scope) {
  return mapped(reductions, [&](NodeId id) {
    const DType type = accumulator_type(graph_[id]);
    Value totals(width(id, scope));
    for (string& total : totals) {
      total = fresh("total");
      line("{} {} = {};", register_type(type), total, literal(reduction_identity(combiner(graph_[id]), type), type));
    }
    return totals;
  });
}

void BodyWriter::accumulate(const std::vector<NodeId>& reductions, const std::vector<Value>& totals, Scope& inside) {
  for (const NodeId input : inputs_of(reductions)) value(input, inside);
  only_if(inside.guard, [&] {
    for (size_t k = 0; k < reductions.size(); ++k) {
      const NodeId id = reductions[k];
      const Node& node = graph_[id];
      const int count = contains(node.reduced_axes(), inside.along) ? kVector : count_of(totals[k]);
      for (int at = 0; at < count; ++at) {
        const auto terms = mapped(node.inputs, [&](Edge input) { return element(value(input.node, inside), at); });
        const string& total = element(totals[k], at);
        line("{} = {};", total,
             terms.size() == 2 ? multiply_add(id, terms[0], terms[1], total) : combine(id, total, terms[0]));
      }
    }
  });
}

std::vector<Value> BodyWriter::reduce(const std::vector<NodeId>& reductions, const Share* share, Scope& scope) {
  auto totals = start_totals(reductions, scope);
  loop(graph_[reductions.front()].reduced_axes(), inputs_of(reductions), share, scope,
       [&](Scope& inside) { accumulate(reductions, totals, inside); });
  return totals;
}

void BodyWriter::finish_totals(const std::vector<NodeId>& reductions, const std::vector<Value>& totals, Scope& scope) {
  for (size_t k = 0; k < reductions.size(); ++k) {
    const Node& node = graph_[reductions[k]];
    scope.values[reductions[k]] = mapped(totals[k], [&](const string& total) {
      return let(register_type(node.dtype),
                 apply({ScalarOp::Cast, accumulator_type(node), node.dtype}, std::vector{total}));
    });
  }
}

int BodyWriter::width(NodeId id, const Scope& scope) const { return contains(varying_[id], scope.along) ? kVector : 1; }

const Value& BodyWriter::value(NodeId id, Scope& scope) {
  if (const auto known = scope.values.find(id); known != scope.values.end()) return known->second;
  const Node& node = graph_[id];
  if (node.is<loop::Reduce, loop::Contraction>()) {
    finish_totals({id}, reduce({id}, nullptr, scope), scope);
    return scope.values.at(id);
  }
  const auto operands = mapped(std::span(node.inputs).subspan(node.is<loop::Load>() ? 1 : 0),
                               [&](Edge input) { return value(input.node, scope); });
  const auto operands_at = [&](int at) {
    return mapped(operands, [&](const Value& each) { return element(each, at); });
  };
  if (width(id, scope) > 1 && group_.is_whole[id]) return scope.values[id] = load_vector(node, operands_at(0), scope);
  return scope.values[id] = mapped(iota_range(0, width(id, scope)), [&](int at) {
           return let(register_type(node.dtype), expression(id, operands_at(at), at_element(scope, at)));
         });
}

std::vector<string> BodyWriter::tests(const std::vector<Expr>& conditions, const Scope& scope,
                                      const std::vector<string>& indirect) {
  return mapped(conditions, [&](const Expr& condition) { return index(condition, scope, indirect) + " >= 0"; });
}

string BodyWriter::expression(NodeId id, const std::vector<string>& operands, const Scope& scope) {
  const Node& node = graph_[id];
  if (const auto* load = node.as<loop::Load>()) {
    const string condition = load_condition(node, operands, scope);
    const string stored = format("{}[{}]", array_name(node.inputs[0].node), index(load->offset, scope, operands));
    return from_memory(condition.empty() ? stored : format("{} ? {} : 0", condition, stored), node.dtype);
  }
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

string BodyWriter::load_condition(const Node& node, const std::vector<string>& indirect, const Scope& scope) {
  const auto& load = *node.as<loop::Load>();
  auto conditions = tests(load.conditions, scope, indirect);
  // An index that failed its check is 0, which an empty axis does not have either.
  for (const int k : load.offset.symbols(SymbolKind::Indirect)) {
    const auto* check = graph_[node.inputs[k + 1]].as<loop::Index>();
    if (check != nullptr && check->bound.range().low <= 0) conditions.push_back(index(check->bound, scope) + " > 0");
  }
  return join(conditions, " && ");
}

Value BodyWriter::load_vector(const Node& node, const std::vector<string>& indirect, const Scope& scope) {
  const string vector = fresh("vector");
  const string offset = index(node.as<loop::Load>()->offset, scope, indirect);
  line("{} {}[{}] = {{0}};", memory_type(node.dtype), vector, kVector);
  only_if(load_condition(node, indirect, scope),
          [&] { line("LOAD4({}, {} + {});", vector, array_name(node.inputs[0].node), offset); });
  return mapped(iota_range(0, kVector), [&](int at) {
    return let(register_type(node.dtype), from_memory(format("{}[{}]", vector, at), node.dtype));
  });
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

void BodyWriter::write(NodeId store, const Value& values, const std::vector<string>& indirect, const Scope& scope) {
  const DType dtype = graph_[store].dtype;
  const auto& operation = *graph_[store].as<loop::Store>();
  only_if(join(tests(operation.conditions, scope, indirect), " && "), [&] {
    const string vector = values.size() > 1 ? fresh("vector") : "";
    const string place = index(operation.offset, scope, indirect);
    const auto stored = mapped(iota_range(0, count_of(values)), [&](int at) {
      if (!operation.combine) return to_memory(values[at], dtype);
      const string old = format("{}[{} + {}]", array_name(consumers_[store].front()), place, at);
      return to_memory(combined(*operation.combine, dtype, from_memory(old, dtype), values[at]), dtype);
    });
    if (stored.size() == 1) {
      for (const NodeId array : consumers_[store]) line("{}[{}] = {};", array_name(array), place, stored.front());
      return;
    }
    line("const {} {}[{}] = {{{}}};", memory_type(dtype), vector, kVector, join(stored));
    for (const NodeId array : consumers_[store]) line("STORE4({} + {}, {});", array_name(array), place, vector);
  });
}

string BodyWriter::combined(ScalarOp function, DType dtype, const string& old, const string& value) {
  const DType wide = compute_type(dtype);
  const auto widened = [&](const string& narrow) {
    return let(register_type(wide),
               apply({ScalarOp::Cast, dtype, wide}, std::vector{let(register_type(dtype), narrow)}));
  };
  const string result =
      let(register_type(wide), apply({function, wide, wide}, std::vector{widened(old), widened(value)}));
  return let(register_type(dtype), apply({ScalarOp::Cast, wide, dtype}, std::vector{result}));
}

void BodyWriter::store(NodeId id, Scope& scope) {
  const auto operands = mapped(graph_[id].inputs, [&](Edge input) { return value(input.node, scope); });
  const auto indirect_at = [&](int at) {
    return mapped(std::span(operands).subspan(1), [&](const Value& each) { return element(each, at); });
  };
  const Value values = mapped(iota_range(0, width(id, scope)), [&](int at) { return element(operands.front(), at); });
  std::vector<std::string> conditions;
  if (!scope.guard.empty()) conditions.push_back(scope.guard);
  if (loop::updates_an_array(graph_)) conditions.emplace_back("checks_passed");
  only_if(join(conditions, " && "), [&] {
    if (values.size() > 1 && group_.is_whole[id]) return write(id, values, indirect_at(0), scope);
    for (int at = 0; at < count_of(values); ++at) write(id, {values[at]}, indirect_at(at), at_element(scope, at));
  });
}

std::map<Axes, std::vector<NodeId>> BodyWriter::stores_by_loop() const {
  std::map<Axes, std::vector<NodeId>> stores;
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (!graph_[id].is<loop::Store>()) continue;
    stores[filtered(varying_[id], [&](AxisId axis) { return !contains(group_.outer, axis); })].push_back(id);
  }
  return stores;
}

void BodyWriter::store_all(Scope& scope, const Share* share) {
  for (const auto& entry : stores_by_loop()) {
    loop(entry.first, inputs_of(entry.second), share, scope, [&](Scope& inside) {
      for (const NodeId id : entry.second) store(id, inside);
    });
  }
}

}  // namespace symfuse::codegen::gpu
