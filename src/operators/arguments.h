#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/algorithm.h"
#include "operators/context.h"

/// Reading and checking what a node is given. Whatever reads an input's elements needs it among the `value_inputs`.
namespace symfuse::ops {

/// Refuses a malformed node.
template <typename... Arguments>
void check(bool holds, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) fail(ErrorCode::InvalidGraph, pattern, arguments...);
}

/// Returns the value, if its rank is in the range. `what` names it in the error.
Value with_rank(Value value, int lowest, int highest, std::string_view what);
inline Value with_rank(Value value, int rank, std::string_view what) { return with_rank(value, rank, rank, what); }
/// Returns the value, and asserts that it has this shape.
Value with_shape(Value value, const Shape& shape, std::string_view what);
/// The only element of the value, at rank 0.
Value as_scalar(Value value, std::string_view what);

/// The elements of an integer input, which may be symbolic.
std::vector<Expr> integers(const Context& c, int input);
Expr integer(const Context& c, int input);
/// Likewise as numbers. Each new value of one that is not constant costs a compilation.
std::vector<int64_t> fixed_integers(const Context& c, int input);
int64_t fixed_integer(const Context& c, int input);
std::vector<double> fixed_floats(const Context& c, int input);

/// A list that older opsets give as an attribute and newer ones as an input; nothing if the node has neither.
std::optional<std::vector<Expr>> integers(const Context& c, std::string_view attribute, int input);

/// Counts a negative axis from the end, and refuses one out of range.
int normalize_axis(int64_t axis, int rank);
/// The distinct axes in the attribute "axes" or else in the input, in the order given; nothing if the node has neither.
std::optional<std::vector<int>> axes_of(const Context& c, int rank, int input = -1);

/// An attribute that holds an ONNX type number. Without a fallback it is required.
DType type_attribute(const Context& c, std::string_view name, DType fallback = DType::Undefined);
/// Likewise, where 0 means the same as its absence.
inline DType type_or(const Context& c, std::string_view name, DType fallback) {
  return c.int_or(name, 0) == 0 ? fallback : type_attribute(c, name);
}
/// A string attribute that must be one of `choices`, the first of which is its default.
std::string_view choice(const Context& c, std::string_view name, std::initializer_list<std::string_view> choices);

/// Sizes first to last - 1 of a shape, and their product.
Shape sub_shape(const Shape& shape, int first, int last);
inline Expr count_between(const Shape& shape, int first, int last) {
  return sym::product(sub_shape(shape, first, last));
}
/// total / divisor, with an assertion that nothing remains.
Expr divide_evenly(sym::ShapeEnv& env, const Expr& total, const Expr& divisor, std::string what);

}  // namespace symfuse::ops
