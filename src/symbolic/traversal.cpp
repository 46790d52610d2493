// Walks over expressions. Atoms are shared, so each walk remembers the ones that it has seen.
#include <array>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/size_program.h"
#include "symbolic/expr.h"

namespace symfuse::sym {
namespace {

class Rewriter {
 public:
  /// With `only`, atoms that have no symbol of that kind are passed over.
  Rewriter(const AtomRule& rule, std::optional<SymbolKind> only) : rule_(rule), only_(only) {}

  /// Nothing if the expression is unchanged.
  std::optional<Expr> visit(const Expr& expr) {
    if (only_ && !expr.uses(*only_)) return std::nullopt;
    std::vector<Term> terms;
    auto uncopied = expr.terms().begin();  // Terms are copied only once a later one has changed.
    for (auto term = uncopied; term != expr.terms().end(); ++term) {
      Term kept{term->coefficient, {}};
      std::optional<Expr> replaced;
      for (auto factor = term->factors.begin(); factor != term->factors.end(); ++factor) {
        if (auto replacement = visit(**factor)) {
          if (!replaced) kept.factors.assign(term->factors.begin(), factor);
          replaced = replaced ? *replaced * *replacement : std::move(*replacement);
        } else if (replaced) {
          kept.factors.push_back(*factor);
        }
      }
      if (!replaced) continue;
      terms.insert(terms.end(), std::exchange(uncopied, term + 1), term);
      const Expr result = kept.factors.empty() ? *replaced * kept.coefficient : *replaced * as_expr(kept);
      append(terms, result.terms());
      terms.push_back({result.constant_term(), {}});
    }
    if (terms.empty()) return std::nullopt;
    terms.insert(terms.end(), uncopied, expr.terms().end());
    return Expr(expr.constant_term(), std::move(terms));
  }

 private:
  std::optional<Expr> visit(const Atom& atom) {
    if (only_ && !atom.uses(*only_)) return std::nullopt;
    if (atom.kind == AtomKind::Symbol) return replace(atom);
    if (const auto known = seen_.find(&atom); known != seen_.end()) return known->second;
    auto result = replace(atom);
    seen_.emplace(&atom, result);
    return result;
  }

  std::optional<Expr> replace(const Atom& atom) {
    if (auto replacement = rule_(atom)) return replacement;
    std::vector<Expr> operands;
    for (size_t k = 0; k < atom.operands.size(); ++k) {
      auto operand = visit(atom.operands[k]);
      if (!operand) continue;
      if (operands.empty()) operands = atom.operands;
      operands[k] = std::move(*operand);
    }
    return operands.empty() ? std::nullopt : std::optional(with_operands(atom, operands));
  }

  const AtomRule& rule_;
  std::optional<SymbolKind> only_;
  std::unordered_map<const Atom*, std::optional<Expr>> seen_;
};

void visit_atoms(const Expr& expr, const std::function<void(const Atom&)>& visit,
                 std::unordered_set<const Atom*>& seen) {
  for (const Term& term : expr.terms()) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind == AtomKind::Symbol) {
        visit(*factor);
      } else if (seen.insert(factor.get()).second) {
        visit(*factor);
        for (const Expr& operand : factor->operands) visit_atoms(operand, visit, seen);
      }
    }
  }
}

class Evaluator {
 public:
  explicit Evaluator(const std::function<int64_t(Symbol)>& value_of) : value_of_(value_of) {}

  int64_t value(const Expr& expr) {
    uint64_t sum = expr.constant_term();
    for (const Term& term : expr.terms()) {
      uint64_t result = term.coefficient;
      for (const AtomPtr& factor : term.factors) result *= value(*factor);
      sum += result;
    }
    return static_cast<int64_t>(sum);
  }

 private:
  int64_t value(const Atom& atom) {
    if (atom.kind == AtomKind::Symbol) return value_of_(atom.symbol);
    if (const auto known = seen_.find(&atom); known != seen_.end()) return known->second;
    std::array<int64_t, 3> x{};
    for (size_t k = 0; k < atom.operands.size(); ++k) x[k] = value(atom.operands[k]);
    const int64_t result = atom.kind == AtomKind::Apply ? symfuse::evaluate(atom.function, x[0], x[1], x[2])
                                                        : evaluate(atom.kind, x[0], x[1]);
    seen_.emplace(&atom, result);
    return result;
  }

  const std::function<int64_t(Symbol)>& value_of_;
  std::unordered_map<const Atom*, int64_t> seen_;
};

}  // namespace

Expr with_operands(const Atom& atom, std::span<const Expr> operands) {
  switch (atom.kind) {
    case AtomKind::Symbol: return Expr::index(atom.symbol, operands[0]);
    case AtomKind::FloorDiv: return floor_div(operands[0], operands[1]);
    case AtomKind::Mod: return mod(operands[0], operands[1]);
    case AtomKind::Min: return min(operands[0], operands[1]);
    case AtomKind::Max: return max(operands[0], operands[1]);
    case AtomKind::Apply: break;
  }
  return sym::apply(atom.function, operands);
}

Expr rewrite(const Expr& expr, const AtomRule& rule) {
  return expr.is_constant() ? expr : Rewriter(rule, std::nullopt).visit(expr).value_or(expr);
}

Expr substitute(const Expr& expr, Symbol symbol, const Expr& value) {
  if (!expr.uses(symbol)) return expr;
  const AtomRule rule = [&](const Atom& atom) {
    return atom.kind == AtomKind::Symbol && atom.symbol == symbol ? std::optional(value) : std::nullopt;
  };
  return Rewriter(rule, symbol.kind).visit(expr).value_or(expr);
}

Expr substitute(const Expr& expr, SymbolKind kind, std::span<const Expr> values) {
  if (const auto symbol = expr.as_symbol(); symbol && symbol->kind == kind) return values[symbol->id];
  const AtomRule rule = [&](const Atom& atom) {
    return atom.kind == AtomKind::Symbol ? std::optional(values[atom.symbol.id]) : std::nullopt;
  };
  return Rewriter(rule, kind).visit(expr).value_or(expr);
}

void for_each_atom(const Expr& expr, const std::function<void(const Atom&)>& visit) {
  std::unordered_set<const Atom*> seen;
  visit_atoms(expr, visit, seen);
}

int64_t evaluate(AtomKind kind, int64_t a, int64_t b) {
  if (kind == AtomKind::Min) return std::min(a, b);
  if (kind == AtomKind::Max) return std::max(a, b);
  return kind == AtomKind::Mod ? floor_remainder(a, b) : floor_quotient(a, b);
}

int64_t evaluate(const Expr& expr, const std::function<int64_t(Symbol)>& value_of) {
  return expr.is_constant() ? expr.constant_term() : Evaluator(value_of).value(expr);
}

}  // namespace symfuse::sym
