#include "codegen/cpu/lanes.h"

#include <llvm/IR/Module.h>

#include <cmath>

#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/support.h"

namespace symfuse::codegen::cpu {

using enum llvm::Instruction::BinaryOps;
using enum llvm::CmpInst::Predicate;

unsigned Lanes::count() const {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type());
  return vector != nullptr ? vector->getNumElements() : 1;
}

Lanes Lanes::like(const Operand& operand) const {
  if (operand.value_ != nullptr) return with(operand.value_);
  return with(is_float() ? llvm::ConstantFP::get(type(), operand.real_)
                         : llvm::ConstantInt::getSigned(type(), operand.integer_));
}

Lanes Lanes::bits() const { return reinterpreted(builder_->getIntNTy(type()->getScalarSizeInBits())); }

Lanes Lanes::reinterpreted(llvm::Type* element) const {
  return with(builder_->CreateBitCast(value_, type()->getWithNewType(element)));
}

Lanes Lanes::converted(llvm::Type* element) const {
  llvm::Type* to = type()->getWithNewType(element);
  return with(builder_->CreateCast(llvm::CastInst::getCastOpcode(value_, true, to, true), value_, to));
}

Lanes Lanes::zero_extended(llvm::Type* element) const {
  return with(builder_->CreateZExtOrTrunc(value_, type()->getWithNewType(element)));
}

Lanes Lanes::intrinsic(llvm::Intrinsic::ID id) const { return with(builder_->CreateUnaryIntrinsic(id, value_)); }

Lanes Lanes::binary(llvm::Instruction::BinaryOps on_floats, llvm::Instruction::BinaryOps on_integers,
                    const Operand& other) const {
  return with(builder_->CreateBinOp(is_float() ? on_floats : on_integers, value_, like(other).value_));
}

Lanes Lanes::compare(llvm::CmpInst::Predicate on_floats, llvm::CmpInst::Predicate on_integers,
                     const Operand& other) const {
  return with(builder_->CreateCmp(is_float() ? on_floats : on_integers, value_, like(other).value_));
}

Lanes Lanes::operator-() const { return with(is_float() ? builder_->CreateFNeg(value_) : builder_->CreateNeg(value_)); }
Lanes Lanes::operator+(const Operand& other) const { return binary(FAdd, Add, other); }
Lanes Lanes::operator-(const Operand& other) const { return binary(FSub, Sub, other); }
Lanes Lanes::operator*(const Operand& other) const { return binary(FMul, Mul, other); }
Lanes Lanes::operator/(const Operand& other) const { return binary(FDiv, SDiv, other); }
Lanes Lanes::operator&(const Operand& other) const { return binary(And, And, other); }
Lanes Lanes::operator|(const Operand& other) const { return binary(Or, Or, other); }
Lanes Lanes::operator^(const Operand& other) const { return binary(Xor, Xor, other); }
Lanes Lanes::operator<<(const Operand& other) const { return binary(Shl, Shl, other); }
Lanes Lanes::operator>>(const Operand& other) const { return binary(AShr, AShr, other); }
Lanes Lanes::operator<(const Operand& other) const { return compare(FCMP_OLT, ICMP_SLT, other); }
Lanes Lanes::operator<=(const Operand& other) const { return compare(FCMP_OLE, ICMP_SLE, other); }
Lanes Lanes::operator>(const Operand& other) const { return compare(FCMP_OGT, ICMP_SGT, other); }
Lanes Lanes::operator>=(const Operand& other) const { return compare(FCMP_OGE, ICMP_SGE, other); }
Lanes Lanes::equals(const Operand& other) const { return compare(FCMP_OEQ, ICMP_EQ, other); }

Lanes Lanes::unless(const Lanes& condition, const Operand& replacement) const {
  return with(builder_->CreateSelect(condition.value_, like(replacement).value_, value_));
}

Lanes Lanes::at_least(double bound) const {
  if (targets(InstructionSet::Neon)) return with(builder_->CreateMaximum(value_, like(bound).value_));
  return unless(*this < bound, bound);
}

Lanes Lanes::at_most(double bound) const {
  if (targets(InstructionSet::Neon)) return with(builder_->CreateMinimum(value_, like(bound).value_));
  return unless(*this > bound, bound);
}

Lanes Lanes::with_sign_of(const Lanes& other) const {
  return (bits() | (other.bits() & like(-0.0).bits())).reinterpreted(type()->getScalarType());
}

Lanes Lanes::rounded(ScalarOp mode) const {
  if (!targets(InstructionSet::X86Baseline)) {
    if (mode == ScalarOp::Round) return intrinsic(llvm::Intrinsic::roundeven);
    return intrinsic(mode == ScalarOp::Floor ? llvm::Intrinsic::floor : llvm::Intrinsic::ceil);
  }
  // SSE2 cannot round, but an addition does where floats are one apart.
  const double integral = std::ldexp(1.0, type()->getFPMantissaWidth() - 1);
  Lanes nearest = (abs() + integral - integral).unless(abs() >= integral, abs()).with_sign_of(*this);
  if (mode == ScalarOp::Floor) nearest = nearest.unless(nearest > *this, nearest - 1);
  if (mode == ScalarOp::Ceil) nearest = nearest.unless(nearest < *this, nearest + 1).abs().with_sign_of(*this);
  return nearest;
}

Lanes multiply_add(const Lanes& a, const Lanes::Operand& b, const Lanes::Operand& c) {
  if (!a.target().has_fma || !a.is_float()) return a * b + c;
  return a.with(
      a.builder().CreateIntrinsic(llvm::Intrinsic::fma, {a.type()}, {a.value(), a.like(b).value(), a.like(c).value()}));
}

Lanes evaluate_each(TypedOp function, const Lanes& a, const Lanes& b) {
  llvm::IRBuilder<>& builder = a.builder();
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  const auto reserve = [&](llvm::Type* type) {
    llvm::AllocaInst* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
    slot->setAlignment(llvm::Align(16));
    return slot;
  };
  const auto spill = [&](const Lanes& operand) {
    llvm::AllocaInst* slot = reserve(operand.type());
    builder.CreateAlignedStore(operand.value(), slot, slot->getAlign());
    return slot;
  };
  llvm::Value* first = spill(a);
  llvm::Value* second = info(function.op).arity > 1 ? spill(b) : first;
  llvm::AllocaInst* results = reserve(a.type()->getWithNewType(register_type(builder.getContext(), function.result)));

  llvm::Type* pointer = builder.getPtrTy();
  llvm::FunctionCallee helper = entry.getModule()->getOrInsertFunction(
      kEvaluateLanes, builder.getVoidTy(), builder.getInt32Ty(), builder.getInt64Ty(), pointer, pointer, pointer);
  llvm::CallInst* call = builder.CreateCall(
      helper, {builder.getInt32(function.code()), builder.getInt64(a.count()), first, second, results});
  call->setOnlyAccessesArgMemory();
  call->setDoesNotThrow();
  return a.with(builder.CreateAlignedLoad(results->getAllocatedType(), results, results->getAlign()));
}

}  // namespace symfuse::codegen::cpu
