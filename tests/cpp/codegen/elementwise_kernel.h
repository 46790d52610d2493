#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/scalar_op.h"
#include "codegen/cpu/machine_code.h"

namespace symfuse::codegen::cpu {

/// Every target, or those that this machine runs.
std::vector<Target> all_targets();
std::vector<Target> runnable_targets();

/// A loop that applies one function to arrays.
struct ElementwiseLoop {
  TypedOp function;
  int lanes = 1;                   // 1 for scalar code
  std::optional<Scalar> constant;  // in place of the second operand
};

/// Defines "loop0", "loop1" and so on.
ModuleBuilder module_of(const Target& target, std::vector<ElementwiseLoop> loops);

class ElementwiseKernels {
 public:
  ElementwiseKernels(const Target& target, const std::vector<ElementwiseLoop>& loops)
      : object_(compile_object(target, module_of(target, loops))) {}

  /// `count` is a positive multiple of the loop's lanes.
  void run(size_t loop, int64_t count, void* results, const void* a, const void* b, const void* c = nullptr) const;

 private:
  LoadedObject object_;
};

}  // namespace symfuse::codegen::cpu
