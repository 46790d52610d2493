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

/// Keys' cubic convolution kernel with parameter a, at a distance up to 1, and at one from 1 to 2.
inline Value near_cubic(Value distance, double a) { return ((a + 2) * distance - (a + 3)) * distance * distance + 1.0; }
inline Value far_cubic(Value distance, double a) { return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a; }

/// A whole-numbered coordinate and its share in an interpolated value.
struct Tap {
  Value coordinate;
  Value weight;
};

inline std::vector<Tap> linear_taps(Value coordinate) {
  const Value below = floor(coordinate);
  const Value fraction = coordinate - below;
  return {{below, 1.0 - fraction}, {below + 1.0, fraction}};
}

inline std::vector<Tap> cubic_taps(Value coordinate, double a) {
  const Value below = floor(coordinate);
  const Value fraction = coordinate - below;
  return {{below - 1.0, far_cubic(fraction + 1.0, a)},
          {below, near_cubic(fraction, a)},
          {below + 1.0, near_cubic(1.0 - fraction, a)},
          {below + 2.0, far_cubic(2.0 - fraction, a)}};
}

}  // namespace symfuse::ops
