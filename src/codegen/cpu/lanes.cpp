#include "codegen/cpu/lanes.h"

#include <llvm/IR/Module.h>

#include <cmath>

#include "base/format.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/support.h"

namespace symfuse::codegen::cpu {

using enum llvm::Instruction::BinaryOps;
using enum llvm::CmpInst::Predicate;

unsigned LaneValue::count() const {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type());
  return vector != nullptr ? vector->getNumElements() : 1;
}

LaneValue LaneValue::like(const Operand& operand) const {
  if (operand.value_ != nullptr) return with(operand.value_);
  return with(is_float() ? llvm::ConstantFP::get(type(), operand.real_)
                         : llvm::ConstantInt::getSigned(type(), operand.integer_));
}

LaneValue LaneValue::bits() const { return reinterpreted(builder_->getIntNTy(type()->getScalarSizeInBits())); }

LaneValue LaneValue::reinterpreted(llvm::Type* element) const {
  return with(builder_->CreateBitCast(value_, type()->getWithNewType(element)));
}

LaneValue LaneValue::converted(llvm::Type* element) const {
  llvm::Type* to = type()->getWithNewType(element);
  return with(builder_->CreateCast(llvm::CastInst::getCastOpcode(value_, true, to, true), value_, to));
}

LaneValue LaneValue::zero_extended(llvm::Type* element) const {
  return with(builder_->CreateZExtOrTrunc(value_, type()->getWithNewType(element)));
}

LaneValue LaneValue::intrinsic(llvm::Intrinsic::ID id) const {
  return with(builder_->CreateUnaryIntrinsic(id, value_));
}

LaneValue LaneValue::binary(llvm::Instruction::BinaryOps on_floats, llvm::Instruction::BinaryOps on_integers,
                            const Operand& other) const {
  return with(builder_->CreateBinOp(is_float() ? on_floats : on_integers, value_, like(other).value_));
}

LaneValue LaneValue::compare(llvm::CmpInst::Predicate on_floats, llvm::CmpInst::Predicate on_integers,
                             const Operand& other) const {
  return with(builder_->CreateCmp(is_float() ? on_floats : on_integers, value_, like(other).value_));
}

LaneValue LaneValue::operator-() const {
  return with(is_float() ? builder_->CreateFNeg(value_) : builder_->CreateNeg(value_));
}
LaneValue LaneValue::operator+(const Operand& other) const { return binary(FAdd, Add, other); }
LaneValue LaneValue::operator-(const Operand& other) const { return binary(FSub, Sub, other); }
LaneValue LaneValue::operator*(const Operand& other) const { return binary(FMul, Mul, other); }
LaneValue LaneValue::operator/(const Operand& other) const { return binary(FDiv, SDiv, other); }
LaneValue LaneValue::operator&(const Operand& other) const { return binary(And, And, other); }
LaneValue LaneValue::operator|(const Operand& other) const { return binary(Or, Or, other); }
LaneValue LaneValue::operator^(const Operand& other) const { return binary(Xor, Xor, other); }
LaneValue LaneValue::operator<<(const Operand& other) const { return binary(Shl, Shl, other); }
LaneValue LaneValue::operator>>(const Operand& other) const { return binary(AShr, AShr, other); }
LaneValue LaneValue::operator<(const Operand& other) const { return compare(FCMP_OLT, ICMP_SLT, other); }
LaneValue LaneValue::operator<=(const Operand& other) const { return compare(FCMP_OLE, ICMP_SLE, other); }
LaneValue LaneValue::operator>(const Operand& other) const { return compare(FCMP_OGT, ICMP_SGT, other); }
LaneValue LaneValue::operator>=(const Operand& other) const { return compare(FCMP_OGE, ICMP_SGE, other); }
LaneValue LaneValue::equals(const Operand& other) const { return compare(FCMP_OEQ, ICMP_EQ, other); }

LaneValue LaneValue::unless(const LaneValue& condition, const Operand& replacement) const {
  return with(builder_->CreateSelect(condition.value_, like(replacement).value_, value_));
}

LaneValue LaneValue::at_least(double bound) const {
  if (targets(InstructionSet::Neon)) return with(builder_->CreateMaximum(value_, like(bound).value_));
  return unless(*this < bound, bound);
}

LaneValue LaneValue::at_most(double bound) const {
  if (targets(InstructionSet::Neon)) return with(builder_->CreateMinimum(value_, like(bound).value_));
  return unless(*this > bound, bound);
}

LaneValue LaneValue::with_sign_of(const LaneValue& other) const {
  return (bits() | (other.bits() & like(-0.0).bits())).reinterpreted(type()->getScalarType());
}

LaneValue LaneValue::rounded(ScalarOp mode) const {
  if (!targets(InstructionSet::X86Baseline)) {
    if (mode == ScalarOp::Round) return intrinsic(llvm::Intrinsic::roundeven);
    return intrinsic(mode == ScalarOp::Floor ? llvm::Intrinsic::floor : llvm::Intrinsic::ceil);
  }
  // SSE2 cannot round, but an addition does where floats are one apart.
  const double integral = std::ldexp(1.0, type()->getFPMantissaWidth() - 1);
  LaneValue nearest = (abs() + integral - integral).unless(abs() >= integral, abs()).with_sign_of(*this);
  if (mode == ScalarOp::Floor) nearest = nearest.unless(nearest > *this, nearest - 1);
  if (mode == ScalarOp::Ceil) nearest = nearest.unless(nearest < *this, nearest + 1).abs().with_sign_of(*this);
  return nearest;
}

LaneValue multiply_add(const LaneValue& a, const LaneValue::Operand& b, const LaneValue::Operand& c) {
  if (!a.target().has_fma || !a.is_float()) return a * b + c;
  return a.with(
      a.builder().CreateIntrinsic(llvm::Intrinsic::fma, {a.type()}, {a.value(), a.like(b).value(), a.like(c).value()}));
}

LaneValue evaluate_each(TypedOp function, const LaneValue& a, const LaneValue& b) {
  llvm::IRBuilder<>& builder = a.builder();
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  const auto reserve = [&](llvm::Type* type) {
    llvm::AllocaInst* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
    slot->setAlignment(llvm::Align(16));
    return slot;
  };
  const auto spill = [&](const LaneValue& operand) {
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

LaneValue with_hard_lanes(std::string_view purpose, const LaneValue& x, const LaneValue& y, const LaneValue& quick,
                          const LaneValue& hard,
                          llvm::function_ref<LaneValue(const LaneValue&, const LaneValue&)> slow) {
  llvm::Module& module = *x.builder().GetInsertBlock()->getModule();
  const std::string name =
      format("hard_{}_{}_{}", purpose, x.type()->getScalarSizeInBits(), x.type()->isVectorTy() ? x.count() : 0);
  llvm::Function* function = module.getFunction(name);
  if (function == nullptr) {
    auto* type = llvm::FunctionType::get(x.type(), {x.type(), x.type(), x.type(), hard.type()}, false);
    function = llvm::Function::Create(type, llvm::Function::InternalLinkage, name, module);
    function->addFnAttr(llvm::Attribute::AlwaysInline);
    const auto block = [&] { return llvm::BasicBlock::Create(module.getContext(), "", function); };
    llvm::IRBuilder<> builder(block());
    const auto argument = [&](unsigned index) { return LaneValue(builder, x.target(), function->getArg(index)); };
    llvm::BasicBlock* common = block();
    llvm::BasicBlock* rare = block();
    llvm::Value* lanes = builder.CreateFreeze(function->getArg(3));
    builder.CreateCondBr(x.type()->isVectorTy() ? builder.CreateOrReduce(lanes) : lanes, rare, common);
    builder.SetInsertPoint(common);
    builder.CreateRet(function->getArg(2));
    builder.SetInsertPoint(rare);
    builder.CreateRet(argument(2).unless(argument(3), slow(argument(0), argument(1))).value());
  }
  return x.with(x.builder().CreateCall(function, {x.value(), y.value(), quick.value(), hard.value()}));
}

LaneValue evaluate_hard_lanes(TypedOp function, const LaneValue& x, const LaneValue& y, const LaneValue& quick,
                              const LaneValue& hard) {
  return with_hard_lanes(std::to_string(function.code()), x, y, quick, hard,
                         [&](const LaneValue& a, const LaneValue& b) { return evaluate_each(function, a, b); });
}

}  // namespace symfuse::codegen::cpu
