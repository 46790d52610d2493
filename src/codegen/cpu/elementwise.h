#pragma once

#include <llvm/IR/IRBuilder.h>

#include "base/scalar_op.h"
#include "base/target.h"

namespace symfuse::codegen::cpu {

/// The LLVM type of an element in a register: i1 for bool, float and double for float32 and float64, and for every
/// other type an integer of its size in memory that holds its stored bits.
llvm::Type* register_type(llvm::LLVMContext& context, DType dtype);

/// A Scalar as a constant of the register type.
llvm::Constant* scalar_constant(llvm::LLVMContext& context, Scalar value, DType dtype);

/// Emits an elementwise function with the meaning that `evaluate` gives it. The operands are all scalars, or all
/// vectors of one length, which may be several registers long. Never traps, whatever the lanes hold.
/// Only a product and the sum that it feeds may be contracted, and only where the caller says so: see `emit_fma`.
llvm::Value* emit_elementwise(llvm::IRBuilder<>& builder, const Target& target, TypedOp function,
                              llvm::ArrayRef<llvm::Value*> operands);

/// a * b + c, fused where the target can.
llvm::Value* emit_fma(llvm::IRBuilder<>& builder, const Target& target, llvm::Value* a, llvm::Value* b, llvm::Value* c);

}  // namespace symfuse::codegen::cpu
