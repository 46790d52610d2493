#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/scalar_op.h"

namespace symfuse {

/// No dimension, element count or byte count is larger, so that a few of them can be added without a check.
constexpr int64_t kMostSize = int64_t{1} << 58;

/// Division rounds down and the remainder has the sign of the divisor. A zero divisor gives 0.
int64_t floor_quotient(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);

/// Straight-line code that computes sizes from symbols. Instruction k fills register k.
struct SizeProgram {
  enum class Opcode : uint8_t { Constant, Symbol, Add, Multiply, Quotient, Remainder, Min, Max, Apply };
  struct Instruction {
    Opcode opcode = Opcode::Constant;
    TypedOp function;               // of Apply
    std::array<int, 3> operands{};  // registers
    int64_t immediate = 0;          // the constant, or the position of the symbol
  };

  std::vector<Instruction> code;

  int register_count() const { return static_cast<int>(code.size()); }
  /// Fills the registers in order. Returns how many hold a right value: fewer than all after an overflow.
  int run(std::span<const int64_t> symbols, int64_t* registers) const;
  /// The same, with an overflow as an error.
  void run_checked(std::span<const int64_t> symbols, int64_t* registers) const;
  /// Likewise, into new registers.
  std::vector<int64_t> evaluate(std::span<const int64_t> symbols) const;
};

}  // namespace symfuse
