#pragma once

#include <string_view>

#include "base/settings.h"
#include "schedule/microkernel.h"

namespace llvm {
class Value;
}

namespace symfuse::codegen::cpu {

class FunctionBuilder;

/// The arithmetic of a microkernel for one word of the depth. The loops, loads and prefetches around it are shared.
struct Multiplier {
  /// Words are int32 lanes, unless they are float32 operands.
  /// Adds to a vector of sums the products of `a`, which holds one word in all lanes, and `b`, a word for each column.
  llvm::Value* (*multiply_add)(FunctionBuilder& f, const Target& target, llvm::Value* a, llvm::Value* b,
                               llvm::Value* sums) = nullptr;
  /// If set, each vector of words passes through this once, however many sums it reaches.
  llvm::Value* (*unpack)(FunctionBuilder& f, llvm::Value* words, DType elements, int round) = nullptr;
  /// How often the two are applied to one word.
  int rounds = 1;
  /// Of an ordered microkernel: the two 16-bit sums that each pair of words gives, and their total in 32 bits. With
  /// records, the latter follows each 32 steps if it is set.
  llvm::Value* (*short_sums)(FunctionBuilder& f, llvm::Value* a, llvm::Value* b) = nullptr;
  llvm::Value* (*widen_short_sums)(FunctionBuilder& f, llvm::Value* sums) = nullptr;
  /// For records: the most bits of a code that `multiply_add` takes. Longer codes are multiplied in pieces.
  int code_bits = 8;
};

/// What the options must allow for a row to be taken.
enum class Permission : uint8_t {
  None,
  Untested,  // it compiles, but no processor has run it
  Bfloat16,
  EmulatedBfloat16,
};

struct MicrokernelRow {
  schedule::Microkernel microkernel;
  InstructionSet instruction_set;
  Features features;  // that it needs besides
  Multiplier multiplier;
  Permission permission = Permission::None;
};

const MicrokernelRow& microkernel_named(std::string_view name);

/// With the best microkernel that the target has for each pair of operand types.
schedule::CpuOptions cpu_options(const CompileSettings& settings);

}  // namespace symfuse::codegen::cpu
