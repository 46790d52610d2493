#pragma once

#include <limits>

#include "operators/arguments.h"

/// Formulas that operators of several families share.
namespace symfuse::ops {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Value clip(Value x, double low, double high) { return minimum(maximum(x, low), high); }
inline Value is_nan(Value x) { return ~equal(x, x); }
inline Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }
/// x + addend, where the addend may be omitted or of another floating-point type.
inline Value plus_optional(Value x, Value addend) { return addend ? x + convert(addend, x.dtype()) : x; }
inline Value filled(prim::Builder& builder, const Shape& shape, double number, DType dtype) {
  return broadcast_to(builder.scalar(number, dtype), shape);
}

/// A function of real numbers. An integer goes through float64 and is truncated.
template <typename Function>
Value over_reals(Value x, Function function) {
  return is_float(x.dtype()) ? function(x) : convert(function(convert(x, DType::Float64)), x.dtype());
}

Value gelu(Value x);
Value tanh_gelu(Value x);
inline Value swish(Value x, double alpha) { return x * sigmoid(scaled(x, alpha)); }
/// log(sum(terms)) with the axes kept. Terms of 1 are counted apart, so that the small ones beside them are not lost.
Value log_of_sum(Value terms, const std::vector<int>& axes);

/// The value with axes of size 1 after its own, up to the rank.
Value with_trailing_ones(Value x, int rank);
/// Each element's position along one axis of the shape, with size 1 in the other axes.
Value positions(prim::Builder& builder, const Shape& shape, int axis);
/// One axis as two, whose sizes must multiply to its own; and two neighbours as one.
Value split_axis(Value x, int axis, const Expr& outer, const Expr& inner);
Value merge_axes(Value x, int first);
/// As ONNX's GatherElements.
Value take_along(Value data, Value indices, int axis);
/// The indices as int64, where a negative one has become `bound`, so that a gather refuses it.
Value refusing_negatives(Value indices, const Expr& bound);
/// The numbers as int64. One outside [0, bound) fails the run.
inline Value within(Value numbers, const Expr& bound) {
  return take(arange(numbers.builder(), bound), refusing_negatives(numbers, bound), 0);
}
/// Concatenates. A part that adds nothing to the axis need not agree with the others, and is then left out.
Value concat_present(const Values& parts, int64_t axis);
/// Consecutive parts of an axis, whose sizes must add up to its own.
Values split_into(Value x, int axis, const Shape& sizes);
/// One axis cut or filled up to a size.
Value pad_end(Value x, int axis, const Expr& size, double fill);

struct Standardized {
  Value value;
  Value mean;  // omitted unless centred
  Value inverse_deviation;
};

/// Scales to a mean square of 1 over the axes. If `centred`, the mean is subtracted first.
Standardized standardize(Value x, const std::vector<int>& axes, double epsilon, bool centred = true);

}  // namespace symfuse::ops
