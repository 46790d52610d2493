// Simplification of floor division and remainder. A divisor that cannot be negative is taken to be positive.
#include <numeric>
#include <utility>

#include "base/algorithm.h"
#include "symbolic/expr.h"

namespace symfuse::sym {
namespace {

/// dividend = quotient * divisor + remainder.
struct Division {
  Expr quotient;
  Expr remainder;
};

std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  if (divisor.coefficient == -1 ? term.coefficient == INT64_MIN : term.coefficient % divisor.coefficient != 0) {
    return std::nullopt;
  }
  Term quotient{term.coefficient / divisor.coefficient, {}};
  size_t matched = 0;
  for (const AtomPtr& factor : term.factors) {
    if (matched < divisor.factors.size() && compare(*factor, *divisor.factors[matched]) == 0) {
      ++matched;
    } else {
      quotient.factors.push_back(factor);
    }
  }
  return matched == divisor.factors.size() ? std::optional(std::move(quotient)) : std::nullopt;
}

size_t term_count(const Expr& expr) { return expr.terms().size() + (expr.constant_term() != 0 ? 1 : 0); }

Division divide_by_term(const Expr& a, const Term& divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  const auto place = [&](const Term& term) {
    if (auto quotient = divide_term(term, divisor)) {
      whole.push_back(std::move(*quotient));
    } else {
      rest.push_back(term);
    }
  };
  for (const Term& term : a.terms()) place(term);
  place({a.constant_term(), {}});
  return {{0, std::move(whole)}, {0, std::move(rest)}};
}

/// Long division by the leading term; with `exhaustive` also through steps that lengthen the remainder.
Division long_divide(const Expr& a, const Expr& b, bool exhaustive = false) {
  if (b.is_constant()) return divide_by_term(a, {b.constant_term(), {}});
  const Term& leading = b.terms().back();
  if (term_count(b) == 1) return divide_by_term(a, leading);
  constexpr int kMostSteps = 64;
  Division result{0, a};
  for (int step = 0; step < kMostSteps; ++step) {
    bool advanced = false;
    const Expr remainder = result.remainder;
    for (auto term = remainder.terms().rbegin(); term != remainder.terms().rend() && !advanced; ++term) {
      const auto quotient = divide_term(*term, leading);
      if (!quotient) continue;
      const Expr rest = remainder - as_expr(*quotient) * b;
      advanced = exhaustive || term_count(rest) < term_count(remainder);
      if (advanced) result = {result.quotient + as_expr(*quotient), rest};
    }
    if (!advanced) break;
  }
  return result;
}

bool lies_below(const Expr& value, const Expr& limit) {
  return provably_nonnegative(value) && provably_nonnegative(limit - 1 - value);
}

/// Long division, with the remainder moved into [0, b) where a whole number of divisors does that.
Division divide(const Expr& a, const Expr& b) {
  Division result = long_divide(a, b);
  const auto shift = [&](int64_t times) { result = {result.quotient + times, result.remainder - b * times}; };
  if (const auto divisor = b.constant()) {
    const Range range = result.remainder.range();
    const int64_t lowest = evaluate(AtomKind::FloorDiv, range.low, *divisor);
    const bool one_bucket =
        range.low > INT64_MIN && range.high < INT64_MAX && lowest == evaluate(AtomKind::FloorDiv, range.high, *divisor);
    shift(one_bucket ? lowest : evaluate(AtomKind::FloorDiv, result.remainder.constant_term(), *divisor));
  } else if (result.remainder.range().high < 0 && result.remainder.is_constant()) {
    if (result.remainder == -1) shift(-1);
  } else if (result.remainder.range().low < 0 && lies_below(result.remainder + b, b)) {
    shift(-1);
  }
  return result;
}

/// a = factor * high + low with 0 <= low < factor, and b = factor * divisor.
struct Factoring {
  Expr factor;
  Expr high;
  Expr low;
  Expr divisor;
};

std::optional<Factoring> cancel_common_factor(const Expr& a, const Expr& b) {
  std::vector<Expr> candidates;
  for (const int axis : a.symbols(SymbolKind::Axis)) {
    const auto stride = coefficient_of(a, {SymbolKind::Axis, axis});
    if (stride && !stride->uses(SymbolKind::Axis))
      add_unique(candidates, stride->range().high <= 0 ? -*stride : *stride);
  }
  int64_t content = b.constant_term();
  for (const Term& term : b.terms()) content = std::gcd(content, term.coefficient);
  for (const Term& term : a.terms()) {
    if (term.coefficient != INT64_MIN) add_unique(candidates, Expr(std::gcd(content, term.coefficient)));
  }
  for (const Expr& factor : candidates) {
    if (factor == 1 || factor == b || factor.range().low < 0) continue;
    const auto divisor = exact_div(b, factor);
    if (!divisor) continue;
    auto [high, low] = divide(a, factor);
    if (lies_below(low, factor)) return Factoring{factor, std::move(high), std::move(low), *divisor};
  }
  return std::nullopt;
}

/// The atom, if the expression is one of this kind with a positive divisor, plus a constant.
const Atom* shifted_atom(const Expr& expr, AtomKind kind) {
  if (expr.terms().size() != 1) return nullptr;
  const Term& term = expr.terms().front();
  if (term.coefficient != 1 || term.factors.size() != 1 || term.factors[0]->kind != kind) return nullptr;
  return term.factors[0]->operands[1].range().low >= 0 ? term.factors[0].get() : nullptr;
}

Range quotient_range(const Range& a, const Range& b) {
  if (b.low < 0) return {};
  const int64_t least = std::max<int64_t>(b.low, 1);
  const int64_t most = std::max<int64_t>(b.high, 1);
  return {a.low == INT64_MIN ? a.low : evaluate(AtomKind::FloorDiv, a.low, a.low < 0 ? least : most),
          a.high == INT64_MAX ? a.high : evaluate(AtomKind::FloorDiv, a.high, a.high < 0 ? most : least)};
}

Expr reduced_floor_div(const Expr& a, const Expr& b) {
  if (lies_below(a, b) || a == b - 1) return 0;
  if (const auto parts = cancel_common_factor(a, b)) return floor_div(parts->high, parts->divisor);
  if (const Atom* inner = shifted_atom(a, AtomKind::FloorDiv)) {
    const Expr& first = inner->operands[1];
    constexpr Range kSmall{0, INT32_MAX};
    if (!first.is_constant() || !b.is_constant() || (first.range().within(kSmall) && b.range().within(kSmall))) {
      return floor_div(inner->operands[0] + a.constant_term() * first, first * b);
    }
  }
  if (const Atom* inner = shifted_atom(a, AtomKind::Mod); inner != nullptr && a.constant_term() == 0) {
    if (const auto times = exact_div(inner->operands[1], b)) return mod(floor_div(inner->operands[0], b), *times);
  }
  // -x / b = -((x + b - 1) / b), so that rounding up has one form.
  if (b.is_constant() && !a.uses(SymbolKind::Axis) &&
      all_of(a.terms(), [](const Term& t) { return t.coefficient < 0; })) {
    return -floor_div(b - 1 - a, b);
  }
  return make_atom(AtomKind::FloorDiv, {a, b}, quotient_range(a.range(), b.range()));
}

int count_divisions(const Expr& expr) {
  int count = 0;
  for (const Term& term : expr.terms()) {
    for (const AtomPtr& factor : term.factors) {
      if ((factor->kind == AtomKind::FloorDiv || factor->kind == AtomKind::Mod) && factor->uses_index()) ++count;
    }
  }
  return count;
}

bool is_negative_constant(const Expr& b) { return b.is_constant() && b.constant_term() < 0; }

/// Such as a slice's step of INT64_MAX. The rules add the divisor to the dividend, which would overflow.
bool is_huge_constant(const Expr& b) {
  return b.is_constant() && !b.range().within({-kSizeRange.high, kSizeRange.high});
}

}  // namespace

std::optional<Expr> exact_div(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  auto [quotient, remainder] = long_divide(a, b, true);
  return remainder == 0 ? std::optional(std::move(quotient)) : std::nullopt;
}

Expr floor_div(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return evaluate(AtomKind::FloorDiv, a.constant_term(), b.constant_term());
  if (b == 1) return a;
  if (b == 0) return 0;
  if (is_huge_constant(b)) {
    const Range range = quotient_range(a.range(), b.range());
    return range.low == range.high ? range.low : make_atom(AtomKind::FloorDiv, {a, b}, range);
  }
  if (is_negative_constant(b)) return floor_div(-a, -b);
  if (b.range().low < 0) {
    const auto quotient = exact_div(a, b);
    return quotient ? *quotient : make_atom(AtomKind::FloorDiv, {a, b}, {});
  }
  const auto [quotient, remainder] = divide(a, b);
  return remainder == 0 ? quotient : quotient + reduced_floor_div(remainder, b);
}

Expr mod(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return evaluate(AtomKind::Mod, a.constant_term(), b.constant_term());
  if (b == 1 || b == 0) return 0;
  if (is_huge_constant(b)) {
    const int64_t divisor = b.constant_term();
    const Range range = divisor > 0 ? Range{0, divisor - 1} : Range{divisor + 1, 0};
    return a.range().within(range) ? a : make_atom(AtomKind::Mod, {a, b}, range);
  }
  if (is_negative_constant(b)) return -mod(-a, -b);
  if (b.range().low < 0) return exact_div(a, b) ? Expr(0) : make_atom(AtomKind::Mod, {a, b}, {});
  Expr rest = divide(a, b).remainder;
  if (rest == 0 || rest == b - 1 || lies_below(rest, b)) return rest;
  if (const auto parts = cancel_common_factor(rest, b))
    return parts->factor * mod(parts->high, parts->divisor) + parts->low;
  if (const Atom* inner = shifted_atom(rest, AtomKind::Mod); inner != nullptr && exact_div(inner->operands[1], b)) {
    return mod(inner->operands[0] + rest.constant_term(), b);
  }
  return make_atom(AtomKind::Mod, {rest, b}, {0, std::max<int64_t>(b.range().high, 1) - 1});
}

Expr recombine(const Expr& expr) {
  const int before = count_divisions(expr);
  if (before < 2) return expr;
  const auto expand = [&](const Atom* only) {
    return rewrite(expr, [&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind == AtomKind::Symbol) return std::nullopt;
      const auto& operands = atom.operands;
      if (atom.kind == AtomKind::Mod && atom.uses_index() && (only == nullptr || only == &atom)) {
        return operands[0] - operands[1] * floor_div(operands[0], operands[1]);
      }
      return make_atom(atom.kind, operands, atom.range, atom.function);
    });
  };
  if (const Expr all = expand(nullptr); count_divisions(all) == 0) return all;
  for (const Term& term : expr.terms()) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind != AtomKind::Mod || !factor->uses_index()) continue;
      if (const Expr one = expand(factor.get()); count_divisions(one) < before) return recombine(one);
    }
  }
  return expr;
}

}  // namespace symfuse::sym
