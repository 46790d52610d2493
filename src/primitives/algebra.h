#pragma once

#include <vector>

#include "primitives/builder.h"

/// Shorthand over the builder, so that an operator reads like its formula.
namespace symfuse::prim {

/// A scalar of the type of `other`.
inline Value like(Value other, double number) { return other.builder().scalar(number, other.dtype()); }

inline Value map(ScalarOp op, Value a) { return a.builder().map(op, {a}); }
inline Value map(ScalarOp op, Value a, Value b) { return a.builder().map(op, {a, b}); }
inline Value map(ScalarOp op, Value a, double b) { return map(op, a, like(a, b)); }
inline Value map(ScalarOp op, double a, Value b) { return map(op, like(b, a), b); }

/// Two values, or a value and a number.
template <typename A, typename B>
concept Operands = requires(A a, B b) { map(ScalarOp::Add, a, b); };

// clang-format off
template <typename A, typename B> requires Operands<A, B> Value operator+(A a, B b) { return map(ScalarOp::Add, a, b); }
template <typename A, typename B> requires Operands<A, B> Value operator-(A a, B b) { return map(ScalarOp::Sub, a, b); }
template <typename A, typename B> requires Operands<A, B> Value operator*(A a, B b) { return map(ScalarOp::Mul, a, b); }
template <typename A, typename B> requires Operands<A, B> Value operator/(A a, B b) { return map(ScalarOp::Div, a, b); }
template <typename A, typename B> requires Operands<A, B> Value operator<(A a, B b) { return map(ScalarOp::Less, a, b); }
template <typename A, typename B> requires Operands<A, B> Value operator<=(A a, B b) { return map(ScalarOp::LessEqual, a, b); }
template <typename A, typename B> requires Operands<A, B> Value operator>(A a, B b) { return b < a; }
template <typename A, typename B> requires Operands<A, B> Value operator>=(A a, B b) { return b <= a; }
template <typename A, typename B> requires Operands<A, B> Value equal(A a, B b) { return map(ScalarOp::Equal, a, b); }
template <typename A, typename B> requires Operands<A, B> Value minimum(A a, B b) { return map(ScalarOp::Min, a, b); }
template <typename A, typename B> requires Operands<A, B> Value maximum(A a, B b) { return map(ScalarOp::Max, a, b); }
// clang-format on

inline Value operator-(Value a) { return map(ScalarOp::Neg, a); }
inline Value operator~(Value a) { return map(ScalarOp::Not, a); }
inline Value operator&(Value a, Value b) { return map(ScalarOp::And, a, b); }
inline Value operator|(Value a, Value b) { return map(ScalarOp::Or, a, b); }
inline Value abs(Value a) { return map(ScalarOp::Abs, a); }
inline Value sqrt(Value a) { return map(ScalarOp::Sqrt, a); }
inline Value exp(Value a) { return map(ScalarOp::Exp, a); }
inline Value log(Value a) { return map(ScalarOp::Log, a); }
inline Value tanh(Value a) { return map(ScalarOp::Tanh, a); }
inline Value sigmoid(Value a) { return map(ScalarOp::Sigmoid, a); }
inline Value floor(Value a) { return map(ScalarOp::Floor, a); }
inline Value cast(Value a, DType to) { return a.builder().cast(a, to); }
inline Value convert(Value a, DType to) { return a.builder().convert(a, to); }

inline Value select(Value condition, Value a, Value b) { return a.builder().map(ScalarOp::Select, {condition, a, b}); }
inline Value select(Value condition, Value a, double b) { return select(condition, a, like(a, b)); }
inline Value select(Value condition, double a, Value b) { return select(condition, like(b, a), b); }

inline Value reshape(Value a, const Shape& shape) { return a.builder().reshape(a, shape); }
inline Value broadcast_to(Value a, const Shape& shape) { return a.builder().broadcast_to(a, shape); }
/// Axis k of the result is axis order[k] of the value.
Value transpose(Value a, const std::vector<int>& order);
Value swap_axes(Value a, int first, int second);
/// `count` elements from `start` on, which must all exist.
Value slice(Value a, int axis, const Expr& start, const Expr& count, const Expr& step = 1);
/// A negative axis counts from the end of the result.
Value unsqueeze(Value a, int axis);
/// 0, 1, ..., count - 1 as int64.
Value arange(Builder& builder, const Expr& count);
/// As ONNX's Gather.
Value take(Value data, Value indices, int axis);

inline Value sum(Value a, const std::vector<int>& axes, bool keep_axes = true) {
  return a.builder().reduce(ScalarOp::Add, a, axes, keep_axes);
}
inline Value reduce_max(Value a, const std::vector<int>& axes, bool keep_axes = true) {
  return a.builder().reduce(ScalarOp::Max, a, axes, keep_axes);
}
/// Of no elements it is 0.
Value mean(Value a, const std::vector<int>& axes, bool keep_axes = true);
Value softmax(Value a, const std::vector<int>& axes);
/// As NumPy's.
Value matmul(Value a, Value b, Contraction kind = {});

}  // namespace symfuse::prim
