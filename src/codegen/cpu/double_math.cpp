// Each function brings its argument near zero, where a Taylor series is short.
#include "codegen/cpu/double_math.h"

#include <cmath>
#include <vector>

#include "codegen/cpu/math_parts.h"

namespace symfuse::codegen::cpu {
namespace {

constexpr TypedOp kPower{ScalarOp::Pow, DType::Float64, DType::Float64};

class DoubleMath {
 public:
  explicit DoubleMath(DType precision) : is_full_(precision == DType::Float64) {}

  /// exp(x) * 2^shift, for a small shift.
  LaneValue exp(const LaneValue& input, int shift = 0) const {
    const LaneValue x = input.at_least(-1000).at_most(712);
    // 2^n is the product of two numbers, so that it reaches from the denormals to overflow.
    const double rounder = kDoubleRounder + 2 * kBias + shift;
    const LaneValue shifted = multiply_add(x, std::numbers::log2e, rounder);
    const LaneValue half = shifted.bits() >> 1;
    return (expm1_of_rest(x, shifted - rounder) + 1) * with_exponent(half) * with_exponent(shifted.bits() - half);
  }

  LaneValue expm1(const LaneValue& input) const {
    const LaneValue x = input.at_least(-40).at_most(710);
    // Half of 2^n, which itself may overflow.
    constexpr double kRounder = kDoubleRounder + kBias - 1;
    const LaneValue shifted = multiply_add(x, std::numbers::log2e, kRounder);
    const LaneValue half_power = with_exponent(shifted.bits());
    const LaneValue half = multiply_add(expm1_of_rest(x, shifted - kRounder), half_power, half_power - 0.5);
    return (half + half).unless(input.abs() < kTiny, input);
  }

  LaneValue log(const LaneValue& x) const {
    const LaneValue denormal = x < std::numeric_limits<double>::min();
    Factored factored = factor(x.unless(denormal, x * 0x1p52));
    factored.exponent = factored.exponent.unless(denormal, factored.exponent - 52);
    return with_special_logarithms(log_of(factored, 0), x);
  }

  LaneValue log1p(const LaneValue& x) const {
    const LaneValue sum = x + 1;
    const LaneValue lost = x - (sum - 1);
    return with_special_logarithms(log_of(factor(sum), lost / sum), sum).unless(x.abs() < kTiny, x);
  }

  LaneValue tanh(const LaneValue& x) const {
    const LaneValue growth = expm1(x.abs().at_most(20) * 2);
    return (growth / (growth + 2)).with_sign_of(x);
  }

  LaneValue sinh(const LaneValue& x) const {
    const LaneValue size = x.abs();
    const LaneValue half = exp(size, -1);
    const LaneValue square = size * size;
    const auto terms = series(9, 5, [](int k) { return 1 / std::tgamma(2 * k + 4); });
    const LaneValue near_zero = multiply_add(size * square, polynomial(square, terms), size);
    return (half - x.like(0.25) / half).unless(size < 1, near_zero).with_sign_of(x);
  }

  LaneValue cosh(const LaneValue& x) const {
    const LaneValue half = exp(x.abs(), -1);
    return half + x.like(0.25) / half;
  }

  LaneValue asinh(const LaneValue& x) const {
    const LaneValue size = x.abs();
    return log1p_or_doubled(size, size + size * size / (root(multiply_add(size, size, 1)) + 1)).with_sign_of(x);
  }

  LaneValue acosh(const LaneValue& x) const {
    const LaneValue excess = x - 1;
    return log1p_or_doubled(x, excess + root(excess * (x + 1))).unless(x < 1, kNan);
  }

  LaneValue atanh(const LaneValue& x) const {
    const LaneValue size = x.abs();
    return (log1p((size + size) / (-size + 1)) * 0.5).with_sign_of(x);
  }

  LaneValue atan(const LaneValue& x) const { return angle(x.abs().at_most(kHuge), x.like(1)).with_sign_of(x); }

  LaneValue asin(const LaneValue& x) const { return angle(x.abs(), other_leg(x)).with_sign_of(x); }

  LaneValue acos(const LaneValue& x) const {
    const LaneValue acute = angle(other_leg(x), x.abs());
    return acute.unless(x < 0, -acute + std::numbers::pi);
  }

  /// Sin, Cos or Tan.
  LaneValue circular(ScalarOp op, const LaneValue& x) const {
    // Up to the limit, all parts of pi / 2 but the last have exact products with the number of quarter turns.
    constexpr double kLimit = 0x1p20;
    constexpr double kQuarterTurn[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
    const LaneValue shifted = multiply_add(x.abs(), 2 * std::numbers::inv_pi, kDoubleRounder);
    LaneValue rest = x.abs();
    for (const double part : kQuarterTurn) rest = multiply_add(shifted - kDoubleRounder, -part, rest);
    const LaneValue square = rest * rest;
    const auto odd = series(8, 8, [](int k) { return (k % 2 == 0 ? -1 : 1) / std::tgamma(2 * k + 4); });
    const auto even = series(9, 9, [](int k) { return (k % 2 == 0 ? 1 : -1) / std::tgamma(2 * k + 1); });
    const LaneValue sine = multiply_add(rest * square, polynomial(square, odd), rest);
    const LaneValue cosine = polynomial(square, even);
    const auto sine_after = [&](const LaneValue& quarters) {
      return with_sign_flipped(cosine.unless((quarters & 1).equals(0), sine), quarters << 62);
    };
    const LaneValue quarters = shifted.bits();
    LaneValue result =
        op == ScalarOp::Cos ? sine_after(quarters + 1) : with_sign_flipped(sine_after(quarters), x.bits());
    if (op == ScalarOp::Tan) result = result / sine_after(quarters + 1);
    return evaluate_hard_lanes({op, DType::Float64, DType::Float64}, x, x, result, x.abs() > kLimit);
  }

  /// The series starts from the nearest whole number. Its terms follow from the recurrence of Hermite's polynomials.
  static LaneValue erf(const LaneValue& x) {
    constexpr int kLastCentre = 6;
    constexpr int kTerms = 25;
    const LaneValue size = x.abs().at_most(kLastCentre);
    const LaneValue centre = size.rounded(ScalarOp::Round);
    const LaneValue distance = size - centre;
    LaneValue start = x.like(0);
    LaneValue slope = x.like(2 * std::numbers::inv_sqrtpi);
    for (int k = 1; k <= kLastCentre; ++k) {
      start = start.unless(centre.equals(k), std::erf(k));
      slope = slope.unless(centre.equals(k), 2 * std::numbers::inv_sqrtpi * std::exp(-k * k));
    }
    std::vector terms{x.like(1), centre * distance * -2};
    for (int n = 2; n < kTerms; ++n)
      terms.push_back(multiply_add(terms[n - 1], centre, terms[n - 2] * distance) * (distance * (-2.0 / n)));
    LaneValue sum = x.like(0);
    for (int n = kTerms; n-- > 0;) sum = multiply_add(terms[n], 1.0 / (n + 1), sum);
    return multiply_add(slope * distance, sum, start).at_most(1).with_sign_of(x);
  }

  /// The exponent magnifies the logarithm's error, so that is carried in two parts. It needs a fused multiply-add.
  LaneValue power(const LaneValue& x, const LaneValue& y) const {
    const auto [mantissa, exponent] = factor(x);
    const LaneValue above = mantissa + 1;
    const LaneValue s = (mantissa - 1) / above;
    const LaneValue s_lost = (multiply_add(-s, above, mantissa - 1) - s * (mantissa - (above - 1))) / above;
    const LaneValue tail = s * s * s * polynomial(s * s, series(11, 11, [](int k) { return 2.0 / (2 * k + 3); }));
    const LaneValue octaves = exponent * kLn2High;
    const LaneValue rough = octaves + s * 2;
    const LaneValue rest = (s * 2 - (rough - octaves)) + multiply_add(exponent, kLn2Low, multiply_add(s_lost, 2, tail));
    const LaneValue logarithm = rough + rest;
    const LaneValue product = y * logarithm;
    const LaneValue lost = multiply_add(y, rest - (logarithm - rough), multiply_add(y, logarithm, -product));
    const LaneValue estimate = exp(product);
    constexpr double kLargestAccurate = 48;
    const LaneValue is_zero = x.equals(0) & (y > 0);
    const LaneValue is_usual =
        (x >= std::numeric_limits<double>::min()) & (x < kInfinity) & (product.abs() < kLargestAccurate);
    const LaneValue result = multiply_add(estimate, lost, estimate);
    // A power that is a whole number or a short fraction must come out exactly, as the C library gives it.
    const auto is_near = [&](const LaneValue& other) { return (result - other).abs() <= result * 0x1p-49; };
    const LaneValue shortened = result.converted(x.builder().getFloatTy()).converted(x.builder().getDoubleTy());
    const LaneValue may_be_exact = is_near(result.rounded(ScalarOp::Round)) | is_near(shortened);
    return evaluate_hard_lanes(kPower, x, y, result.unless(is_zero, 0), !((is_usual & !may_be_exact) | is_zero));
  }

 private:
  static constexpr int kBias = 1023;
  /// ln 2 in two parts, of which the first has an exact product with any exponent.
  static constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  /// Beside 1, the first is lost in rounding, and beside the second 1 is.
  static constexpr double kTiny = 0x1p-54, kHuge = 0x1p60;

  static LaneValue with_exponent(const LaneValue& biased) {
    return (biased << 52).reinterpreted(biased.builder().getDoubleTy());
  }
  /// Where the highest of these bits is set.
  static LaneValue with_sign_flipped(const LaneValue& x, const LaneValue& bits) {
    return (x.bits() ^ (bits & INT64_MIN)).reinterpreted(x.builder().getDoubleTy());
  }
  static LaneValue root(const LaneValue& x) { return x.intrinsic(llvm::Intrinsic::sqrt); }
  static LaneValue other_leg(const LaneValue& x) { return root((-x + 1) * (x + 1)); }

  std::vector<double> series(int for_float64, int for_float32, double (*term)(int)) const {
    std::vector<double> terms(is_full_ ? for_float64 : for_float32);
    for (size_t k = 0; k < terms.size(); ++k) terms[k] = term(static_cast<int>(k));
    return terms;
  }

  /// Of x - n ln 2.
  LaneValue expm1_of_rest(const LaneValue& x, const LaneValue& n) const {
    const LaneValue r = multiply_add(n, -kLn2Low, multiply_add(n, -kLn2High, x));
    return multiply_add(r * r, polynomial(r, series(12, 7, [](int k) { return 1 / std::tgamma(k + 3); })), r);
  }

  /// log(mantissa * 2^exponent) + correction. With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2s = f - sf.
  LaneValue log_of(const Factored& x, const LaneValue::Operand& correction) const {
    const LaneValue f = x.mantissa - 1;
    const LaneValue s = f / (f + 2);
    const LaneValue tail = s * s * polynomial(s * s, series(10, 5, [](int k) { return 2.0 / (2 * k + 3); }));
    const LaneValue small = multiply_add(s, tail - f, multiply_add(x.exponent, kLn2Low, correction));
    return multiply_add(x.exponent, kLn2High, f + small);
  }

  /// log1p(argument), which is log(2x) where x is so large that the argument may have overflowed.
  LaneValue log1p_or_doubled(const LaneValue& x, const LaneValue& argument) const {
    return log1p(argument.unless(x > kHuge, x)) + x.like(0).unless(x > kHuge, std::numbers::ln2);
  }

  /// atan(y / x), for finite legs without a sign. The series starts from the nearest of three known angles.
  LaneValue angle(const LaneValue& y, const LaneValue& x) const {
    const LaneValue is_steep = y > x;
    const LaneValue rise = y.unless(is_steep, x);
    const LaneValue run = x.unless(is_steep, y);
    const auto nearest = [&](double for_half, double for_one) {
      return y.like(0).unless(rise > run * 0.25, for_half).unless(rise > run * 0.72, for_one);
    };
    const LaneValue slope = nearest(0.5, 1);
    const LaneValue rest = multiply_add(-slope, run, rise) / multiply_add(slope, rise, run);
    const auto terms = series(13, 5, [](int k) { return (k % 2 == 0 ? -1.0 : 1.0) / (2 * k + 3); });
    const LaneValue flat = multiply_add(rest * (rest * rest), polynomial(rest * rest, terms), rest) +
                           nearest(std::atan(0.5), std::numbers::pi / 4);
    return flat.unless(is_steep, -flat + std::numbers::pi / 2);
  }

  bool is_full_;
};

}  // namespace

std::optional<LaneValue> double_function(ScalarOp op, const LaneValue& x, DType precision) {
  const DoubleMath math(precision);
  switch (op) {
    case ScalarOp::Exp: return math.exp(x);
    case ScalarOp::Expm1: return math.expm1(x);
    case ScalarOp::Log: return math.log(x);
    case ScalarOp::Log1p: return math.log1p(x);
    case ScalarOp::Tanh: return math.tanh(x);
    case ScalarOp::Sigmoid: return x.like(1) / (math.exp(-x) + 1);
    case ScalarOp::Erf: return DoubleMath::erf(x);
    case ScalarOp::Sin:
    case ScalarOp::Cos:
    case ScalarOp::Tan: return math.circular(op, x);
    case ScalarOp::Asin: return math.asin(x);
    case ScalarOp::Acos: return math.acos(x);
    case ScalarOp::Atan: return math.atan(x);
    case ScalarOp::Sinh: return math.sinh(x);
    case ScalarOp::Cosh: return math.cosh(x);
    case ScalarOp::Asinh: return math.asinh(x);
    case ScalarOp::Acosh: return math.acosh(x);
    case ScalarOp::Atanh: return math.atanh(x);
    default: return std::nullopt;
  }
}

LaneValue double_power(const LaneValue& x, const LaneValue& y) {
  return x.target().has_fma ? DoubleMath(DType::Float64).power(x, y) : evaluate_each(kPower, x, y);
}

}  // namespace symfuse::codegen::cpu
