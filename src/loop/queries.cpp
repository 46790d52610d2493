#include "loop/queries.h"

#include <optional>
#include <set>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::loop {

using sym::SymbolKind;

Expr capacity_of(const Axis& axis) {
  if (!axis.size.uses(SymbolKind::Axis)) return axis.size;
  const sym::Atom* length = axis.size.as_atom();
  ensure(length != nullptr && length->kind == sym::AtomKind::Min, "only the inside of a tile varies in size");
  return length->operands[length->operands[0].uses(SymbolKind::Axis) ? 1 : 0];
}

ScalarOp combiner_of(Reduction kind) {
  switch (kind) {
    case Reduction::Product: return ScalarOp::Mul;
    case Reduction::Min: return ScalarOp::Min;
    case Reduction::Max: return ScalarOp::Max;
    case Reduction::All: return ScalarOp::And;
    case Reduction::Any: return ScalarOp::Or;
    default: return ScalarOp::Add;
  }
}

std::vector<NodeId> cone_of(const Graph& graph, NodeId root, const std::function<bool(NodeId)>& stops_at) {
  std::vector<bool> seen(root + 1);
  std::vector<NodeId> cone{root};
  for (size_t next = 0; next < cone.size(); ++next) {
    if (next > 0 && stops_at && stops_at(cone[next])) continue;
    for (const Edge input : graph[cone[next]].inputs) {
      if (!seen[input.node]) cone.push_back(input.node);
      seen[input.node] = true;
    }
  }
  std::sort(cone.begin(), cone.end());
  return cone;
}

std::vector<bool> find_constant_nodes(const Graph& graph) {
  std::vector<bool> constant(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    bool holds = all_of(node.inputs, [&](Edge input) { return constant[input.node]; });
    if (node.is<Data>()) holds = node.as<Data>()->constant;
    if (node.is<Workspace>()) holds = node.as<Workspace>()->scope == Scope::Constant;
    for_each_expr(node, [&](const Expr& expr) { holds = holds && !expr.uses(SymbolKind::Size); });
    constant[id] =
        holds && all_of(node.reduced_axes(), [&](AxisId axis) { return graph.axis(axis).size.is_constant(); });
  }
  return constant;
}

Edge before_cast(const Graph& graph, Edge value) {
  const auto* compute = graph[value].as<Compute>();
  return compute != nullptr && compute->op == ScalarOp::Cast ? graph[value].inputs[0] : value;
}

bool is_padded_load(const Graph& graph, const Node& node) {
  if (node.operation != Operation(Compute{ScalarOp::Select})) return false;
  const auto* predicate = graph[node.inputs[0]].as<Predicate>();
  const auto* load = graph[node.inputs[1]].as<Load>();
  return predicate != nullptr && load != nullptr && predicate->conditions == load->conditions;
}

bool is_plain_store(const Node& node) {
  const auto* store = node.as<Store>();
  return store != nullptr && node.inputs.size() == 1 && store->conditions.empty() && store->ordered.empty() &&
         !store->combine;
}

const std::vector<AxisId>& ordered_axes(const Node& node) {
  static const std::vector<AxisId> kNone;
  const auto* store = node.as<Store>();
  return store != nullptr ? store->ordered : kNone;
}

bool has_ordered_store(const Graph& graph) {
  return any_of(graph.nodes, [](const Node& node) { return !ordered_axes(node).empty(); });
}

std::vector<AxisId> in_store_order(std::vector<AxisId> axes, const Node& node) {
  const auto ordered = filtered(ordered_axes(node), [&](AxisId axis) { return contains(axes, axis); });
  auto next = ordered.begin();
  for (AxisId& axis : axes) {
    if (contains(ordered, axis)) axis = *next++;
  }
  return axes;
}

std::optional<int> initial_of(const Node& node) {
  const auto* output = node.as<Output>();
  return output != nullptr ? output->initial : std::nullopt;
}

bool updates_an_array(const Graph& graph) {
  return any_of(graph.nodes, [](const Node& node) { return initial_of(node).has_value(); });
}

bool loads_updated_array(const Graph& graph, const Node& node) {
  const auto* data = node.is<Load>() ? graph[node.inputs[0]].as<Data>() : nullptr;
  return data != nullptr && any_of(graph.nodes, [&](const Node& other) { return initial_of(other) == data->index; });
}

std::optional<NodeId> find_data(const Graph& graph, int index) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<Data>() && graph[id].as<Data>()->index == index) return id;
  }
  return std::nullopt;
}

std::vector<AxisId> common_axes(const Graph& graph, const std::vector<std::vector<AxisId>>& varying) {
  std::optional<std::vector<AxisId>> common;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<Store, Reduce, Contraction>()) continue;
    common = filtered(common.value_or(varying[id]), [&](AxisId axis) {
      return contains(varying[id], axis) && !contains(ordered_axes(graph[id]), axis);
    });
  }
  return common.value_or(std::vector<AxisId>());
}

std::vector<AxisId> own_axes(const Node& contraction, int operand, const std::vector<std::vector<AxisId>>& varying) {
  return filtered(varying[contraction.inputs[operand].node], [&](AxisId axis) {
    return !contains(varying[contraction.inputs[1 - operand].node], axis) &&
           !contains(contraction.reduced_axes(), axis);
  });
}

int count_nonlinear_factors(const Expr& expr) {
  int count = 0;
  for (const sym::Term& term : expr.terms()) {
    for (const sym::AtomPtr& factor : term.factors)
      count += factor->kind != sym::AtomKind::Symbol && factor->uses_index() ? 1 : 0;
  }
  return count;
}

}  // namespace symfuse::loop
