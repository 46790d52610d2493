#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "symbolic/expr.h"

namespace symfuse::sym {

/// Straight-line code that evaluates many expressions over Size symbols, sharing what they have in common.
class Program {
 public:
  /// Returns the register that will hold the value.
  int add(const Expr& expr);
  std::vector<int> add(std::span<const Expr> exprs);

  int register_count() const { return static_cast<int>(code_.size()); }

  /// Fills the registers in order. Returns how many hold a right value: fewer than all after an overflow.
  int run(std::span<const int64_t> symbols, int64_t* registers) const;
  /// The same, with an overflow as an error.
  void run_checked(std::span<const int64_t> symbols, int64_t* registers) const;

 private:
  enum class Opcode : uint8_t { Constant, Symbol, Add, Multiply, Atom };
  struct Instruction {
    Opcode opcode = Opcode::Constant;
    AtomKind kind = AtomKind::Symbol;
    TypedOp function;
    int operands[3] = {0, 0, 0};  // NOLINT(modernize-avoid-c-arrays)
    int64_t immediate = 0;
  };

  int emit(const Instruction& instruction);
  int compute(const Expr& expr);
  int compute(const Atom& atom);

  std::vector<Instruction> code_;
  std::unordered_map<Expr, int, ExprHash> registers_;
};

}  // namespace symfuse::sym
