#include "codegen/cpu/math.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <limits>
#include <numbers>

#include "codegen/cpu/coefficients.h"
#include "codegen/cpu/double_math.h"
#include "codegen/cpu/math_parts.h"

namespace symfuse::codegen::cpu {
namespace {

using namespace coefficients;
using std::numbers::ln2;
using std::numbers::log2e;

/// Adding this rounds to an integer, and leaves it in the low bits of the sum.
constexpr double kFloatRounder = 0x1.8p23;
/// ln 2 to so few bits that its product with an exponent is exact.
constexpr double kShortLn2 = 355.0 / 512;

bool is_double(const LaneValue& x) { return x.type()->getScalarType()->isDoubleTy(); }
DType type_of(const LaneValue& x) { return is_double(x) ? DType::Float64 : DType::Float32; }
LaneValue as_float(const LaneValue& bits) { return bits.reinterpreted(bits.builder().getFloatTy()); }
LaneValue to_float(const LaneValue& x) { return x.converted(x.builder().getFloatTy()); }
LaneValue to_double(const LaneValue& x) { return x.converted(x.builder().getDoubleTy()); }

/// Applies an AVX-512 instruction to each 16 lanes. Scalars and short vectors are padded, so a result does not depend
/// on how a loop was vectorized.
template <typename Instruction>
LaneValue in_registers(llvm::ArrayRef<LaneValue> operands, Instruction instruction) {
  constexpr unsigned kWidth = 16;
  const LaneValue& first = operands.front();
  llvm::IRBuilder<>& builder = first.builder();
  const unsigned count = first.count();
  const bool is_vector = first.type()->isVectorTy();
  llvm::SmallVector<llvm::Value*> results;
  for (unsigned start = 0; start < count; start += kWidth) {
    llvm::SmallVector<int, kWidth> lanes;
    for (unsigned lane = start; lane < start + kWidth; ++lane) lanes.push_back(static_cast<int>(lane % count));
    llvm::SmallVector<llvm::Value*> parts;
    for (const LaneValue& operand : operands) {
      parts.push_back(is_vector ? builder.CreateShuffleVector(operand.value(), lanes)
                                : builder.CreateVectorSplat(kWidth, operand.value()));
    }
    results.push_back(instruction(builder, parts));
  }
  llvm::Value* all = results.size() > 1 ? llvm::concatenateVectors(builder, results) : results.front();
  return first.with(is_vector ? builder.CreateShuffleVector(all, llvm::createSequentialMask(0, count, 0))
                              : builder.CreateExtractElement(all, uint64_t{0}));
}

/// table[index % 32], on AVX-512.
LaneValue look_up(const float (&table)[32], const LaneValue& index) {
  return in_registers({index}, [&](llvm::IRBuilder<>& builder, llvm::ArrayRef<llvm::Value*> parts) {
    const auto half = [&](size_t start) {
      return llvm::ConstantDataVector::get(builder.getContext(), llvm::ArrayRef(table).slice(start, 16));
    };
    return builder.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpermi2var_ps_512, {}, {half(0), parts[0], half(16)});
  });
}

/// x * 2^floor(exponent) where `keep` holds and 0 elsewhere, on AVX-512.
LaneValue scale(const LaneValue& x, const LaneValue& exponent, const LaneValue& keep) {
  return in_registers({x, exponent, keep}, [](llvm::IRBuilder<>& builder, llvm::ArrayRef<llvm::Value*> parts) {
    constexpr int kCurrentRounding = 4;
    return builder.CreateIntrinsic(
        llvm::Intrinsic::x86_avx512_mask_scalef_ps_512, {},
        {parts[0], parts[1], llvm::Constant::getNullValue(parts[0]->getType()),
         builder.CreateBitCast(parts[2], builder.getInt16Ty()), builder.getInt32(kCurrentRounding)});
  });
}

/// x - n ln 2, in two steps of which the first is exact.
LaneValue minus_multiple_of_ln2(const LaneValue& x, const LaneValue& n) {
  const double high = x.target().has_fma ? static_cast<float>(ln2) : kShortLn2;
  return multiply_add(n, high - ln2, multiply_add(n, -high, x));
}

/// exp(x) = 2^n exp(r), with n a multiple of 1/32. Large x needs no clamp: the polynomial is positive everywhere, and
/// vscalefps gives infinity for an infinite exponent even if the other operand is NaN.
LaneValue exp_by_table(const LaneValue& x) {
  const LaneValue shifted = multiply_add(x, log2e, kFloatRounder / 32);
  const LaneValue n = shifted - kFloatRounder / 32;
  const LaneValue r = minus_multiple_of_ln2(x, n);
  const LaneValue power = look_up(kPowersOfTwo, shifted.bits());
  return scale(multiply_add(power * r, polynomial(r, kExpNearZero), power), n, !(x < -104));
}

LaneValue exp(const LaneValue& input) {
  if (input.targets(InstructionSet::Avx512)) return exp_by_table(input);
  // The lower bound is far below the denormals, on which some processors stall.
  const LaneValue x = input.at_least(-150).at_most(89);
  // 2^n is the product of two floats, so that it reaches from the denormals to overflow. Each needs a bias of 127.
  constexpr double kRounder = kFloatRounder + 2 * 127;
  const LaneValue shifted = multiply_add(x, log2e, kRounder);
  const LaneValue mantissa = polynomial(minus_multiple_of_ln2(x, shifted - kRounder), kExp);
  const LaneValue half = shifted.bits() >> 1;
  return mantissa * as_float(half << 23) * as_float((shifted.bits() - half) << 23);
}

/// Below this, expm1 and log1p round to their argument.
constexpr double kNegligible = 0x1p-25;

LaneValue expm1(const LaneValue& input) {
  const LaneValue x = input.at_least(-20).at_most(89);
  // Half of 2^n, which itself may overflow.
  constexpr double kRounder = kFloatRounder + 126;
  const LaneValue shifted = multiply_add(x, log2e, kRounder);
  const LaneValue half_power = as_float(shifted.bits() << 23);
  const LaneValue r = minus_multiple_of_ln2(x, shifted - kRounder);
  const LaneValue half = multiply_add(multiply_add(r * r, polynomial(r, kExpm1), r), half_power, half_power - 0.5);
  return (half + half).unless(input.abs() < kNegligible, input);
}

LaneValue sigmoid(const LaneValue& x) { return x.like(1) / (exp(-x) + 1); }

/// log(mantissa * 2^exponent) + correction.
LaneValue log_of(const Factored& x, const LaneValue::Operand& correction) {
  const LaneValue f = x.mantissa - 1;
  const LaneValue small =
      multiply_add(f * f, polynomial(f, kLog), multiply_add(x.exponent, ln2 - kShortLn2, correction));
  return multiply_add(x.exponent, kShortLn2, f + small);
}

LaneValue log(const LaneValue& x) {
  const LaneValue denormal = x < std::numeric_limits<float>::min();
  Factored factored = factor(x.unless(denormal, x * 0x1p23));
  factored.exponent = factored.exponent.unless(denormal, factored.exponent - 23);
  return with_special_logarithms(log_of(factored, 0), x);
}

LaneValue log1p(const LaneValue& x) {
  const LaneValue sum = x + 1;
  const LaneValue lost = x - (sum - 1);
  return with_special_logarithms(log_of(factor(sum), lost / sum), sum).unless(x.abs() < kNegligible, x);
}

/// Tanh and erf: odd functions that reach exactly 1 and never exceed it.
LaneValue saturating(const LaneValue& x, const Piecewise& pieces, const Rational& rational) {
  if (x.targets(InstructionSet::Avx512)) {
    const LaneValue magnitude = x.abs().at_most(pieces.limit);
    const LaneValue index = (magnitude + pieces.offset).bits() >> pieces.shift;
    const LaneValue distance = magnitude - look_up(pieces.centres, index);
    LaneValue sum = look_up(pieces.terms[4], index);
    for (int power = 3; power >= 0; --power) sum = multiply_add(sum, distance, look_up(pieces.terms[power], index));
    return sum.with_sign_of(x);
  }
  const LaneValue clamped = x.at_least(-rational.limit).at_most(rational.limit);
  const LaneValue square = clamped * clamped;
  const LaneValue numerator = clamped * polynomial(square, rational.numerator);
  return (numerator / polynomial(square, rational.denominator)).at_least(-1).at_most(1);
}

/// A float64 result, and the bit that negates it as a float32.
struct Signed {
  LaneValue value;
  LaneValue sign;
};

/// Both are plus or minus sin(|x| - n pi), where n is an integer for the sine and half less for the cosine. The
/// difference cancels many digits, so it is taken in double precision.
Signed sine_or_cosine(ScalarOp op, const LaneValue& x) {
  // The first has so few bits that its product with n is exact up to the limit.
  constexpr double kPiHigh = 0x1.921fb54p1;
  constexpr double kPiLow = 0x1.10b4611a62633p-29;
  const double phase = op == ScalarOp::Cos ? 0.5 : 0;
  const LaneValue magnitude = to_double(x.abs());
  const LaneValue shifted = multiply_add(magnitude, std::numbers::inv_pi, phase) + kDoubleRounder;
  const LaneValue n = shifted - kDoubleRounder - phase;
  const LaneValue r = multiply_add(n, -kPiLow, multiply_add(n, -kPiHigh, magnitude));
  const LaneValue sign = shifted.bits().converted(x.builder().getInt32Ty()) << 31;
  return {r * polynomial(r * r, kSin), op == ScalarOp::Sin ? sign ^ (x.bits() & INT32_MIN) : sign};
}

LaneValue circular(ScalarOp op, const LaneValue& x) {
  constexpr double kLimit = 0x1p22;
  Signed result = sine_or_cosine(op == ScalarOp::Tan ? ScalarOp::Sin : op, x);
  if (op == ScalarOp::Tan) {
    const Signed cosine = sine_or_cosine(ScalarOp::Cos, x);
    result = {result.value / cosine.value, result.sign ^ cosine.sign};
  }
  return evaluate_hard_lanes({op, DType::Float32, DType::Float32}, x, x,
                             as_float(to_float(result.value).bits() ^ result.sign), x.abs() > kLimit);
}

/// |x|^y by Taylor series in double precision, since the exponent magnifies the logarithm's error.
LaneValue power_of_magnitude(const LaneValue& x, const LaneValue& y) {
  constexpr double kTwiceAtanh[] = {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13};
  constexpr double kExpSeries[] = {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320};
  const LaneValue magnitude = to_double(x.abs());
  const auto [mantissa, exponent] = factor(magnitude);
  const LaneValue s = (mantissa - 1) / (mantissa + 1);
  const LaneValue logarithm = multiply_add(exponent, ln2, s * polynomial(s * s, kTwiceAtanh));
  const LaneValue product = (with_special_logarithms(logarithm, magnitude) * to_double(y)).at_least(-150).at_most(150);
  constexpr double kRounder = kDoubleRounder + 1023;
  const LaneValue shifted = multiply_add(product, log2e, kRounder);
  const LaneValue power = (shifted.bits() << 52).reinterpreted(x.builder().getDoubleTy());
  return to_float(polynomial(multiply_add(shifted - kRounder, -ln2, product), kExpSeries) * power);
}

LaneValue any_power(const LaneValue& x, const LaneValue& y) {
  const LaneValue is_whole = y.rounded(ScalarOp::Round).equals(y);
  const LaneValue is_odd = is_whole & !((y * 0.5).rounded(ScalarOp::Round) * 2).equals(y);
  const LaneValue magnitude =
      (is_double(x) ? double_power(x.abs(), y) : power_of_magnitude(x, y)).unless(x.abs().equals(1), 1);
  return magnitude.unless(is_odd, magnitude.with_sign_of(x))
      .unless((x < 0) & (x > -kInfinity) & !is_whole, kNan)
      .unless(y.equals(0), 1);
}

LaneValue cube_or_power(const LaneValue& x, const LaneValue& y) {
  const LaneValue wide = to_double(x);
  const LaneValue cube = (wide * wide * wide).converted(x.type()->getScalarType());
  return with_hard_lanes("power", x, y, cube, !y.equals(3), any_power);
}

/// Exact, since a fused multiply-add does not round a remainder. The quotient may have been rounded up by one.
LaneValue float_remainder(ScalarOp op, const LaneValue& x, const LaneValue& y) {
  const LaneValue quotient = (x.abs() / y.abs()).rounded(ScalarOp::Floor);
  const LaneValue rest = multiply_add(-quotient, y.abs(), x.abs());
  LaneValue result = rest.unless(rest < 0, rest + y.abs()).abs().with_sign_of(x);
  if (op == ScalarOp::Mod)
    result = result.unless((x < 0) ^ (y < 0), result + y).unless(result.equals(0), x.like(0).with_sign_of(y));
  const LaneValue is_exact = (quotient < (is_double(x) ? 0x1p52 : 0x1p23)) & (y.abs() < kInfinity);
  return evaluate_hard_lanes({op, type_of(x), type_of(x)}, x, y, result, !is_exact);
}

}  // namespace

std::optional<LaneValue> inline_function(ScalarOp op, const LaneValue& a, const LaneValue& b) {
  if (op == ScalarOp::Pow) return with_hard_lanes("cube_or_power", a, b, a * a, !b.equals(2), cube_or_power);
  if ((op == ScalarOp::Rem || op == ScalarOp::Mod) && a.target().has_fma) return float_remainder(op, a, b);
  if (is_double(a)) return double_function(op, a, DType::Float64);
  switch (op) {
    case ScalarOp::Exp: return exp(a);
    case ScalarOp::Expm1: return expm1(a);
    case ScalarOp::Log: return log(a);
    case ScalarOp::Log1p: return log1p(a);
    case ScalarOp::Tanh: return saturating(a, kTanhPieces, kTanhRational);
    case ScalarOp::Erf: return saturating(a, kErfPieces, kErfRational);
    case ScalarOp::Sigmoid: return sigmoid(a);
    case ScalarOp::Sin:
    case ScalarOp::Cos:
    case ScalarOp::Tan: return circular(op, a);
    default: break;
  }
  const std::optional<LaneValue> wide = double_function(op, to_double(a), DType::Float32);
  return wide ? std::optional(to_float(*wide)) : std::nullopt;
}

}  // namespace symfuse::codegen::cpu
