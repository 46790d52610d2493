#include "operators/arguments.h"

#include <utility>

namespace symfuse::ops {
namespace {

std::vector<int64_t> specialized(sym::ShapeEnv& env, const std::vector<Expr>& values) {
  return mapped(values, [&](const Expr& value) { return env.specialize(value); });
}

}  // namespace

Value with_rank(Value value, int lowest, int highest, std::string_view what) {
  const int rank = value.rank();
  if (rank >= lowest && rank <= highest) return value;
  check(lowest != highest, "expected {} to have rank {}, but got rank {}", what, lowest, rank);
  fail(ErrorCode::InvalidGraph, "expected {} to have rank {} or {}, but got rank {}", what,
       rank < lowest ? lowest : highest, rank < lowest ? "more" : "less", rank);
}

Value with_shape(Value value, const Shape& shape, std::string_view what) {
  with_rank(value, count_of(shape), what);
  for (int k = 0; k < count_of(shape); ++k) {
    value.builder().env().require(sym::equal(value.size(k), shape[k]),
                                  format("axis {} of {} must fit the other inputs", k, what));
  }
  return value;
}

Value as_scalar(Value value, std::string_view what) {
  const Expr count = value.element_count();
  value.builder().env().require(sym::equal(count, 1), format("{} must have one element", what));
  return reshape(value, {});
}

std::vector<Expr> integers(const Context& c, int input) {
  const DType dtype = c.input(input).dtype();
  check(is_integer(dtype) || dtype == DType::Bool, "expected input {} to hold integers, but got {}", input,
        to_string(dtype));
  return c.elements(input);
}

Expr integer(const Context& c, int input) {
  const auto values = integers(c, input);
  check(values.size() == 1, "expected input {} to have one element, but got {}", input, values.size());
  return values.front();
}

std::vector<int64_t> fixed_integers(const Context& c, int input) { return specialized(c.env(), integers(c, input)); }

int64_t fixed_integer(const Context& c, int input) { return c.env().specialize(integer(c, input)); }

std::vector<double> fixed_floats(const Context& c, int input) {
  const DType dtype = c.input(input).dtype();
  return mapped(specialized(c.env(), c.elements(input)), [&](Scalar value) { return scalar_to_double(value, dtype); });
}

std::optional<std::vector<Expr>> integers(const Context& c, std::string_view attribute, int input) {
  if (c.attributes().has(attribute)) return mapped(c.ints_or(attribute), [](int64_t value) { return Expr(value); });
  if (input >= 0 && c.has_input(input)) return integers(c, input);
  return std::nullopt;
}

int normalize_axis(int64_t axis, int rank) {
  check(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::optional<std::vector<int>> axes_of(const Context& c, int rank, int input) {
  const auto given = integers(c, "axes", input);
  if (!given) return std::nullopt;
  std::vector<int> axes;
  for (const int64_t axis : specialized(c.env(), *given)) add_unique(axes, normalize_axis(axis, rank));
  return axes;
}

DType type_attribute(const Context& c, std::string_view name, DType fallback) {
  if (!c.attributes().has(name) && fallback != DType::Undefined) return fallback;
  const int64_t number = c.attributes().get<int64_t>(name);
  const DType dtype = dtype_from_onnx(number).value_or(DType::Undefined);
  check(dtype != DType::Undefined, "the attribute '{}' is {}, which is no element type", name, number);
  return dtype;
}

std::string_view choice(const Context& c, std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string given = c.string_or(name, std::string(*choices.begin()));
  const int found = index_of(choices, given);
  check(found >= 0, "expected the attribute '{}' to be one of {}, but got '{}'", name, join(choices), given);
  return choices.begin()[found];
}

Shape sub_shape(const Shape& shape, int first, int last) {
  ensure(0 <= first && first <= last && last <= count_of(shape), "a range of axes lies inside the shape");
  return {shape.begin() + first, shape.begin() + last};
}

Expr divide_evenly(sym::ShapeEnv& env, const Expr& total, const Expr& divisor, std::string what) {
  if (const auto quotient = divisor == 0 ? std::nullopt : sym::exact_div(total, divisor)) return *quotient;
  env.require(sym::less(0, divisor), what);
  const Expr quotient = sym::floor_div(total, env.simplify(divisor));
  env.require(sym::equal(total, quotient * divisor), std::move(what));
  return env.simplify(quotient);
}

}  // namespace symfuse::ops
