#include "codegen/cpu/support.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "base/scalar_op.h"

namespace symfuse::codegen::cpu {
namespace {

template <typename Signature>
uintptr_t address(Signature* function) {
  return reinterpret_cast<uintptr_t>(function);
}

}  // namespace

void evaluate_lanes(uint32_t code, int64_t count, const void* a, const void* b, void* results) noexcept {
  const TypedOp function = TypedOp::from_code(code);
  for (int64_t lane = 0; lane < count; ++lane) {
    const Scalar result =
        evaluate(function, load_scalar(a, lane, function.operand), load_scalar(b, lane, function.operand));
    store_scalar(results, lane, function.result, result);
  }
}

uintptr_t support_function(std::string_view symbol) {
  // The rest are what LLVM itself calls where a target lacks the instruction.
  const std::pair<std::string_view, uintptr_t> functions[] = {
      {kEvaluateLanes, address(evaluate_lanes)},
      {"memcpy", address(std::memcpy)},
      {"memmove", address(std::memmove)},
      {"memset", address(std::memset)},
      {"floorf", address(::floorf)},
      {"floor", address<double(double)>(::floor)},
      {"ceilf", address(::ceilf)},
      {"ceil", address<double(double)>(::ceil)},
      {"fmaf", address(::fmaf)},
      {"fma", address<double(double, double, double)>(::fma)},
  };
  for (const auto& [name, function] : functions) {
    if (name == symbol) return function;
  }
  return 0;
}

}  // namespace symfuse::codegen::cpu
