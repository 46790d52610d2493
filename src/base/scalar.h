#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"

namespace symfuse {

/// One element of any numeric type: an integer or bool extended to 64 bits, or a float as the bits of a double.
using Scalar = int64_t;

inline Scalar float_bits(double value) { return std::bit_cast<Scalar>(value); }
inline double float_value(Scalar bits) { return std::bit_cast<double>(bits); }

/// Floats round to nearest even, and overflow to infinity, to NaN in formats without one, and to the largest value in
/// formats with neither. Floats become integers by truncation, saturating at 64 bits (NaN gives 0); integers wrap.
Scalar convert(Scalar value, DType from, DType to);

inline Scalar scalar_from_double(double value, DType type) { return convert(float_bits(value), DType::Float64, type); }
inline double scalar_to_double(Scalar value, DType type) { return float_value(convert(value, type, DType::Float64)); }

/// Between a Scalar and the bits of an element as it lies in memory.
Scalar decode_scalar(uint64_t stored, DType type);
uint64_t encode_scalar(Scalar value, DType type);

/// Element `index` of an array, which need not be aligned.
Scalar load_scalar(const void* elements, int64_t index, DType type);
void store_scalar(void* elements, int64_t index, DType type, Scalar value);

/// The extreme finite values.
Scalar highest_scalar(DType type);
Scalar lowest_scalar(DType type);

}  // namespace symfuse
