#pragma once

#include "operators/formulas.h"

/// What resizing and sampling share.
namespace symfuse::ops {

/// The type in which coordinates and interpolated values are computed.
inline DType interpolation_type(DType dtype) {
  const bool needs_wide = dtype == DType::Float64 || (is_integer(dtype) && info(dtype).bits > 16);
  return needs_wide ? DType::Float64 : DType::Float32;
}

/// A whole-numbered coordinate as the nearest index below `size`. NaN gives a valid one too.
inline Value clamped_index(Value coordinate, const Expr& size) {
  return maximum(minimum(cast(coordinate, DType::Int64), coordinate.builder().size_scalar(size - 1)), 0.0);
}

inline Value lies_inside(Value coordinate, const Expr& size) {
  return (coordinate >= 0.0) & (coordinate <= coordinate.builder().size_scalar(size - 1, coordinate.dtype()));
}

/// Keys' cubic convolution kernel with parameter a, at a distance up to 1, and at one from 1 to 2. Both are
/// exact at whole distances.
inline Value near_cubic(Value distance, double a) {
  return (((a + 2) * distance - 1.0) * distance - 1.0) * (distance - 1.0);
}
inline Value far_cubic(Value distance, double a) { return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a; }

/// A whole-numbered coordinate and its share in an interpolated value.
struct Tap {
  Value coordinate;
  Value weight;
};

/// A coordinate as the whole number at or below it, and the rest.
struct SplitCoordinate {
  Value below;
  Value fraction;
};

inline SplitCoordinate split_coordinate(Value coordinate) {
  return {floor(coordinate), coordinate - floor(coordinate)};
}

inline std::vector<Tap> linear_taps(const SplitCoordinate& at) {
  return {{at.below, 1.0 - at.fraction}, {at.below + 1.0, at.fraction}};
}

inline std::vector<Tap> cubic_taps(const SplitCoordinate& at, double a) {
  return {{at.below - 1.0, far_cubic(at.fraction + 1.0, a)},
          {at.below, near_cubic(at.fraction, a)},
          {at.below + 1.0, near_cubic(1.0 - at.fraction, a)},
          {at.below + 2.0, far_cubic(2.0 - at.fraction, a)}};
}

/// A tap without weight is not read: a NaN or an infinity there does not reach the result.
inline Value has_weight(Value weight) { return ~equal(weight, 0.0); }

}  // namespace symfuse::ops
