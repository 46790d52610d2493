#include "symbolic/program.h"

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::sym {

int Program::add(const Expr& expr) {
  if (const auto known = registers_.find(expr); known != registers_.end()) return known->second;
  const int result = compute(expr);
  registers_.emplace(expr, result);
  return result;
}

std::vector<int> Program::add(std::span<const Expr> exprs) {
  return mapped(exprs, [&](const Expr& expr) { return add(expr); });
}

int Program::emit(const Instruction& instruction) {
  code_.push_back(instruction);
  return register_count() - 1;
}

int Program::compute(const Expr& expr) {
  if (expr.is_constant()) return emit({.immediate = expr.constant_term()});
  if (const Atom* atom = expr.as_atom()) return compute(*atom);
  const auto combine = [&](Opcode opcode, int a, int b) {
    return a < 0 ? b : emit({.opcode = opcode, .operands = {a, b, 0}});
  };
  int sum = expr.constant_term() == 0 ? -1 : add(expr.constant_term());
  for (const Term& term : expr.terms()) {
    int result = term.coefficient == 1 ? -1 : add(term.coefficient);
    for (const AtomPtr& factor : term.factors) result = combine(Opcode::Multiply, result, add(Expr(factor)));
    sum = combine(Opcode::Add, sum, result);
  }
  return sum;
}

int Program::compute(const Atom& atom) {
  if (atom.kind == AtomKind::Symbol) {
    ensure(atom.symbol.kind == SymbolKind::Size, "a size program uses sizes only");
    return emit({.opcode = Opcode::Symbol, .immediate = atom.symbol.id});
  }
  Instruction instruction{.opcode = Opcode::Atom, .kind = atom.kind, .function = atom.function};
  for (size_t k = 0; k < atom.operands.size(); ++k) instruction.operands[k] = add(atom.operands[k]);
  return emit(instruction);
}

int Program::run(std::span<const int64_t> symbols, int64_t* registers) const {
  for (int at = 0; at < register_count(); ++at) {
    const Instruction& instruction = code_[at];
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
      case Opcode::Atom:
        registers[at] = instruction.kind == AtomKind::Apply
                            ? symfuse::evaluate(instruction.function, operand(0), operand(1), operand(2))
                            : evaluate(instruction.kind, operand(0), operand(1));
        break;
    }
  }
  return register_count();
}

void Program::run_checked(std::span<const int64_t> symbols, int64_t* registers) const {
  if (run(symbols, registers) < register_count()) {
    fail(ErrorCode::OutOfMemory, "a size overflows 64 bits when the symbolic sizes are {}", shape_text(symbols));
  }
}

}  // namespace symfuse::sym
