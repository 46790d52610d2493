#include "base/size_program.h"

#include <algorithm>

#include "base/error.h"

namespace symfuse {
namespace {

bool truncation_rounds_up(int64_t a, int64_t b) { return a % b != 0 && (a < 0) != (b < 0); }

}  // namespace

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (truncation_rounds_up(a, b) ? 1 : 0);
}

int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (truncation_rounds_up(a, b) ? b : 0);
}

int SizeProgram::run(std::span<const int64_t> symbols, int64_t* registers) const {
  for (int at = 0; at < register_count(); ++at) {
    const Instruction& instruction = code[at];
    const auto operand = [&](int k) { return registers[instruction.operands[k]]; };
    switch (instruction.opcode) {
      case Opcode::Constant: registers[at] = instruction.immediate; break;
      case Opcode::Symbol: registers[at] = symbols[instruction.immediate]; break;
      case Opcode::Add:
        if (__builtin_add_overflow(operand(0), operand(1), &registers[at])) return at;
        break;
      case Opcode::Multiply:
        if (__builtin_mul_overflow(operand(0), operand(1), &registers[at])) return at;
        break;
      case Opcode::Quotient: registers[at] = floor_quotient(operand(0), operand(1)); break;
      case Opcode::Remainder: registers[at] = floor_remainder(operand(0), operand(1)); break;
      case Opcode::Min: registers[at] = std::min(operand(0), operand(1)); break;
      case Opcode::Max: registers[at] = std::max(operand(0), operand(1)); break;
      case Opcode::Apply:
        registers[at] = symfuse::evaluate(instruction.function, operand(0), operand(1), operand(2));
        break;
    }
  }
  return register_count();
}

void SizeProgram::run_checked(std::span<const int64_t> symbols, int64_t* registers) const {
  if (run(symbols, registers) < register_count()) {
    fail(ErrorCode::OutOfMemory, "a size overflows 64 bits when the symbolic sizes are {}", shape_text(symbols));
  }
}

std::vector<int64_t> SizeProgram::evaluate(std::span<const int64_t> symbols) const {
  std::vector<int64_t> registers(code.size());
  run_checked(symbols, registers.data());
  return registers;
}

}  // namespace symfuse
