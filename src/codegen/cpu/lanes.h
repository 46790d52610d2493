#pragma once

#include <llvm/IR/IRBuilder.h>

#include <type_traits>

#include "base/scalar_op.h"
#include "base/target.h"

// Arithmetic notation for LLVM values, shared by the files behind `emit_elementwise`.

namespace symfuse::codegen::cpu {

/// A scalar or a vector of floats, signed integers or bools. Using it emits code, with no fast-math flags.
class LaneValue {
 public:
  /// Another LaneValue, or a number that takes the type of the value beside it.
  class Operand;

  LaneValue(llvm::IRBuilder<>& builder, const Target& target, llvm::Value* value)
      : builder_(&builder), target_(&target), value_(value) {}

  llvm::IRBuilder<>& builder() const { return *builder_; }
  const Target& target() const { return *target_; }
  bool targets(InstructionSet instruction_set) const { return target_->instruction_set == instruction_set; }
  llvm::Value* value() const { return value_; }
  llvm::Type* type() const { return value_->getType(); }
  bool is_float() const { return type()->isFPOrFPVectorTy(); }
  unsigned count() const;

  LaneValue with(llvm::Value* value) const { return {*builder_, *target_, value}; }
  LaneValue like(const Operand& operand) const;

  /// The same bits as integers, or as another element type.
  LaneValue bits() const;
  LaneValue reinterpreted(llvm::Type* element) const;
  /// The same number. A float that the integer type cannot hold gives poison.
  LaneValue converted(llvm::Type* element) const;
  LaneValue zero_extended(llvm::Type* element) const;
  LaneValue intrinsic(llvm::Intrinsic::ID id) const;
  LaneValue abs() const { return intrinsic(llvm::Intrinsic::fabs); }
  LaneValue is_nan() const { return with(builder_->CreateFCmpUNO(value_, value_)); }

  LaneValue operator-() const;
  LaneValue operator!() const { return with(builder_->CreateNot(value_)); }
  LaneValue operator+(const Operand& other) const;
  LaneValue operator-(const Operand& other) const;
  LaneValue operator*(const Operand& other) const;
  LaneValue operator/(const Operand& other) const;
  LaneValue operator&(const Operand& other) const;
  LaneValue operator|(const Operand& other) const;
  LaneValue operator^(const Operand& other) const;
  LaneValue operator<<(const Operand& other) const;
  LaneValue operator>>(const Operand& other) const;
  LaneValue operator<(const Operand& other) const;
  LaneValue operator<=(const Operand& other) const;
  LaneValue operator>(const Operand& other) const;
  LaneValue operator>=(const Operand& other) const;
  LaneValue equals(const Operand& other) const;

  /// `replacement` in the lanes where the condition holds.
  LaneValue unless(const LaneValue& condition, const Operand& replacement) const;
  /// These keep NaN, and are one instruction.
  LaneValue at_least(double bound) const;
  LaneValue at_most(double bound) const;
  /// This value, which must have no sign bit, with the sign of another.
  LaneValue with_sign_of(const LaneValue& other) const;
  /// Floor, Ceil or Round.
  LaneValue rounded(ScalarOp mode) const;

 private:
  LaneValue binary(llvm::Instruction::BinaryOps on_floats, llvm::Instruction::BinaryOps on_integers,
                   const Operand& other) const;
  LaneValue compare(llvm::CmpInst::Predicate on_floats, llvm::CmpInst::Predicate on_integers,
                    const Operand& other) const;

  llvm::IRBuilder<>* builder_;
  const Target* target_;
  llvm::Value* value_;
};

class LaneValue::Operand {
 public:
  Operand(const LaneValue& lanes) : value_(lanes.value()) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number) : real_(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<Number>) integer_ = static_cast<int64_t>(number);
  }

 private:
  friend class LaneValue;
  llvm::Value* value_ = nullptr;
  double real_ = 0;
  int64_t integer_ = 0;
};

/// a * b + c, fused where the target can.
LaneValue multiply_add(const LaneValue& a, const LaneValue::Operand& b, const LaneValue::Operand& c);

/// Calls `evaluate` on each lane, through memory. Not for bool. A unary function ignores `b`.
LaneValue evaluate_each(TypedOp function, const LaneValue& a, const LaneValue& b);

/// `quick`, with `slow(x, y)` in the lanes that are `hard`. The branch is in a function of its own, named for its
/// purpose and inlined later, so that the caller's basic block stays whole.
LaneValue with_hard_lanes(std::string_view purpose, const LaneValue& x, const LaneValue& y, const LaneValue& quick,
                          const LaneValue& hard,
                          llvm::function_ref<LaneValue(const LaneValue&, const LaneValue&)> slow);
/// The same, where the slow way is `evaluate_each`.
LaneValue evaluate_hard_lanes(TypedOp function, const LaneValue& x, const LaneValue& y, const LaneValue& quick,
                              const LaneValue& hard);

}  // namespace symfuse::codegen::cpu
