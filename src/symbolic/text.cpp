#include "base/algorithm.h"
#include "base/format.h"
#include "symbolic/expr.h"

namespace symfuse::sym {
namespace {

class Printer {
 public:
  explicit Printer(const SymbolNames& names) : names_(names) {}

  std::string sum(const Expr& expr) {
    std::string text;
    const auto add = [&](int64_t coefficient, const std::string& factors) {
      const uint64_t magnitude = coefficient < 0 ? -static_cast<uint64_t>(coefficient) : coefficient;
      if (text.empty()) {
        text += coefficient < 0 ? "-" : "";
      } else {
        text += coefficient < 0 ? " - " : " + ";
      }
      if (factors.empty() || magnitude != 1) text += format("{}{}", magnitude, factors.empty() ? "" : "*");
      text += factors;
    };
    const bool alone = expr.as_atom() != nullptr;
    for (const Term& term : expr.terms()) {
      add(term.coefficient, join(term.factors, "*", [&](const AtomPtr& factor) { return atom(*factor, !alone); }));
    }
    if (text.empty() || expr.constant_term() != 0) add(expr.constant_term(), "");
    return text;
  }

 private:
  std::string operand(const Expr& expr) {
    if (const Atom* single = expr.as_atom()) return atom(*single, true);
    return expr.is_constant() && expr.constant_term() >= 0 ? sum(expr) : "(" + sum(expr) + ")";
  }

  std::string atom(const Atom& atom, bool bracket) {
    // Shared atoms can make the text exponentially long.
    if (--atoms_left_ < 0) return "...";
    const auto& operands = atom.operands;
    switch (atom.kind) {
      case AtomKind::Symbol:
        return names_ ? names_(atom.symbol) : format("{}{}", "six"[static_cast<int>(atom.symbol.kind)], atom.symbol.id);
      case AtomKind::Min: return call("min", operands);
      case AtomKind::Max: return call("max", operands);
      case AtomKind::Apply: return application(atom);
      default: break;
    }
    const std::string dividend = operand(operands[0]);
    const std::string text = dividend + (atom.kind == AtomKind::Mod ? " % " : " // ") + operand(operands[1]);
    return bracket ? "(" + text + ")" : text;
  }

  std::string call(std::string_view name, const std::vector<Expr>& operands) {
    return format("{}({})", name, join(operands, ", ", [&](const Expr& each) { return sum(each); }));
  }

  std::string application(const Atom& atom) {
    const TypedOp function = atom.function;
    const std::string operands = join(atom.operands, ", ", [&](const Expr& each) {
      return each.is_constant() && is_float(function.operand) ? format("{}", float_value(each.constant_term()))
                                                              : sum(each);
    });
    return format("{}({})",
                  function.op == ScalarOp::Cast ? symfuse::to_string(function.result) : info(function.op).name,
                  operands);
  }

  const SymbolNames& names_;
  int atoms_left_ = 100000;
};

}  // namespace

std::string to_string(const Expr& expr, const SymbolNames& names) { return Printer(names).sum(expr); }

std::string to_string(const Shape& shape, const SymbolNames& names) {
  return "[" + join(shape, ", ", [&](const Expr& size) { return to_string(size, names); }) + "]";
}

}  // namespace symfuse::sym
