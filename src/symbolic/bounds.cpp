// Proofs about the sign of an expression, and the minima and maxima that they resolve.
#include <utility>

#include "base/algorithm.h"
#include "symbolic/expr.h"

namespace symfuse::sym {
namespace {

/// Expressions that bound an atom from one side. With `all`, the atom equals one of them, so a proof must hold for
/// each; otherwise any one of them is a bound.
struct Bounds {
  std::vector<Expr> candidates;
  bool all = false;
};

bool is_moderate(const Expr& expr) {
  constexpr int64_t kLimit = int64_t{1} << 61;
  const auto moderate = [](int64_t value) { return value > -kLimit && value < kLimit; };
  return moderate(expr.constant_term()) && all_of(expr.terms(), [&](const Term& t) { return moderate(t.coefficient); });
}

/// The greatest value over the indices that the expression is linear in with a nonnegative coefficient.
Expr at_last_index(const Expr& expr) {
  Expr result = expr.constant_term();
  for (const Term& term : expr.terms()) {
    const bool grows = term.coefficient > 0 && all_of(term.factors, [](const AtomPtr& f) { return f->range.low >= 0; });
    Expr bound = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      const bool is_index = factor->kind == AtomKind::Symbol && !factor->operands.empty();
      bound *= grows && is_index ? factor->operands[0] - 1 : Expr(factor);
    }
    result += bound;
  }
  return result;
}

Bounds bounds_of(const Atom& atom, bool upper) {
  const auto& operands = atom.operands;
  switch (atom.kind) {
    case AtomKind::Symbol:
      if (operands.empty()) return {};
      return {{upper ? operands[0] - 1 : Expr(0)}};
    case AtomKind::Mod:
      if (operands[1].range().low < 0) return {};
      return {{upper ? operands[1] - 1 : Expr(0)}};
    case AtomKind::FloorDiv: {
      if (!upper || operands[1].range().low < 0) return {};
      if (atom.uses_index()) {
        const Expr last = at_last_index(operands[0]);
        return last == operands[0] ? Bounds{} : Bounds{{floor_div(last, operands[1])}};
      }
      return operands[0].range().low >= 0 ? Bounds{{operands[0]}} : Bounds{};
    }
    case AtomKind::Min: return {operands, !upper};
    case AtomKind::Max: return {operands, upper};
    case AtomKind::Apply: break;
  }
  return {};
}

/// Tries to bound one factor of one term after another, until the numeric range settles the question.
bool prove_nonnegative(const Expr& expr, int& budget) {
  const Range range = expr.range();
  if (range.low >= 0) return true;
  if (range.high < 0 || --budget < 0) return false;
  // Indices go first: their bounds bring in the sizes that other terms cancel against.
  for (const bool indices : {true, false}) {
    for (const Term& term : expr.terms()) {
      for (size_t k = 0; k < term.factors.size(); ++k) {
        if (term.factors[k]->uses_index() != indices) continue;
        const Bounds bounds = bounds_of(*term.factors[k], term.coefficient < 0);
        if (bounds.candidates.empty()) continue;
        Term others = term;
        others.factors.erase(others.factors.begin() + static_cast<ptrdiff_t>(k));
        if (any_of(others.factors, [](const AtomPtr& factor) { return factor->range.low < 0; })) continue;
        const Expr scale = as_expr(others);
        const Expr rest = expr - as_expr(term);
        const auto holds = [&](const Expr& bound) {
          constexpr Range kSafeScale{INT32_MIN, INT32_MAX};
          const bool safe = is_moderate(rest) && is_moderate(bound) &&
                            (std::abs(term.coefficient) == 1 ||
                             (Range{term.coefficient, term.coefficient}.within(kSafeScale) &&
                              Range{bound.constant_term(), bound.constant_term()}.within(kSafeScale)));
          return safe && prove_nonnegative(rest + scale * bound, budget);
        };
        if (bounds.all ? all_of(bounds.candidates, holds) : any_of(bounds.candidates, holds)) return true;
        if (term.factors[k]->kind == AtomKind::Symbol || budget < 0) return false;
      }
    }
  }
  return false;
}

bool at_most(const Expr& a, const Expr& b) {
  if (a.range().high <= b.range().low) return true;
  return is_moderate(a) && is_moderate(b) && provably_nonnegative(b - a);
}

Expr extremum(AtomKind kind, Expr a, Expr b) {
  const bool lower = kind == AtomKind::Min;
  if (at_most(a, b)) return lower ? a : b;
  if (at_most(b, a)) return lower ? b : a;
  if (compare(a, b) < 0) std::swap(a, b);
  // min(min(x, y), b) = min(x, b) where b <= y.
  if (const Atom* inner = a.as_atom(); inner != nullptr && inner->kind == kind) {
    for (const int k : {0, 1}) {
      const Expr& dropped = inner->operands[k];
      if (lower ? at_most(b, dropped) : at_most(dropped, b)) return extremum(kind, inner->operands[1 - k], b);
    }
  }
  const Range x = a.range();
  const Range y = b.range();
  const Range range = lower ? Range{std::min(x.low, y.low), std::min(x.high, y.high)}
                            : Range{std::max(x.low, y.low), std::max(x.high, y.high)};
  return make_atom(kind, {std::move(a), std::move(b)}, range);
}

}  // namespace

bool provably_nonnegative(const Expr& expr) {
  int budget = 24;
  return prove_nonnegative(expr, budget);
}

Expr min(const Expr& a, const Expr& b) { return extremum(AtomKind::Min, a, b); }
Expr max(const Expr& a, const Expr& b) { return extremum(AtomKind::Max, a, b); }

}  // namespace symfuse::sym
