#include "codegen/cpu/elementwise.h"

#include "base/error.h"
#include "codegen/cpu/conversion.h"
#include "codegen/cpu/math.h"

namespace symfuse::codegen::cpu {
namespace {

using enum ScalarOp;

/// x86 has `a > b ? a : b` as one instruction, which lacks only the case of a NaN in `a`.
LaneValue float_extreme(ScalarOp op, const LaneValue& a, const LaneValue& b) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(b.value());
  if (constant != nullptr && a.type()->isVectorTy()) constant = constant->getSplatValue();
  if (const auto* bound = llvm::dyn_cast_or_null<llvm::ConstantFP>(constant); bound != nullptr && !bound->isNaN()) {
    // Equal numbers differ only if they are zeros.
    if (!bound->isZero()) return a.unless(op == Max ? a < b : a > b, b);
    return a.unless(op == Max ? a <= b : a >= b, b);
  }
  // Without the fence LLVM joins the two choices, and no longer sees that instruction.
  llvm::Value* ordered = b.unless(op == Max ? a > b : a < b, a).value();
  return a.with(a.builder().CreateArithmeticFence(ordered, a.type())).unless(a.is_nan(), a);
}

LaneValue on_floats(TypedOp function, const LaneValue& a, const LaneValue& b) {
  switch (function.op) {
    case Abs: return a.abs();
    case Floor:
    case Ceil:
    case Round: return a.rounded(function.op);
    case Sqrt: return a.intrinsic(llvm::Intrinsic::sqrt);
    case Div: return a / b;
    case Min:
    case Max: return float_extreme(function.op, a, b);
    case Less: return a < b;
    case LessEqual: return a <= b;
    default: break;
  }
  if (const std::optional<LaneValue> result = inline_function(function.op, a, b)) return *result;
  return evaluate_each(function, a, b);
}

/// Rounds toward zero. The divisor is neither 0 nor, if signed, -1.
LaneValue quotient(const LaneValue& a, const LaneValue& b, bool has_sign) {
  llvm::IRBuilder<>& builder = a.builder();
  const unsigned bits = a.type()->getScalarSizeInBits();
  if (a.count() == 1 || bits == 64 || llvm::isa<llvm::Constant>(b.value())) {
    return has_sign ? a / b : a.with(builder.CreateUDiv(a.value(), b.value()));
  }
  // No target divides vectors of integers, but a float with bits to spare gives the exact answer.
  llvm::Type* real = a.type()->getWithNewType(bits == 32 ? builder.getDoubleTy() : builder.getFloatTy());
  const auto widened = [&](const LaneValue& x) {
    return has_sign ? builder.CreateSIToFP(x.value(), real) : builder.CreateUIToFP(x.value(), real);
  };
  llvm::Value* ratio = builder.CreateFDiv(widened(a), widened(b));
  return a.with(has_sign ? builder.CreateFPToSI(ratio, a.type()) : builder.CreateFPToUI(ratio, a.type()));
}

LaneValue divide(ScalarOp op, const LaneValue& a, LaneValue b, bool has_sign) {
  // A lane that a masked load left undefined must not reach the divider either.
  if (!llvm::isa<llvm::Constant>(b.value())) b = b.with(b.builder().CreateFreeze(b.value()));
  const LaneValue divisor = b.unless(has_sign ? b.equals(0) | b.equals(-1) : b.equals(0), 1);
  const LaneValue whole = quotient(a, divisor, has_sign);
  if (op == Div) return (has_sign ? whole.unless(b.equals(-1), -a) : whole).unless(b.equals(0), 0);
  const LaneValue remainder = a - whole * divisor;
  if (op == Rem || !has_sign) return remainder;
  return remainder.unless((!remainder.equals(0)) & ((remainder ^ b) < 0), remainder + b);
}

/// Small exponents by repeated squaring.
LaneValue integer_power(TypedOp function, const LaneValue& base, const LaneValue& exponent) {
  constexpr int kBits = 4;
  LaneValue result = base.like(1);
  LaneValue factor = base;
  for (int bit = 0; bit < kBits; ++bit, factor = factor * factor)
    result = (result * factor).unless((exponent & (1 << bit)).equals(0), result);
  return evaluate_hard_lanes(function, base, exponent, result, !(exponent >> kBits).equals(0));
}

LaneValue on_integers(TypedOp function, const LaneValue& a, const LaneValue& b) {
  llvm::IRBuilder<>& builder = a.builder();
  const bool has_sign = is_signed(function.operand);
  const auto below = [&](const LaneValue& x, const LaneValue& y) {
    return x.with(builder.CreateICmpULT(x.value(), y.value()));
  };
  const auto less = [&](const LaneValue& x, const LaneValue& y) { return has_sign ? x < y : below(x, y); };
  const int bits = info(function.operand).bits;
  const auto too_far = [&] { return !below(b, b.like(bits)); };
  switch (function.op) {
    case Abs: return has_sign ? a.unless(a < 0, -a) : a;
    case Not: return !a;
    case Div:
    case Rem:
    case Mod: return divide(function.op, a, b, has_sign);
    case Pow: return integer_power(function, a, b);
    case Min: return b.unless(less(a, b), a);
    case Max: return b.unless(less(b, a), a);
    case And: return a & b;
    case Or: return a | b;
    case Xor: return a ^ b;
    case ShiftLeft: return (a << b).unless(too_far(), 0);
    case ShiftRight:
      if (has_sign) return a >> b.unless(too_far(), bits - 1);
      return a.with(builder.CreateLShr(a.value(), b.value())).unless(too_far(), 0);
    case Less: return less(a, b);
    case LessEqual: return !less(b, a);
    default: return evaluate_each(function, a, b);
  }
}

LaneValue emit(TypedOp function, const LaneValue& a, const LaneValue& b) {
  if (is_conversion(function.op)) return emit_conversion(function, a);
  ensure(compute_type(function.operand) == function.operand && accepts(function.op, function.operand),
         "arithmetic is on a type that registers compute in");
  switch (function.op) {
    case Neg: return -a;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Equal: return a.equals(b);
    default: return is_float(function.operand) ? on_floats(function, a, b) : on_integers(function, a, b);
  }
}

}  // namespace

llvm::Type* register_type(llvm::LLVMContext& context, DType dtype) {
  ensure(is_numeric(dtype), "kernels hold only numbers");
  if (dtype == DType::Float32) return llvm::Type::getFloatTy(context);
  if (dtype == DType::Float64) return llvm::Type::getDoubleTy(context);
  return llvm::Type::getIntNTy(context, dtype == DType::Bool ? 1 : 8 * element_size(dtype));
}

llvm::Constant* scalar_constant(llvm::LLVMContext& context, Scalar value, DType dtype) {
  llvm::Type* type = register_type(context, dtype);
  if (type->isFloatingPointTy()) return llvm::ConstantFP::get(type, float_value(value));
  return llvm::ConstantInt::get(type, encode_scalar(value, dtype));
}

llvm::Value* emit_elementwise(llvm::IRBuilder<>& builder, const Target& target, TypedOp function,
                              llvm::ArrayRef<llvm::Value*> operands) {
  // The inline functions depend on the order of their roundings, whatever flags the caller has set.
  const llvm::IRBuilderBase::FastMathFlagGuard guard(builder);
  builder.clearFastMathFlags();
  if (function.op == Select) return builder.CreateSelect(operands[0], operands[1], operands[2]);
  const LaneValue first(builder, target, operands[0]);
  return emit(function, first, first.with(operands[info(function.op).arity - 1])).value();
}

llvm::Value* emit_fma(llvm::IRBuilder<>& builder, const Target& target, llvm::Value* a, llvm::Value* b,
                      llvm::Value* c) {
  const LaneValue first(builder, target, a);
  return multiply_add(first, first.with(b), first.with(c)).value();
}

}  // namespace symfuse::codegen::cpu
