#include "loop/graph.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/overloaded.h"

namespace symfuse::loop {
namespace {

/// For const and mutable nodes alike.
template <typename AnyNode, typename Visit>
void visit_exprs(AnyNode& node, Visit visit) {
  std::visit(
      [&](auto& operation) {
        if constexpr (requires { operation.offset; }) visit(operation.offset);
        if constexpr (requires { operation.value; }) visit(operation.value);
        if constexpr (requires { operation.bound; }) visit(operation.bound);
        if constexpr (requires { operation.element_count; }) visit(operation.element_count);
        if constexpr (requires { operation.conditions; }) {
          for (auto& condition : operation.conditions) visit(condition);
        }
      },
      node.operation);
}

}  // namespace

SYMFUSE_DEFINE_VALUE_MEMBERS(Operation);

bool Operation::operator==(const Operation& other) const {
  return static_cast<const variant&>(*this) == static_cast<const variant&>(other);
}

DType Node::output_type(int output) const {
  const auto* reduce = as<Reduce>();
  const bool finds_position =
      reduce != nullptr && (reduce->kind == Reduction::ArgMin || reduce->kind == Reduction::ArgMax);
  return output == 1 && finds_position ? DType::Int64 : dtype;
}

const std::vector<AxisId>& Node::reduced_axes() const {
  static const std::vector<AxisId> kNone;
  if (const auto* reduce = as<Reduce>()) return reduce->over;
  const auto* contraction = as<Contraction>();
  return contraction != nullptr ? contraction->over : kNone;
}

Expr Graph::create_size(std::string size_name, sym::Range range) {
  sizes.push_back({std::move(size_name), range});
  return Expr::size(count_of(sizes) - 1, range);
}

AxisId Graph::create_axis(std::string axis_name, Expr size, Axis::Kind kind, std::vector<AxisId> from) {
  AxisId id = 0;
  for (const Axis& other : axes) id = std::max(id, other.id + 1);
  axes.push_back({id, std::move(axis_name), std::move(size), kind, std::move(from)});
  return id;
}

Edge Graph::add(Node node) {
  nodes.push_back(std::move(node));
  return {size() - 1, 0};
}

Edge Graph::add(Operation operation, DType dtype, std::vector<Edge> inputs) {
  return add(Node{.operation = std::move(operation), .dtype = dtype, .inputs = std::move(inputs)});
}

const Axis* Graph::find_axis(AxisId id) const {
  if (id >= 0 && id < count_of(axes) && axes[id].id == id) return &axes[id];
  const auto found = std::find_if(axes.begin(), axes.end(), [&](const Axis& axis) { return axis.id == id; });
  return found == axes.end() ? nullptr : &*found;
}

const Axis& Graph::axis(AxisId id) const {
  const Axis* found = find_axis(id);
  if (found == nullptr) fail(ErrorCode::InvalidGraph, "the graph '{}' has no axis with id {}", name, id);
  return *found;
}

std::string_view kind_name(const Operation& operation) {
  constexpr std::array<std::string_view, std::variant_size_v<Operation::Kinds>> kNames = {
      "data",  "output",    "workspace", "load",   "store",       "scalar", "predicate",
      "index", "broadcast", "compute",   "reduce", "contraction", "concat"};
  return kNames[operation.index()];
}

std::string describe(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return format("node {}{} ({})", id, node.name.empty() ? "" : " '" + node.name + "'", kind_name(node.operation));
}

void transform_exprs(Node& node, const std::function<Expr(const Expr&)>& function) {
  visit_exprs(node, [&](Expr& expr) { expr = function(expr); });
}

void for_each_expr(const Node& node, const std::function<void(const Expr&)>& visit) {
  visit_exprs(node, [&](const Expr& expr) { visit(expr); });
}

void transform_axis_lists(Node& node, const std::function<void(std::vector<AxisId>&)>& function) {
  function(node.sched.axis);
  std::visit(
      [&](auto& operation) {
        if constexpr (requires { operation.axes; }) function(operation.axes);
        if constexpr (requires { operation.ordered; }) function(operation.ordered);
        if constexpr (requires { operation.over; }) function(operation.over);
        if constexpr (requires { operation.parts; }) function(operation.parts);
      },
      node.operation);
}

std::vector<std::vector<AxisId>> varying_axes(const Graph& graph) {
  std::vector<std::vector<AxisId>> varying(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is_array()) continue;
    std::vector<AxisId>& axes = varying[id];
    axes.reserve(std::min<size_t>(2 * graph.axes.size(), 16));
    const auto* concat = node.as<Concat>();
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      for (const AxisId axis : varying[node.inputs[k].node]) {
        if (concat == nullptr || axis != concat->parts[k]) axes.push_back(axis);
      }
    }
    for_each_expr(node, [&](const Expr& expr) { append(axes, expr.symbols(sym::SymbolKind::Axis)); });
    match(
        node.operation, [&](const Store& store) { append(axes, store.axes); },
        [&](const Broadcast& broadcast) { append(axes, broadcast.axes); },
        [&](const Concat& joined) { axes.push_back(joined.axis); }, [](const auto&) {});
    // A sum over a tile differs from tile to tile, if only in its length.
    for (const AxisId reduced : node.reduced_axes())
      append(axes, graph.axis(reduced).size.symbols(sym::SymbolKind::Axis));
    std::erase_if(axes, [&](AxisId axis) { return contains(node.reduced_axes(), axis); });
    std::sort(axes.begin(), axes.end());
    axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  }
  return varying;
}

std::vector<std::vector<NodeId>> consumers_of(const Graph& graph) {
  std::vector<std::vector<NodeId>> consumers(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) add_unique(consumers[input.node], id);
  }
  return consumers;
}

Node Copier::relinked(NodeId id) const {
  Node node = source_[id];
  for (Edge& input : node.inputs) input = (*this)[input];
  node.control_inputs.clear();
  return node;
}

Edge Copier::replace(NodeId id, Edge copy) {
  copies_[id] = {copy};
  if (source_[id].output_count() > 1) copies_[id].push_back({copy.node, 1});
  return copy;
}

Edge Copier::operator[](Edge source) const {
  ensure(source.output < count_of(copies_[source.node]), "a node is copied after its inputs");
  return copies_[source.node][source.output];
}

void Copier::finish() {
  for (NodeId id = 0; id < count_of(copies_); ++id) {
    for (const NodeId before : source_[id].control_inputs) {
      if (!has(id) || !has(before) || copies_[id][0].node == copies_[before][0].node) continue;
      add_unique(target_.nodes[copies_[id][0].node].control_inputs, copies_[before][0].node);
    }
  }
}

Graph empty_like(const Graph& graph) { return {graph.name, graph.sizes, graph.axes, {}, graph.sched}; }

}  // namespace symfuse::loop
