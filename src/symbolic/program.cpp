#include "symbolic/program.h"

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::sym {
namespace {

using Opcode = SizeProgram::Opcode;

static_assert(kSizeRange.high == kMostSize);

Opcode opcode_of(AtomKind kind) {
  switch (kind) {
    case AtomKind::Symbol: return Opcode::Symbol;
    case AtomKind::FloorDiv: return Opcode::Quotient;
    case AtomKind::Mod: return Opcode::Remainder;
    case AtomKind::Min: return Opcode::Min;
    case AtomKind::Max: return Opcode::Max;
    case AtomKind::Apply: break;
  }
  return Opcode::Apply;
}

}  // namespace

int ProgramWriter::add(const Expr& expr) {
  if (const auto known = registers_.find(expr); known != registers_.end()) return known->second;
  const int result = compute(expr);
  registers_.emplace(expr, result);
  return result;
}

std::vector<int> ProgramWriter::add(std::span<const Expr> exprs) {
  return mapped(exprs, [&](const Expr& expr) { return add(expr); });
}

int ProgramWriter::emit(const SizeProgram::Instruction& instruction) {
  program_.code.push_back(instruction);
  return program_.register_count() - 1;
}

int ProgramWriter::compute(const Expr& expr) {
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

int ProgramWriter::compute(const Atom& atom) {
  if (atom.kind == AtomKind::Symbol) {
    ensure(atom.symbol.kind == SymbolKind::Size, "a size program uses sizes only");
    return emit({.opcode = Opcode::Symbol, .immediate = atom.symbol.id});
  }
  SizeProgram::Instruction instruction{.opcode = opcode_of(atom.kind), .function = atom.function};
  for (size_t k = 0; k < atom.operands.size(); ++k) instruction.operands[k] = add(atom.operands[k]);
  return emit(instruction);
}

}  // namespace symfuse::sym
