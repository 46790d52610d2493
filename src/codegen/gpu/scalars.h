#pragma once

#include <span>
#include <string>

#include "base/scalar_op.h"

/// C expressions with the meaning of `evaluate` and `convert`. An operand may be named more than once, so it should be
/// a variable.
namespace symfuse::codegen::gpu {

/// Narrow values are held in 32 bits, exactly: each operation rounds or wraps its result.
std::string register_type(DType type);
std::string memory_type(DType type);
std::string from_memory(const std::string& stored, DType type);
std::string to_memory(const std::string& value, DType type);

std::string literal(Scalar value, DType type);
std::string apply(TypedOp function, std::span<const std::string> operands);

}  // namespace symfuse::codegen::gpu
