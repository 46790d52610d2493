#include "codegen/cpu/conversion.h"

#include <cmath>
#include <limits>

#include "codegen/cpu/elementwise.h"

namespace symfuse::codegen::cpu {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
constexpr int kFloatMantissaBits = 23;
constexpr int kFloatBias = 127;

llvm::Type* element_for(const LaneValue& x, DType type) { return register_type(x.builder().getContext(), type); }

/// Clears the bits of a byte that a narrower type does not use.
LaneValue stored_bits(const LaneValue& x, DType type) {
  return info(type).bits < 8 ? x & ((1 << info(type).bits) - 1) : x;
}

LaneValue widen_to_byte(const LaneValue& x, DType from) {
  const int unused = 8 - info(from).bits;
  return is_signed(from) ? (x << unused) >> unused : stored_bits(x, from);
}

bool has_instruction_for(const LaneValue& x, DType small_float) {
  return small_float == DType::Float16 && !x.targets(InstructionSet::X86Baseline);
}

/// A float of at most 16 bits as a float32.
LaneValue decode_float(const LaneValue& x, DType from) {
  llvm::IRBuilder<>& builder = x.builder();
  llvm::Type* float32 = builder.getFloatTy();
  if (has_instruction_for(x, from)) {
    // Without the fence, LLVM moves comparisons into float16, where it then takes them one lane at a time.
    const LaneValue widened = x.reinterpreted(builder.getHalfTy()).converted(float32);
    return x.with(builder.CreateArithmeticFence(widened.value(), widened.type()));
  }
  const LaneValue stored = stored_bits(x, from).zero_extended(builder.getInt32Ty());
  if (from == DType::BFloat16) return (stored << 16).reinterpreted(float32);
  if (from == DType::Float8E8M0) {
    const LaneValue power = (stored << kFloatMantissaBits).reinterpreted(float32);
    return power.unless(stored.equals(0), 0x1p-127).unless(stored.equals(255), kNotANumber);
  }

  const TypeInfo& format = info(from);
  const int sign_bit = 1 << (format.bits - 1);
  const LaneValue magnitude = stored & (sign_bit - 1);
  const LaneValue normal = (magnitude << (kFloatMantissaBits - format.mantissa_bits)) +
                           ((kFloatBias - format.exponent_bias) << kFloatMantissaBits);
  const LaneValue denormal =
      magnitude.converted(float32) * std::ldexp(1.0, 1 - format.exponent_bias - format.mantissa_bits);
  LaneValue value = normal.reinterpreted(float32).unless(magnitude < (1 << format.mantissa_bits), denormal);
  const uint64_t largest = encode_scalar(highest_scalar(from), from);
  switch (format.specials) {
    case FloatSpecials::InfinityAndNan:
      value = value.unless(magnitude > largest, kInfinite).unless(magnitude > largest + 1, kNotANumber);
      break;
    case FloatSpecials::NanAtTop: value = value.unless(magnitude > largest, kNotANumber); break;
    case FloatSpecials::NanAtMinusZero: value = value.unless(stored.equals(sign_bit), kNotANumber); break;
    case FloatSpecials::None: break;
  }
  return value.with_sign_of((stored << (32 - format.bits)).reinterpreted(float32));
}

/// Drops the low bits of a float's magnitude, rounding halves to even.
LaneValue round_off(const LaneValue& bits, int dropped) {
  return (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

/// A float32 as a float of at most 16 bits with a sign.
LaneValue encode_float(const LaneValue& x, DType to) {
  if (has_instruction_for(x, to)) return x.converted(x.builder().getHalfTy()).bits();
  const TypeInfo& format = info(to);
  const auto encoded = [&](double value) { return encode_scalar(float_bits(value), to); };
  const int dropped = kFloatMantissaBits - format.mantissa_bits;
  if (to == DType::BFloat16) {
    return round_off(x.bits(), dropped).unless(x.is_nan(), encoded(kNotANumber)).converted(element_for(x, to));
  }

  const LaneValue normal =
      round_off(x.abs().bits(), dropped) - ((kFloatBias - format.exponent_bias) << format.mantissa_bits);
  // Floats near this one are as far apart as the format's denormals.
  const LaneValue rounder = x.like(std::ldexp(1.0, 1 - format.exponent_bias + dropped));
  const LaneValue denormal = (x.abs() + rounder).bits() - rounder.bits();
  LaneValue magnitude = normal.unless(x.abs() < std::ldexp(1.0, 1 - format.exponent_bias), denormal);
  magnitude = magnitude.unless(magnitude > encode_scalar(highest_scalar(to), to), encoded(kInfinite))
                  .unless(x.is_nan(), encoded(kNotANumber));
  LaneValue stored = magnitude | ((x.bits() >> 31) & (1 << (format.bits - 1)));
  if (format.specials == FloatSpecials::NanAtMinusZero) stored = stored.unless(magnitude.equals(0), 0);
  return stored.converted(element_for(x, to));
}

/// A float64 as the float32 nearer to zero, with the last bit set if that is inexact. Rounding it to a narrower type
/// then gives what rounding once would.
LaneValue round_to_odd(const LaneValue& x) {
  llvm::Type* float32 = x.builder().getFloatTy();
  const LaneValue nearest = x.converted(float32);
  const LaneValue size = nearest.converted(x.builder().getDoubleTy()).abs();
  const LaneValue bits = nearest.bits();
  return bits.unless(size < x.abs(), bits | 1).unless(size > x.abs(), (bits - 1) | 1).reinterpreted(float32);
}

/// The low 32 bits of a float32's integer part, or the low 8 if no more are needed. NaN gives 0.
LaneValue truncate_to_32_bits(const LaneValue& x, int needed_bits) {
  // From 2^31 on floats are multiples of 2^8, and from 2^55 on of 2^32.
  LaneValue wrapped = x.unless(!(x.abs() < (needed_bits <= 8 ? 0x1p31 : 0x1p55)), 0);
  if (needed_bits > 8) {
    wrapped = multiply_add((wrapped * 0x1p-32).rounded(ScalarOp::Round), -0x1p32, wrapped);
    wrapped = wrapped.unless(wrapped >= 0x1p31, -0x1p31);
  }
  return wrapped.converted(x.builder().getInt32Ty());
}

/// The integer part modulo 2^64 of a float between -2^63 and 2^64, by halves: x86 has no such vector instruction
/// before AVX-512.
LaneValue truncate_by_halves(const LaneValue& x) {
  const LaneValue wide = x.converted(x.builder().getDoubleTy());
  const LaneValue whole = wide.abs().rounded(ScalarOp::Floor).with_sign_of(wide);
  const LaneValue rounder = wide.like(0x1.8p52);
  const LaneValue high = multiply_add(whole, 0x1p-32, rounder);
  const LaneValue low = multiply_add(high - rounder, -0x1p32, whole) + rounder;
  return (high.bits() << 32) + (low.bits() - rounder.bits());
}

LaneValue float_to_integer(const LaneValue& x, DType to) {
  llvm::Type* element = element_for(x, to);
  if (x.type()->getScalarType()->isFloatTy() && info(to).bits <= 32) {
    return truncate_to_32_bits(x, info(to).bits).unless(x >= 0x1p63, -1).converted(element);
  }
  const bool is_unsigned64 = to == DType::UInt64;
  const bool has_instruction = x.targets(InstructionSet::Avx512) || x.targets(InstructionSet::Neon) || x.count() == 1;
  const LaneValue whole =
      has_instruction && !is_unsigned64 ? x.converted(x.builder().getInt64Ty()) : truncate_by_halves(x);
  return whole.unless(x <= -0x1p63, INT64_MIN)
      .unless(x >= (is_unsigned64 ? 0x1p64 : 0x1p63), is_unsigned64 ? -1 : INT64_MAX)
      .unless(x.is_nan(), 0)
      .converted(element);
}

LaneValue cast(const LaneValue& x, DType from, DType to) {
  if (from == to) return x;
  if (const DType wider = compute_type(from); wider != from) {
    return cast(is_float(from) ? decode_float(x, from) : widen_to_byte(x, from), wider, to);
  }
  if (to == DType::Bool) return !x.equals(0);
  if (is_float(to) && compute_type(to) != to) {
    const bool is_wide = from == DType::Float64;
    if (to != DType::Float8E8M0) return encode_float(is_wide ? round_to_odd(x) : cast(x, from, DType::Float32), to);
    const DType through = is_wide ? from : DType::Float32;
    const LaneValue real = cast(x, from, through);
    return evaluate_each({ScalarOp::Cast, through, to}, real, real);
  }
  if (is_float(from) && is_integer(to)) return stored_bits(float_to_integer(x, to), to);
  llvm::Type* type = x.type()->getWithNewType(element_for(x, to));
  const auto instruction = llvm::CastInst::getCastOpcode(x.value(), is_signed(from), type, false);
  return stored_bits(x.with(x.builder().CreateCast(instruction, x.value(), type)), to);
}

}  // namespace

LaneValue emit_saturation(const LaneValue& x, DType to, bool rounds) {
  llvm::IRBuilder<>& builder = x.builder();
  const Scalar lowest = lowest_scalar(to);
  const Scalar highest = highest_scalar(to);
  LaneValue clipped = x.like(lowest).unless(x > lowest, x);
  clipped = clipped.like(highest).unless(clipped < highest, clipped);
  if (lowest != 0) clipped = clipped.unless(x.is_nan(), 0);
  llvm::Type* words = x.type()->getWithNewType(builder.getInt32Ty());
  LaneValue whole = rounds && x.targets(InstructionSet::Avx2) && x.count() > 1
                        ? x.with(builder.CreateIntrinsic(llvm::Intrinsic::lrint, {words, x.type()}, {clipped.value()}))
                        : (rounds ? clipped.rounded(ScalarOp::Round) : clipped).converted(builder.getInt32Ty());
  // This changes nothing, but lets LLVM narrow with the instructions that saturate.
  whole = whole.unless(whole < lowest, lowest);
  return whole.unless(whole > highest, highest).converted(element_for(x, to));
}

LaneValue emit_conversion(TypedOp function, const LaneValue& x) {
  const auto [op, from, to] = function;
  if (op == ScalarOp::Cast) return cast(x, from, to);
  if (to == DType::Bool) return !stored_bits(x, from).equals(0);
  return stored_bits(stored_bits(x, from).reinterpreted(element_for(x, to)), to);
}

}  // namespace symfuse::codegen::cpu
