#include "primitives/evaluator.h"

#include <array>

#include "base/algorithm.h"
#include "base/memory.h"
#include "base/overloaded.h"

namespace symfuse::prim {
namespace {

using Position = std::vector<int64_t>;
using sym::SymbolKind;

Position unflatten(int64_t flat, const std::vector<int64_t>& shape) {
  Position position(shape.size());
  for (size_t k = shape.size(); k-- > 0; flat /= shape[k]) position[k] = flat % shape[k];
  return position;
}

int64_t flatten(const Position& position, const std::vector<int64_t>& shape) {
  int64_t flat = 0;
  for (size_t k = 0; k < position.size(); ++k) {
    ensure(position[k] >= 0 && position[k] < shape[k], "an index stays inside its tensor");
    flat = flat * shape[k] + position[k];
  }
  return flat;
}

Expr read(const Operand& operand, const Position& position) {
  return operand.element(flatten(position, operand.shape));
}

Expr value_at(const Expr& expr, const Position& position, const Position& picked = {}) {
  if (!expr.uses(SymbolKind::Size)) {
    return sym::evaluate(expr, [&](sym::Symbol s) { return (s.kind == SymbolKind::Axis ? position : picked)[s.id]; });
  }
  const auto exprs = [](const Position& values) { return std::vector<Expr>(values.begin(), values.end()); };
  return sym::substitute(sym::substitute(expr, SymbolKind::Axis, exprs(position)), SymbolKind::Indirect, exprs(picked));
}

std::optional<Position> values_at(const std::vector<Expr>& exprs, const Position& position, const Position& picked) {
  return sym::static_shape(mapped(exprs, [&](const Expr& expr) { return value_at(expr, position, picked); }));
}

/// What the Indirect symbols stand for at one element. A bad index gives nothing, and is left for the run to report.
std::optional<Position> picked_at(std::span<const Operand> indices, const std::vector<Expr>& bounds, int64_t flat) {
  Position picked;
  for (size_t k = 0; k < bounds.size(); ++k) {
    const auto index = indices[k].element(flat).constant();
    const auto bound = bounds[k].constant();
    if (!index || !bound || *index < -*bound || *index >= *bound) return std::nullopt;
    picked.push_back(*index < 0 ? *index + *bound : *index);
  }
  return picked;
}

std::optional<std::vector<Expr>> updated(const Update& update, const std::vector<Operand>& operands) {
  const Operand& data = operands[0];
  const Operand& updates = operands[1];
  std::vector<Expr> elements(checked_element_count(data.shape));
  for (size_t flat = 0; flat < elements.size(); ++flat) elements[flat] = data.element(static_cast<int64_t>(flat));
  for (int64_t flat = 0, count = checked_element_count(updates.shape); flat < count; ++flat) {
    const Position position = unflatten(flat, updates.shape);
    const auto picked = picked_at(std::span(operands).subspan(2), update.bounds, flat);
    const auto conditions = picked ? values_at(update.conditions, position, *picked) : std::nullopt;
    const auto index = picked ? values_at(update.index, position, *picked) : std::nullopt;
    if (!conditions || !index) return std::nullopt;
    if (any_of(*conditions, [](int64_t condition) { return condition < 0; })) continue;
    Expr& element = elements[flatten(*index, data.shape)];
    const Expr value = updates.element(flat);
    element =
        update.combine ? sym::apply({*update.combine, data.dtype, data.dtype}, std::array{element, value}) : value;
  }
  return elements;
}

class ElementEvaluator {
 public:
  ElementEvaluator(const Node& node, const std::vector<Operand>& operands, std::vector<int64_t> shape)
      : node_(node), operands_(operands), shape_(std::move(shape)) {}

  std::optional<Expr> operator()(int64_t flat) const {
    using Element = std::optional<Expr>;
    return match(
        node_.operation, [&](const Iota& iota) -> Element { return value_at(iota.value, unflatten(flat, shape_)); },
        [&](const Map& op) -> Element { return map(op, flat); },
        [&](const Reshape&) -> Element { return operands_[0].element(flat); },
        [&](const View& op) { return view(op, unflatten(flat, shape_)); },
        [&](const Gather& op) { return gather(op, flat); },
        [&](const Concat& op) -> Element { return concat(op, unflatten(flat, shape_)); },
        [&](const Reduce& op) -> Element { return reduce(op, unflatten(flat, shape_)); },
        [&](const Contraction&) -> Element { return contract(flat); }, [](const auto&) -> Element { return {}; });
  }

 private:
  Expr map(const Map& map, int64_t flat) const {
    std::array<Expr, 3> arguments;
    for (size_t k = 0; k < operands_.size(); ++k) arguments[k] = operands_[k].element(flat);
    return sym::apply({map.op, operands_.back().dtype, node_.type.dtype}, std::span(arguments).first(operands_.size()));
  }

  std::optional<Expr> read_source(const Index& index, const Position& position, const Position& picked = {}) const {
    const auto source = values_at(index, position, picked);
    return source ? std::optional(read(operands_[0], *source)) : std::nullopt;
  }

  std::optional<Expr> view(const View& view, const Position& position) const {
    for (const Expr& condition : view.conditions) {
      const auto value = value_at(condition, position).constant();
      if (!value) return std::nullopt;
      if (*value < 0) return operands_[1].element(0);
    }
    return read_source(view.index, position);
  }

  std::optional<Expr> gather(const Gather& gather, int64_t flat) const {
    const auto picked = picked_at(std::span(operands_).subspan(1), gather.bounds, flat);
    return picked ? read_source(gather.index, unflatten(flat, shape_), *picked) : std::nullopt;
  }

  Expr concat(const Concat& concat, Position position) const {
    size_t part = 0;
    while (position[concat.axis] >= operands_[part].shape[concat.axis]) {
      position[concat.axis] -= operands_[part++].shape[concat.axis];
    }
    return read(operands_[part], position);
  }

  Expr combine(ScalarOp op, const Expr& a, const Expr& b) const {
    return sym::apply({op, node_.type.dtype, node_.type.dtype}, std::array{a, b});
  }

  /// Pairwise, which keeps sums accurate and symbolic results shallow.
  Expr fold(ScalarOp op, int64_t first, int64_t count, const std::function<Expr(int64_t)>& element) const {
    if (count <= 1) return count == 0 ? Expr(reduction_identity(op, node_.type.dtype)) : element(first);
    return combine(op, fold(op, first, count / 2, element), fold(op, first + count / 2, count - count / 2, element));
  }

  Expr reduce(const Reduce& reduce, const Position& kept) const {
    const Operand& source = operands_[0];
    const auto extents = mapped(reduce.axes, [&](int axis) { return source.shape[axis]; });
    return fold(reduce.op, 0, checked_element_count(extents), [&](int64_t flat) {
      Position position = kept;
      const Position inner = unflatten(flat, extents);
      for (size_t k = 0; k < inner.size(); ++k) position.insert(position.begin() + reduce.axes[k], inner[k]);
      return read(source, position);
    });
  }

  Expr contract(int64_t flat) const {
    const int64_t depth = checked_element_count(std::span(operands_[0].shape).subspan(shape_.size()));
    return fold(ScalarOp::Add, flat * depth, depth,
                [&](int64_t at) { return combine(ScalarOp::Mul, operands_[0].element(at), operands_[1].element(at)); });
  }

  const Node& node_;
  const std::vector<Operand>& operands_;
  std::vector<int64_t> shape_;
};

}  // namespace

std::optional<std::vector<Expr>> evaluate(const Node& node, const std::vector<Operand>& operands) {
  const auto shape = sym::static_shape(node.shape());
  if (!shape) return std::nullopt;
  if (const auto* update = node.as<Update>()) return updated(*update, operands);
  const ElementEvaluator element_at(node, operands, *shape);
  std::vector<Expr> elements(checked_element_count(*shape));
  for (size_t flat = 0; flat < elements.size(); ++flat) {
    auto element = element_at(static_cast<int64_t>(flat));
    if (!element) return std::nullopt;
    elements[flat] = std::move(*element);
  }
  return elements;
}

Tensor to_tensor(DType dtype, std::vector<int64_t> shape, const std::vector<Expr>& elements) {
  Tensor tensor(dtype, std::move(shape));
  for (int64_t k = 0; k < tensor.element_count(); ++k)
    store_scalar(tensor.data(), k, dtype, elements[k].constant_term());
  return tensor;
}

}  // namespace symfuse::prim
