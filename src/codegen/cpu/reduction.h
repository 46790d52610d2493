#pragma once

#include "codegen/cpu/kernel_scope.h"

namespace symfuse::codegen::cpu {

/// The arithmetic of one Reduce node, on scalars or vectors.
class Reducer {
 public:
  Reducer(KernelScope& scope, const loop::Node& reduction);

  /// In so many lanes, or as a scalar for 0.
  llvm::Value* identity(int lanes) const;
  llvm::Value* combine(llvm::Value* a, llvm::Value* b) const;
  /// Takes one more element into `sum`. `operand` gives the values of nodes, in the shape of the sum.
  llvm::Value* accumulate(llvm::Value* sum, llvm::function_ref<llvm::Value*(loop::Edge)> operand) const;
  /// Combines halves of a vector until it has `wanted` lanes.
  llvm::Value* fold_to(llvm::Value* vector, int wanted) const;
  /// Combines all lanes into a scalar.
  llvm::Value* fold(llvm::Value* vector) const;

 private:
  KernelScope& scope_;
  const loop::Node& reduction_;
  ScalarOp combiner_;
};

}  // namespace symfuse::codegen::cpu
