#include "symbolic/shape_env.h"

#include <numeric>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::sym {
namespace {

bool contains_atom(const Expr& expr, const Atom& wanted) {
  bool found = false;
  for_each_atom(expr, [&](const Atom& atom) { found = found || compare(atom, wanted) == 0; });
  return found;
}

/// Divides out the common divisor of all coefficients.
Expr primitive_part(const Expr& expr) {
  int64_t divisor = expr.constant_term();
  for (const Term& term : expr.terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor > 1 ? floor_div(expr, divisor) : expr;
}

bool is_huge(const Expr& expr) {
  return expr.constant_term() > kSizeRange.high * 2 || expr.constant_term() < -kSizeRange.high * 2;
}

}  // namespace

Expr ShapeEnv::create_symbol(SymbolInfo info, Range range) {
  symbols_.push_back(std::move(info));
  return Expr::size(count_of(symbols_) - 1, range);
}

SymbolNames ShapeEnv::names() const {
  return [this](Symbol symbol) {
    return symbol.kind == SymbolKind::Size ? symbols_[symbol.id].name : to_string(Expr::index(symbol, 1));
  };
}

bool ShapeEnv::is_unsettled(const Expr& expr) const {
  const auto failed = failures_.find(context_);
  return failed != failures_.end() &&
         any_of(expr.symbols(SymbolKind::Size), [&](int id) { return failed->second.contains(symbols_[id].name); });
}

Expr ShapeEnv::simplify(const Expr& expr) const {
  if (expr.is_constant() || replacements_.empty()) return expr;
  // Indices are equal whatever their extents, so only expressions without them can be remembered.
  const bool sizes_only = !expr.uses(SymbolKind::Axis) && !expr.uses(SymbolKind::Indirect);
  if (const auto known = simplified_.find(expr); sizes_only && known != simplified_.end()) return known->second;
  const AtomRule rule = [&](const Atom& atom) -> std::optional<Expr> {
    for (auto [entry, end] = replacements_.equal_range(atom.hash); entry != end; ++entry) {
      const auto& [replaced, value] = entry->second;
      if (compare(*replaced, atom) != 0) continue;
      const Atom* narrowed = value.as_atom();
      const bool already_narrow =
          narrowed != nullptr && compare(*narrowed, atom) == 0 && atom.range.within(narrowed->range);
      return already_narrow ? std::nullopt : std::optional(value);
    }
    return std::nullopt;
  };
  // Rebuilding an atom over new operands can give one that has a replacement of its own.
  constexpr int kMostRounds = 8;
  Expr result = expr;
  for (int round = 0; round < kMostRounds; ++round) {
    const Expr before = std::exchange(result, rewrite(result, rule));
    if (result == before) break;
  }
  if (sizes_only) simplified_.emplace(expr, result);
  return result;
}

Shape ShapeEnv::simplify(const Shape& shape) const {
  return mapped(shape, [&](const Expr& size) { return simplify(size); });
}

int64_t ShapeEnv::hint(const Expr& expr) const {
  return evaluate(expr, [&](Symbol symbol) { return symbols_[symbol.id].hint; });
}

bool ShapeEnv::holds_for_hints(const Condition& condition) const {
  return holds(condition.relation, hint(condition.left), hint(condition.right));
}

std::optional<bool> ShapeEnv::known(const Condition& condition) const {
  const Relation relation = condition.relation;
  if (condition.left == condition.right) return relation != Relation::NotEqual;
  const Expr left = simplify(condition.left);
  const Expr right = simplify(condition.right);
  if (left.range().high < right.range().low) return relation != Relation::Equal;
  if (left.range().low > right.range().high) return relation == Relation::NotEqual;
  if (left == right) return relation != Relation::NotEqual;
  if (is_huge(left) || is_huge(right)) return std::nullopt;

  const auto nonnegative = [&](const Expr& expr) {
    return provably_nonnegative(expr) || any_of(nonnegative_, [&](const Expr& fact) {
             return expr.terms().size() >= fact.terms().size() && (expr - fact).range().low >= 0;
           });
  };
  const Expr gap = right - left;
  if (relation == Relation::LessEqual) {
    if (nonnegative(gap)) return true;
    return nonnegative(-gap - 1) ? std::optional(false) : std::nullopt;
  }
  const Expr reduced = primitive_part(gap);
  const auto listed = [&](const std::vector<Expr>& facts) {
    return contains(facts, reduced) || contains(facts, -reduced);
  };
  if (listed(zero_)) return relation == Relation::Equal;
  if (listed(nonzero_) || nonnegative(gap - 1) || nonnegative(-gap - 1)) return relation == Relation::NotEqual;
  return std::nullopt;
}

bool ShapeEnv::decide(const Condition& condition) {
  if (const auto truth = known(condition)) return *truth;
  const bool truth = holds_for_hints(condition);
  add_guard({Guard::Kind::Expectation, truth ? condition : negation(condition), context_, {}});
  return truth;
}

int64_t ShapeEnv::specialize(const Expr& expr) {
  const int64_t value = hint(expr);
  decide(equal(expr, value));
  return value;
}

void ShapeEnv::require(const Condition& condition, std::string what) {
  if (proves(condition)) return;
  Guard guard{Guard::Kind::Assertion, condition, context_, std::move(what)};
  if (!holds_for_hints(condition)) {
    guard.where.clear();  // whoever set the context adds it to every error
    const GuardProgram broken = compile_guards({&guard, 1}, names());
    const GuardProgram::Failure failure{broken.checks.data(), hint(condition.left), hint(condition.right)};
    const std::string message = failure.describe();
    if (simplify(condition.left).is_constant() && simplify(condition.right).is_constant())
      throw FixedSizesError(message);
    fail(ErrorCode::InvalidArgument, "{}", message);
  }
  add_guard(std::move(guard));
}

void ShapeEnv::add_guard(Guard guard) {
  auto& [left, relation, right] = guard.condition;
  left = simplify(left);
  right = simplify(right);
  const Condition condition = guard.condition;
  guards_.push_back(std::move(guard));
  if (is_huge(condition.left) || is_huge(condition.right)) {
    const bool pins_atom = condition.relation == Relation::Equal && condition.left.as_atom() != nullptr;
    if (pins_atom && condition.right.is_constant()) replace(condition.left.terms()[0].factors[0], condition.right);
    return;
  }
  const Expr gap = primitive_part(condition.right - condition.left);
  if (condition.relation == Relation::Equal) {
    learn_equal(gap);
  } else if (condition.relation == Relation::LessEqual) {
    learn_nonnegative(gap);
  } else if (provably_nonnegative(gap)) {
    learn_nonnegative(gap - 1);
  } else if (provably_nonnegative(-gap)) {
    learn_nonnegative(-gap - 1);
  } else {
    nonzero_.push_back(gap);
  }
}

void ShapeEnv::learn_equal(const Expr& difference) {
  // Terms are sorted, so the last that can be solved for is the most derived atom, or else the newest symbol.
  const auto terms = difference.terms();
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
    if (term->factors.size() != 1 || std::abs(term->coefficient) != 1) continue;
    const AtomPtr atom = term->factors[0];
    const Expr value = (as_expr(*term) - difference) * term->coefficient;
    if (contains_atom(value, *atom)) continue;
    // A size that became a difference would lose its known sign, and make every stride a longer sum.
    if (atom->kind == AtomKind::Symbol && atom->range.low >= 0 && value.range().low < 0) continue;
    replace(atom, value);
    if (value.range().low < atom->range.low) learn_nonnegative(value - atom->range.low);
    if (atom->range.high < kSizeRange.high && value.range().high > atom->range.high) {
      learn_nonnegative(atom->range.high - value);
    }
    return;
  }
  zero_.push_back(difference);
}

void ShapeEnv::learn_nonnegative(const Expr& expr) {
  if (expr.terms().size() == 1) {
    const Term term = expr.terms()[0];
    const int64_t constant = expr.constant_term();
    if (term.factors.size() == 1) {
      const int64_t bound = evaluate(AtomKind::FloorDiv, constant, std::abs(term.coefficient));
      narrow(term.factors[0], term.coefficient > 0 ? Range{-bound, INT64_MAX} : Range{INT64_MIN, bound});
      return;
    }
    const bool positive_product = term.coefficient > 0 && constant < 0 &&
                                  all_of(term.factors, [](const AtomPtr& factor) { return factor->range.low >= 0; });
    if (positive_product) {
      for (const AtomPtr& factor : term.factors) narrow(factor, {1, INT64_MAX});
    }
  }
  if (!expr.is_constant()) nonnegative_.push_back(expr);
}

void ShapeEnv::narrow(const AtomPtr& atom, Range range) {
  range = range.intersect(atom->range);
  if (range == atom->range) return;
  if (range.low == range.high) {
    replace(atom, range.low);
    return;
  }
  auto narrowed = std::make_shared<Atom>(*atom);
  narrowed->range = range;
  replace(atom, Expr(narrowed));
}

void ShapeEnv::replace(const AtomPtr& atom, const Expr& value) {
  const AtomRule rule = [&](const Atom& other) {
    return compare(other, *atom) == 0 ? std::optional(value) : std::nullopt;
  };
  if (atom->kind == AtomKind::Symbol && !replacement_symbols_.contains(atom->symbol.id)) {
    replacements_.emplace(atom->hash, std::pair(atom, value));
  } else {
    rebuild_replacements(atom, value, rule);
  }
  for (const Expr& side : {Expr(atom), value}) {
    for (const int id : side.symbols(SymbolKind::Size)) replacement_symbols_.insert(id);
  }
  simplified_.clear();
  for (auto* facts : {&zero_, &nonzero_, &nonnegative_}) {
    for (Expr& fact : *facts) fact = rewrite(fact, rule);
  }
}

void ShapeEnv::rebuild_replacements(const AtomPtr& atom, const Expr& value, const AtomRule& rule) {
  // What was known of a derived atom also holds for the form that it takes from now on.
  std::vector<std::pair<AtomPtr, Expr>> entries;
  for (const auto& [hash, entry] : replacements_) {
    const auto& [key, known] = entry;
    const Expr updated = rewrite(known, rule);
    if (compare(*key, *atom) != 0) entries.emplace_back(key, updated);
  }
  entries.emplace_back(atom, value);
  const size_t direct = entries.size();
  for (size_t k = 0; k + 1 < direct; ++k) {
    const Expr key = rewrite(Expr(entries[k].first), rule);
    const Atom* renamed = key.as_atom();
    if (renamed == nullptr || renamed->kind == AtomKind::Symbol || contains_atom(entries[k].second, *renamed)) continue;
    entries.emplace_back(key.terms()[0].factors[0], entries[k].second);
  }
  // Of two entries for one atom, the one kept must not depend on the order of the hash table.
  std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) {
    const int by_key = compare(*a.first, *b.first);
    return by_key != 0 ? by_key < 0 : compare(a.second, b.second) < 0;
  });
  replacements_.clear();
  for (size_t k = 0; k < entries.size(); ++k) {
    if (k == 0 || compare(*entries[k - 1].first, *entries[k].first) != 0) {
      replacements_.emplace(entries[k].first->hash, entries[k]);
    }
  }
}

}  // namespace symfuse::sym
