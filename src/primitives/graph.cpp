#include "primitives/graph.h"

#include "base/algorithm.h"
#include "base/overloaded.h"

namespace symfuse::prim {

SYMFUSE_DEFINE_VALUE_MEMBERS(Operation);

bool Operation::operator==(const Operation& other) const {
  return static_cast<const variant&>(*this) == static_cast<const variant&>(other);
}

void transform_exprs(Node& node, const std::function<Expr(const Expr&)>& function) {
  const auto transform = [&](std::vector<Expr>& exprs) {
    for (Expr& expr : exprs) expr = function(expr);
  };
  transform(node.type.shape);
  match(
      node.operation, [&](Symbolic& symbolic) { transform(symbolic.elements); },
      [&](Iota& iota) { iota.value = function(iota.value); },
      [&](View& view) {
        transform(view.index);
        transform(view.conditions);
      },
      [&](Gather& gather) {
        transform(gather.index);
        transform(gather.bounds);
      },
      [&](Update& update) {
        transform(update.index);
        transform(update.bounds);
        transform(update.conditions);
      },
      [](auto&) {});
}

std::vector<std::vector<Id>> consumers_of(const Graph& graph) {
  std::vector<std::vector<Id>> consumers(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id input : graph[id].inputs) {
      if (consumers[input].empty() || consumers[input].back() != id) consumers[input].push_back(id);
    }
  }
  return consumers;
}

std::vector<bool> find_constant_nodes(const Graph& graph) {
  std::vector<bool> constant(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].is<Input, Call>() || !all_of(graph[id].inputs, [&](Id input) { return constant[input]; })) continue;
    bool uses_sizes = false;
    Node probe = graph[id];
    transform_exprs(probe, [&](const Expr& expr) {
      uses_sizes = uses_sizes || expr.uses(sym::SymbolKind::Size);
      return expr;
    });
    constant[id] = !uses_sizes;
  }
  return constant;
}

std::string to_string(const Graph& graph, const sym::SymbolNames& names) {
  const auto list = [&](const std::vector<Expr>& exprs) { return sym::to_string(exprs, names); };
  const auto where = [&](const std::vector<Expr>& conditions) {
    return conditions.empty() ? "" : " where " + list(conditions) + " >= 0";
  };
  std::string text;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const std::string operation = match(
        node.operation, [](const Input& input) { return format("input {}", input.index); },
        [](const Constant&) { return format("constant"); },
        [&](const Symbolic& symbolic) {
          return "symbolic " + join(symbolic.elements, ", ", [&](const Expr& element) {
                   const bool literal = is_float(node.type.dtype) && element.is_constant();
                   return literal ? format("{}", float_value(element.constant_term())) : sym::to_string(element, names);
                 });
        },
        [&](const Iota& iota) { return "iota " + sym::to_string(iota.value, names); },
        [](const Map& map) { return std::string(info(map.op).name); }, [](const Reshape&) { return format("reshape"); },
        [&](const View& view) { return "view " + list(view.index) + where(view.conditions); },
        [&](const Gather& gather) { return "gather " + list(gather.index); },
        [&](const Update& update) {
          return format("update {}{}{}{}", list(update.index), where(update.conditions),
                        update.combine ? format(" by {}", info(*update.combine).name) : "",
                        update.stand_in ? format(", or of input {} in place", *update.stand_in) : "");
        },
        [](const Concat& concat) { return format("concat along {}", concat.axis); },
        [](const Reduce& reduce) { return format("reduce {} over {}", info(reduce.op).name, join(reduce.axes)); },
        [](const Contraction& product) {
          return format("contraction{}", product.may_quantize ? ", may quantize" : "");
        },
        [](const Call& call) { return "call " + call.name; },
        [](const Result& result) { return format("result {}", result.index); });
    text += format("%{}: {}{} = {} ({}){}\n", id, symfuse::to_string(node.type.dtype), list(node.shape()), operation,
                   join(node.inputs, ", ", [](Id input) { return format("%{}", input); }),
                   node.origin < 0 ? "" : "  # " + graph.origins[node.origin].description);
  }
  return text + format("outputs: {}\n", join(graph.outputs, ", ", [](Id output) { return format("%{}", output); }));
}

}  // namespace symfuse::prim
