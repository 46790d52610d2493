#include "codegen/cpu/reduction.h"

#include "base/algorithm.h"
#include "codegen/cpu/elementwise.h"
#include "loop/queries.h"

namespace symfuse::codegen::cpu {

using llvm::Value;

Reducer::Reducer(KernelScope& scope, const loop::Node& reduction)
    : scope_(scope), reduction_(reduction), combiner_(loop::combiner_of(reduction.as<loop::Reduce>()->kind)) {}

Value* Reducer::identity(int lanes) const {
  Value* scalar =
      scalar_constant(scope_.f.getContext(), reduction_identity(combiner_, reduction_.dtype), reduction_.dtype);
  return lanes == 0 ? scalar : scope_.f.spread(scalar, lanes);
}

Value* Reducer::combine(Value* a, Value* b) const {
  return emit_elementwise(scope_.f, scope_.target, {combiner_, reduction_.dtype, reduction_.dtype}, {a, b});
}

Value* Reducer::accumulate(Value* sum, llvm::function_ref<Value*(loop::Edge)> operand) const {
  const loop::Node& term = scope_.graph[reduction_.inputs[0]];
  const bool sums_products = combiner_ == ScalarOp::Add && is_float(reduction_.dtype) &&
                             term.operation == loop::Operation(loop::Compute{ScalarOp::Mul});
  if (!sums_products) return combine(sum, operand(reduction_.inputs[0]));
  Value* first = operand(term.inputs[0]);
  return emit_fma(scope_.f, scope_.target, first, operand(term.inputs[1]), sum);
}

Value* Reducer::fold_to(Value* vector, int wanted) const {
  auto length = static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
  for (; length > wanted; length /= 2) {
    Value* low = scope_.f.CreateShuffleVector(vector, iota_range(0, length / 2));
    vector = combine(low, scope_.f.CreateShuffleVector(vector, iota_range(length / 2, length)));
  }
  return vector;
}

Value* Reducer::fold(Value* vector) const {
  Value* pair = fold_to(vector, 2);
  Value* first = scope_.f.CreateExtractElement(pair, uint64_t{0});
  return combine(first, scope_.f.CreateExtractElement(pair, 1));
}

}  // namespace symfuse::codegen::cpu
