#include "primitives/spread.h"

#include <array>
#include <utility>

#include "base/algorithm.h"
#include "primitives/passes.h"

namespace symfuse::prim {
namespace {

using Scalars = std::vector<Scalar>;

/// Larger constants are left to kernels that run once.
constexpr int64_t kMostKnownElements = 1 << 15;
constexpr int kMostKnownDepth = 8;

int count_divisions(const Index& index) {
  int count = 0;
  for (const Expr& expr : index)
    sym::for_each_atom(expr, [&](const sym::Atom& atom) { count += atom.kind != sym::AtomKind::Symbol ? 1 : 0; });
  return count;
}

std::optional<Scalars> known_within(const Graph& graph, Id id, int depth);

std::optional<Scalars> known_view(const Graph& graph, Id id, const std::vector<int64_t>& shape, int depth) {
  const Spread view = trace(graph, id);
  const auto source = view.source == id ? std::nullopt : known_within(graph, view.source, depth);
  const Expr offset = sym::linear_offset(view.index, sym::dense_strides(graph[view.source].shape()));
  if (!source || offset.uses(sym::SymbolKind::Size)) return std::nullopt;
  Scalars elements(sym::product(graph[id].shape()).constant_term());
  std::vector<int64_t> position(shape.size());
  const std::function<int64_t(sym::Symbol)> along = [&](sym::Symbol axis) { return position[axis.id]; };
  for (Scalar& element : elements) {
    element = source->at(sym::evaluate(offset, along));
    for (size_t k = shape.size(); k-- > 0 && ++position[k] == shape[k];) position[k] = 0;
  }
  return elements;
}

std::optional<Scalars> known_map(const Graph& graph, const Node& node, int depth) {
  std::vector<Scalars> operands;
  for (const Id input : node.inputs) {
    auto elements = known_within(graph, input, depth);
    if (!elements) return std::nullopt;
    operands.push_back(std::move(*elements));
  }
  const TypedOp function{node.as<Map>()->op, graph[node.inputs.back()].type.dtype, node.type.dtype};
  Scalars elements(operands[0].size());
  for (size_t at = 0; at < elements.size(); ++at) {
    std::array<Scalar, 3> given{};
    for (size_t k = 0; k < operands.size(); ++k) given[k] = operands[k][at];
    elements[at] = evaluate(function, given[0], given[1], given[2]);
  }
  return elements;
}

std::optional<Scalars> known_within(const Graph& graph, Id id, int depth) {
  const Node& node = graph[id];
  const auto shape = node.type.form == Form::Tensor ? sym::static_shape(node.shape()) : std::nullopt;
  if (!shape || depth == 0 || !is_numeric(node.type.dtype)) return std::nullopt;
  double count = 1;
  for (const int64_t size : *shape) count *= static_cast<double>(size);
  if (count == 0 || count > kMostKnownElements) return std::nullopt;
  if (const auto* constant = node.as<Constant>()) {
    return mapped(iota_range(0, static_cast<int>(count)),
                  [&](int at) { return load_scalar(constant->tensor.data(), at, node.type.dtype); });
  }
  if (const auto* symbolic = node.as<Symbolic>()) {
    if (!all_of(symbolic->elements, [](const Expr& element) { return element.is_constant(); })) return std::nullopt;
    return mapped(symbolic->elements, [](const Expr& element) { return element.constant_term(); });
  }
  if (node.is<View, Reshape>()) return known_view(graph, id, *shape, depth - 1);
  return node.is<Map>() ? known_map(graph, node, depth - 1) : std::nullopt;
}

bool all_equal(const Scalars& elements) {
  return all_of(elements, [&](Scalar element) { return element == elements[0]; });
}

}  // namespace

bool Spread::moves_along(int axis) const {
  const auto moves = [&](const Expr& expr) { return expr.uses({sym::SymbolKind::Axis, axis}); };
  return any_of(index, moves) || any_of(conditions, moves);
}

bool Spread::is_uniform() const {
  return conditions.empty() && !any_of(index, [](const Expr& expr) { return expr.uses(sym::SymbolKind::Axis); });
}

Spread trace(const Graph& graph, Id id, Index index, bool through_pads) {
  // Reshapes between transposes can make an index exponentially long.
  constexpr int kMostDivisions = 8;
  Spread at{id, std::move(index)};
  while (graph[at.source].is<View, Reshape>() && count_divisions(at.index) <= kMostDivisions) {
    const Node& node = graph[at.source];
    const auto composed = [&](const Expr& expr) {
      return sym::recombine(sym::substitute(expr, sym::SymbolKind::Axis, at.index));
    };
    const auto* view = node.as<View>();
    if (view != nullptr && !view->conditions.empty()) {
      if (!through_pads) break;
      append(at.conditions, mapped(view->conditions, composed));
      at.fills.push_back(node.inputs[1]);
    }
    at.source = node.inputs[0];
    at.index = view != nullptr ? mapped(view->index, composed)
                               : sym::reshape_index(at.index, node.shape(), graph[at.source].shape());
  }
  std::erase_if(at.conditions, sym::provably_nonnegative);
  return at;
}

Spread trace(const Graph& graph, Id id, bool through_pads) {
  return trace(graph, id, sym::identity_index(graph[id].shape()), through_pads);
}

std::optional<Scalars> known_elements(const Graph& graph, Id id) { return known_within(graph, id, kMostKnownDepth); }

std::optional<double> known_number(const Graph& graph, const Spread& value) {
  const auto elements = value.conditions.empty() ? known_elements(graph, value.source) : std::nullopt;
  if (!elements || !all_equal(*elements)) return std::nullopt;
  return scalar_to_double(elements->front(), graph[value.source].type.dtype);
}

Id SpreadWriter::add(Operation operation, DType dtype, Shape shape, std::vector<Id> inputs) {
  return add_node({std::move(operation), {dtype, std::move(shape)}, std::move(inputs), origin_}, graph_);
}

Id SpreadWriter::map(ScalarOp op, DType dtype, std::vector<Id> inputs) {
  Shape shape = graph_[inputs.front()].shape();
  return add(Map{op}, dtype, std::move(shape), std::move(inputs));
}

Id SpreadWriter::view(const Spread& value, Shape shape) {
  const Type source = graph_[value.source].type;
  if (value.conditions.empty() && source.shape == shape && value.index == sym::identity_index(shape))
    return value.source;
  std::vector inputs{value.source};
  if (!value.conditions.empty()) inputs.push_back(value.fills.front());
  return add(View{value.index, value.conditions}, source.dtype, std::move(shape), std::move(inputs));
}

Spread SpreadWriter::literal(double number, DType dtype) {
  return {add(Symbolic{{scalar_from_double(number, dtype)}}, dtype, {})};
}

Spread SpreadWriter::apply(ScalarOp op, DType dtype, const std::vector<Spread>& operands) {
  Shape distinct = shape_;
  for (int axis = 0; axis < count_of(distinct); ++axis) {
    if (!any_of(operands, [&](const Spread& operand) { return operand.moves_along(axis); })) distinct[axis] = 1;
  }
  const Id result = map(op, dtype, mapped(operands, [&](const Spread& operand) { return view(operand, distinct); }));
  const auto elements = known_elements(graph_, result);
  if (!elements) return spread(result);
  // Kernels read the numbers from memory, so that layers which differ only in them share their code.
  if (all_equal(*elements)) distinct.clear();
  if (distinct.empty() && elements->front() == 0) return literal(0, dtype);
  Tensor tensor(dtype, mapped(distinct, [](const Expr& size) { return size.constant_term(); }));
  for (int64_t at = 0; at < tensor.element_count(); ++at) store_scalar(tensor.data(), at, dtype, (*elements)[at]);
  return spread(add(Constant{std::move(tensor)}, dtype, distinct));
}

}  // namespace symfuse::prim
