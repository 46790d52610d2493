#pragma once

#include <limits>
#include <numbers>

#include "codegen/cpu/lanes.h"

// What the inline functions of float32 and of float64 have in common.

namespace symfuse::codegen::cpu {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
/// Adding this rounds a float64 to an integer, and leaves it in the low bits of the sum.
constexpr double kDoubleRounder = 0x1.8p52;

/// The terms ascend from the constant one.
template <typename Terms>
LaneValue polynomial(const LaneValue& x, const Terms& terms) {
  size_t degree = std::size(terms) - 1;
  while (terms[degree] == 0) --degree;
  LaneValue sum = x.like(terms[degree]);
  while (degree-- > 0) sum = multiply_add(sum, x, terms[degree]);
  return sum;
}

struct Factored {
  LaneValue mantissa;  // between sqrt(1/2) and sqrt(2)
  LaneValue exponent;
};

/// Of a positive, normal float or double.
inline Factored factor(const LaneValue& x) {
  llvm::Type* element = x.type()->getScalarType();
  const int mantissa_bits = element->getFPMantissaWidth() - 1;
  const LaneValue exponent = (x.bits() - x.like(std::numbers::sqrt2 / 2).bits()) >> mantissa_bits;
  return {(x.bits() - (exponent << mantissa_bits)).reinterpreted(element),
          exponent.converted(x.builder().getInt32Ty()).converted(element)};
}

inline LaneValue with_special_logarithms(const LaneValue& logarithm, const LaneValue& x) {
  return logarithm.unless(!(x < kInfinity), x).unless(x <= 0, x.like(kNan).unless(x.equals(0), -kInfinity));
}

}  // namespace symfuse::codegen::cpu
