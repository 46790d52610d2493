#pragma once

#include <llvm/IR/IRBuilder.h>

#include <type_traits>

#include "base/scalar_op.h"
#include "base/target.h"

// Arithmetic notation for LLVM values, shared by the files behind `emit_elementwise`.

namespace symfuse::codegen::cpu {

/// A scalar or a vector of floats, signed integers or bools. Using it emits code, with no fast-math flags.
class Lanes {
 public:
  /// Another Lanes, or a number that takes the type of the value beside it.
  class Operand;

  Lanes(llvm::IRBuilder<>& builder, const Target& target, llvm::Value* value)
      : builder_(&builder), target_(&target), value_(value) {}

  llvm::IRBuilder<>& builder() const { return *builder_; }
  const Target& target() const { return *target_; }
  bool targets(InstructionSet instruction_set) const { return target_->instruction_set == instruction_set; }
  llvm::Value* value() const { return value_; }
  llvm::Type* type() const { return value_->getType(); }
  bool is_float() const { return type()->isFPOrFPVectorTy(); }
  unsigned count() const;

  Lanes with(llvm::Value* value) const { return {*builder_, *target_, value}; }
  Lanes like(const Operand& operand) const;

  /// The same bits as integers, or as another element type.
  Lanes bits() const;
  Lanes reinterpreted(llvm::Type* element) const;
  /// The same number. A float that the integer type cannot hold gives poison.
  Lanes converted(llvm::Type* element) const;
  Lanes zero_extended(llvm::Type* element) const;
  Lanes intrinsic(llvm::Intrinsic::ID id) const;
  Lanes abs() const { return intrinsic(llvm::Intrinsic::fabs); }
  Lanes is_nan() const { return with(builder_->CreateFCmpUNO(value_, value_)); }

  Lanes operator-() const;
  Lanes operator!() const { return with(builder_->CreateNot(value_)); }
  Lanes operator+(const Operand& other) const;
  Lanes operator-(const Operand& other) const;
  Lanes operator*(const Operand& other) const;
  Lanes operator/(const Operand& other) const;
  Lanes operator&(const Operand& other) const;
  Lanes operator|(const Operand& other) const;
  Lanes operator^(const Operand& other) const;
  Lanes operator<<(const Operand& other) const;
  Lanes operator>>(const Operand& other) const;
  Lanes operator<(const Operand& other) const;
  Lanes operator<=(const Operand& other) const;
  Lanes operator>(const Operand& other) const;
  Lanes operator>=(const Operand& other) const;
  Lanes equals(const Operand& other) const;

  /// `replacement` in the lanes where the condition holds.
  Lanes unless(const Lanes& condition, const Operand& replacement) const;
  /// These keep NaN, and are one instruction.
  Lanes at_least(double bound) const;
  Lanes at_most(double bound) const;
  /// This value, which must have no sign bit, with the sign of another.
  Lanes with_sign_of(const Lanes& other) const;
  /// Floor, Ceil or Round.
  Lanes rounded(ScalarOp mode) const;

 private:
  Lanes binary(llvm::Instruction::BinaryOps on_floats, llvm::Instruction::BinaryOps on_integers,
               const Operand& other) const;
  Lanes compare(llvm::CmpInst::Predicate on_floats, llvm::CmpInst::Predicate on_integers, const Operand& other) const;

  llvm::IRBuilder<>* builder_;
  const Target* target_;
  llvm::Value* value_;
};

class Lanes::Operand {
 public:
  Operand(const Lanes& lanes) : value_(lanes.value()) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number) : real_(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<Number>) integer_ = static_cast<int64_t>(number);
  }

 private:
  friend class Lanes;
  llvm::Value* value_ = nullptr;
  double real_ = 0;
  int64_t integer_ = 0;
};

/// a * b + c, fused where the target can.
Lanes multiply_add(const Lanes& a, const Lanes::Operand& b, const Lanes::Operand& c);

/// Calls `evaluate` on each lane, through memory. Not for bool. A unary function ignores `b`.
Lanes evaluate_each(TypedOp function, const Lanes& a, const Lanes& b);

}  // namespace symfuse::codegen::cpu
