#pragma once

#include <cstdint>
#include <string_view>

// The functions that generated code may call.

namespace symfuse::codegen::cpu {

/// The symbol of `evaluate_lanes`.
constexpr std::string_view kEvaluateLanes = "symfuse_evaluate_lanes";

/// Applies the TypedOp with this code to arrays of elements as they lie in memory. A unary one ignores `b`.
void evaluate_lanes(uint32_t code, int64_t count, const void* a, const void* b, void* results) noexcept;

/// The address of a function that generated code may call, or 0.
uintptr_t support_function(std::string_view symbol);

}  // namespace symfuse::codegen::cpu
