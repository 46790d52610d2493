#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "base/size_program.h"
#include "symbolic/expr.h"

namespace symfuse::sym {

/// Adds expressions over Size symbols to a size program, sharing what they have in common.
class ProgramWriter {
 public:
  explicit ProgramWriter(SizeProgram& program) : program_(program) {}

  /// Returns the register that will hold the value.
  int add(const Expr& expr);
  std::vector<int> add(std::span<const Expr> exprs);

 private:
  int emit(const SizeProgram::Instruction& instruction);
  int compute(const Expr& expr);
  int compute(const Atom& atom);

  SizeProgram& program_;
  std::unordered_map<Expr, int, ExprHash> registers_;
};

}  // namespace symfuse::sym
