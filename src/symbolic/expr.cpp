// The canonical form, and the ring operations on it.
#include "symbolic/expr.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::sym {

struct Expr::Sum {
  std::vector<Term> terms;
  Range range{0, 0};
  uint64_t hash = 0;
  uint8_t symbol_kinds = 0;
  uint64_t axes = 0;  // see Atom
};

namespace {

[[noreturn]] void fail_on_overflow() { fail(ErrorCode::InvalidArgument, "a size overflows 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail_on_overflow();
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail_on_overflow();
  return result;
}

template <typename T>
int order(const T& a, const T& b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

int compare_factors(const Term& a, const Term& b) {
  if (const int by_degree = order(a.factors.size(), b.factors.size())) return by_degree;
  for (size_t k = 0; k < a.factors.size(); ++k) {
    if (const int by_factor = compare(*a.factors[k], *b.factors[k])) return by_factor;
  }
  return 0;
}

/// The last bit stands for all later axes too.
constexpr int kLastAxisBit = 63;

uint64_t bit_of(Symbol symbol) {
  return symbol.kind == SymbolKind::Axis ? uint64_t{1} << std::min<unsigned>(symbol.id, kLastAxisBit) : 0;
}

Expr symbol_atom(Symbol symbol, std::vector<Expr> operands, Range range) {
  const int kind = static_cast<int>(symbol.kind);
  return Expr(std::make_shared<const Atom>(Atom{.symbol = symbol,
                                                .operands = std::move(operands),
                                                .range = range,
                                                .hash = mix_hash(kind + 1, symbol.id),
                                                .symbol_kinds = static_cast<uint8_t>(1 << kind),
                                                .axes = bit_of(symbol)}));
}

void append_scaled(std::vector<Term>& terms, const Expr& expr, int64_t scale) {
  if (scale == 0) return;
  for (const Term& term : expr.terms()) terms.push_back({checked_multiply(term.coefficient, scale), term.factors});
}

Expr add_scaled(const Expr& a, const Expr& b, int64_t scale) {
  const int64_t constant = checked_add(a.constant_term(), checked_multiply(b.constant_term(), scale));
  if (a.is_constant() && b.is_constant()) return constant;
  if (b == 0) return a;
  if (a == 0 && scale == 1) return b;
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  append_scaled(terms, a, 1);
  append_scaled(terms, b, scale);
  return {constant, std::move(terms)};
}

}  // namespace

SYMFUSE_DEFINE_VALUE_MEMBERS(Expr);

Expr::Expr(AtomPtr atom) : Expr(0, {Term{1, {std::move(atom)}}}) {}

Expr::Expr(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  size_t kept = 0;
  for (size_t next = 0; next < terms.size(); ++next) {
    if (terms[next].factors.empty()) {
      constant_ = checked_add(constant_, terms[next].coefficient);
    } else if (kept > 0 && compare_factors(terms[kept - 1], terms[next]) == 0) {
      terms[kept - 1].coefficient = checked_add(terms[kept - 1].coefficient, terms[next].coefficient);
    } else if (kept++ != next) {
      terms[kept - 1] = std::move(terms[next]);
    }
  }
  terms.resize(kept);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (terms.empty()) return;

  auto sum = std::make_shared<Sum>();
  for (const Term& term : terms) {
    Range range{term.coefficient, term.coefficient};
    sum->hash = mix_hash(sum->hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      range = range * factor->range;
      sum->hash = mix_hash(sum->hash, factor->hash);
      sum->symbol_kinds |= factor->symbol_kinds;
      sum->axes |= factor->axes;
    }
    sum->range = sum->range + range;
  }
  sum->terms = std::move(terms);
  sum_ = std::move(sum);
}

Expr Expr::size(int id, Range range) { return symbol_atom({SymbolKind::Size, id}, {}, range); }

Expr Expr::index(Symbol symbol, const Expr& extent) {
  return symbol_atom(symbol, {extent}, {0, std::clamp<int64_t>(extent.range().high, 1, kSizeRange.high) - 1});
}

Expr make_atom(AtomKind kind, std::vector<Expr> operands, Range range, TypedOp function) {
  Atom atom{.kind = kind, .function = function, .operands = std::move(operands), .range = range};
  atom.hash = mix_hash(static_cast<uint64_t>(kind) << 32, function.code());
  for (const Expr& operand : atom.operands) {
    atom.hash = mix_hash(atom.hash, operand.hash());
    for (const Term& term : operand.terms()) {
      for (const AtomPtr& factor : term.factors) atom.axes |= factor->axes;
    }
    for (const SymbolKind used : {SymbolKind::Size, SymbolKind::Axis, SymbolKind::Indirect}) {
      if (operand.uses(used)) atom.symbol_kinds |= 1 << static_cast<int>(used);
    }
  }
  return Expr(std::make_shared<const Atom>(std::move(atom)));
}

std::span<const Term> Expr::terms() const { return sum_ ? sum_->terms : std::span<const Term>(); }

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

std::optional<Symbol> Expr::as_symbol() const {
  const Atom* atom = as_atom();
  return atom != nullptr && atom->kind == AtomKind::Symbol ? std::optional(atom->symbol) : std::nullopt;
}

Range Expr::range() const { return sum_ ? sum_->range + Range{constant_, constant_} : Range{constant_, constant_}; }

uint64_t Expr::hash() const { return mix_hash(sum_ ? sum_->hash : 0, constant_); }

bool Expr::uses(SymbolKind kind) const { return sum_ && (sum_->symbol_kinds >> static_cast<int>(kind) & 1) != 0; }

bool Expr::uses(Symbol symbol) const {
  if (symbol.kind == SymbolKind::Axis && (!sum_ || (sum_->axes & bit_of(symbol)) == 0)) return false;
  return uses(symbol.kind) && any_of(terms(), [&](const Term& term) {
           return any_of(term.factors, [&](const AtomPtr& factor) { return factor->uses(symbol); });
         });
}

bool Atom::uses(Symbol wanted) const {
  if (kind == AtomKind::Symbol) return symbol == wanted;
  return uses(wanted.kind) && any_of(operands, [&](const Expr& operand) { return operand.uses(wanted); });
}

std::vector<int> Expr::symbols(SymbolKind kind) const {
  std::vector<int> ids;
  if (!uses(kind)) return ids;
  if (kind == SymbolKind::Axis && sum_->axes >> kLastAxisBit == 0) {
    ids.reserve(std::popcount(sum_->axes));
    for (uint64_t rest = sum_->axes; rest != 0; rest &= rest - 1) ids.push_back(std::countr_zero(rest));
    return ids;
  }
  for_each_atom(*this, [&](const Atom& atom) {
    if (atom.kind == AtomKind::Symbol && atom.symbol.kind == kind) add_unique(ids, atom.symbol.id);
  });
  std::sort(ids.begin(), ids.end());
  return ids;
}

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (a.kind == AtomKind::Symbol) return order(a.symbol, b.symbol);
  if (a.hash != b.hash) return order(a.hash, b.hash);
  if (a.function != b.function) return order(a.function.code(), b.function.code());
  for (size_t k = 0; k < a.operands.size(); ++k) {
    if (const int by_operand = compare(a.operands[k], b.operands[k])) return by_operand;
  }
  return 0;
}

int compare(const Expr& a, const Expr& b) {
  const auto left = a.terms();
  const auto right = b.terms();
  if (left.size() != right.size()) return order(left.size(), right.size());
  for (size_t k = 0; left.data() != right.data() && k < left.size(); ++k) {
    if (const int by_factors = compare_factors(left[k], right[k])) return by_factors;
    if (const int by_coefficient = order(left[k].coefficient, right[k].coefficient)) return by_coefficient;
  }
  return order(a.constant_term(), b.constant_term());
}

bool operator==(const Expr& a, const Expr& b) {
  if (a.constant_ != b.constant_) return false;
  return a.sum_ == b.sum_ || (a.sum_ && b.sum_ && a.sum_->hash == b.sum_->hash && compare(a, b) == 0);
}

Expr operator+(const Expr& a, const Expr& b) { return add_scaled(a, b, 1); }
Expr operator-(const Expr& a, const Expr& b) { return add_scaled(a, b, -1); }
Expr operator-(const Expr& a) { return add_scaled(0, a, -1); }

Expr operator*(const Expr& a, const Expr& b) {
  constexpr size_t kMostTerms = 1 << 14;
  if (a.is_constant()) return add_scaled(0, b, a.constant_term());
  if (b.is_constant()) return add_scaled(0, a, b.constant_term());
  if (a.terms().size() * b.terms().size() > kMostTerms) {
    fail(ErrorCode::Unsupported, "a size expression has more than {} terms", kMostTerms);
  }
  std::vector<Term> terms;
  append_scaled(terms, a, b.constant_term());
  append_scaled(terms, b, a.constant_term());
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(Term{checked_multiply(left.coefficient, right.coefficient), {}});
      term.factors.reserve(left.factors.size() + right.factors.size());
      std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(), right.factors.end(),
                 std::back_inserter(term.factors),
                 [](const AtomPtr& x, const AtomPtr& y) { return compare(*x, *y) < 0; });
    }
  }
  return {checked_multiply(a.constant_term(), b.constant_term()), std::move(terms)};
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result *= factor;
  return result;
}

std::optional<Expr> coefficient_of(const Expr& expr, Symbol symbol) {
  std::vector<Term> terms;
  for (const Term& term : expr.terms()) {
    int position = -1;
    for (int k = 0; k < count_of(term.factors); ++k) {
      if (!term.factors[k]->uses(symbol)) continue;
      if (position >= 0 || term.factors[k]->kind != AtomKind::Symbol) return std::nullopt;
      position = k;
    }
    if (position < 0) continue;
    Term& rest = terms.emplace_back(term);
    rest.factors.erase(rest.factors.begin() + position);
  }
  return Expr(0, std::move(terms));
}

}  // namespace symfuse::sym
