#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/out_of_line.h"
#include "base/scalar_op.h"
#include "symbolic/range.h"

namespace symfuse::sym {

enum class SymbolKind : uint8_t {
  Size,      // fixed during a run: a dimension, or an element of a value-dependent input
  Axis,      // a loop or tensor index
  Indirect,  // an index that was read from memory
};

struct Symbol {
  SymbolKind kind = SymbolKind::Size;
  int id = 0;
  auto operator<=>(const Symbol&) const = default;
};

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 0;
  std::vector<AtomPtr> factors;
};

/// An immutable integer expression in canonical form: a constant plus a sorted sum of terms. Equal forms have equal
/// values, and every operation simplifies as far as the ranges of the symbols allow.
class Expr {
 public:
  Expr() = default;
  Expr(int64_t constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor): numbers are expressions
  explicit Expr(AtomPtr atom);
  /// Sorts and combines the terms.
  Expr(int64_t constant, std::vector<Term> terms);
  SYMFUSE_DECLARE_VALUE_MEMBERS(Expr);

  static Expr size(int id, Range range = kSizeRange);
  /// An index in [0, extent). Its identity is its kind and id alone.
  static Expr index(Symbol symbol, const Expr& extent);
  static Expr axis(int id, const Expr& extent) { return index({SymbolKind::Axis, id}, extent); }

  bool is_constant() const { return !sum_; }
  std::optional<int64_t> constant() const { return sum_ ? std::nullopt : std::optional(constant_); }
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom, if the expression is nothing but one.
  const Atom* as_atom() const;
  std::optional<Symbol> as_symbol() const;

  Range range() const;
  uint64_t hash() const;
  bool uses(SymbolKind kind) const;
  bool uses(Symbol symbol) const;
  /// The ids of the symbols of one kind, ascending. Extents of indices are not searched.
  std::vector<int> symbols(SymbolKind kind) const;

  friend bool operator==(const Expr& a, const Expr& b);

 private:
  struct Sum;
  int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

enum class AtomKind : uint8_t { Symbol, FloorDiv, Mod, Min, Max, Apply };

/// What a polynomial cannot look into.
struct Atom {
  AtomKind kind = AtomKind::Symbol;
  Symbol symbol;
  TypedOp function;            // of Apply
  std::vector<Expr> operands;  // of an index symbol: its extent
  Range range;
  uint64_t hash = 0;
  uint8_t symbol_kinds = 0;  // bit set
  uint64_t axes = 0;         // a bit for each axis that it uses, since passes ask that all the time

  bool uses(SymbolKind wanted) const { return (symbol_kinds >> static_cast<int>(wanted) & 1) != 0; }
  bool uses(Symbol wanted) const;
  bool uses_index() const { return uses(SymbolKind::Axis) || uses(SymbolKind::Indirect); }
};

/// An atom exactly as given; the functions below simplify first.
Expr make_atom(AtomKind kind, std::vector<Expr> operands, Range range, TypedOp function = {});

/// Total orders that depend on structure alone: negative, zero or positive.
int compare(const Atom& a, const Atom& b);
int compare(const Expr& a, const Expr& b);

struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr.hash(); }
};

/// These throw when a coefficient overflows.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }
Expr product(std::span<const Expr> factors);
inline Expr as_expr(const Term& term) { return {0, {term}}; }

/// Division rounds down and the remainder has the sign of the divisor. A zero divisor gives some value, never a trap.
Expr floor_div(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
inline Expr ceil_div(const Expr& a, const Expr& b) { return -floor_div(-a, b); }
/// a / b, if b divides a whatever the symbols are.
std::optional<Expr> exact_div(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
inline Expr clamp(const Expr& value, const Expr& low, const Expr& high) { return min(max(value, low), high); }

/// An elementwise function of expressions that hold Scalars, floats included, with the rounding and wrapping that a
/// kernel would give. Integer arithmetic stays polynomial where it can.
Expr apply(TypedOp function, std::span<const Expr> operands);

/// True only if it holds for all values of the symbols. False may mean "unknown".
bool provably_nonnegative(const Expr& expr);
inline bool provably_less_equal(const Expr& a, const Expr& b) { return provably_nonnegative(b - a); }

/// c such that expr = c * symbol + rest, where neither c nor rest uses the symbol; nothing if there is none.
std::optional<Expr> coefficient_of(const Expr& expr, Symbol symbol);

/// Joins (x / n) * n + x % n back into x, as happens when a reshaped index is flattened again.
Expr recombine(const Expr& expr);

/// Replaces atoms, outermost first, and simplifies again. Replacements are not searched for further matches.
using AtomRule = std::function<std::optional<Expr>(const Atom&)>;
Expr rewrite(const Expr& expr, const AtomRule& rule);
Expr substitute(const Expr& expr, Symbol symbol, const Expr& value);
/// Replaces symbol k of one kind by values[k].
Expr substitute(const Expr& expr, SymbolKind kind, std::span<const Expr> values);
/// The atom of this kind over other operands, simplified.
Expr with_operands(const Atom& atom, std::span<const Expr> operands);
/// Visits each distinct atom, outermost first.
void for_each_atom(const Expr& expr, const std::function<void(const Atom&)>& visit);

/// Arithmetic wraps here; a SizeProgram detects overflow.
int64_t evaluate(const Expr& expr, const std::function<int64_t(Symbol)>& value_of);
int64_t evaluate(AtomKind kind, int64_t a, int64_t b);

/// In Python's syntax. Without names, symbols read s0, i0 and x0 by kind.
using SymbolNames = std::function<std::string(Symbol)>;
std::string to_string(const Expr& expr, const SymbolNames& names = {});

using Shape = std::vector<Expr>;
std::string to_string(const Shape& shape, const SymbolNames& names = {});
/// Row-major strides.
Shape dense_strides(const Shape& shape);
/// The sum of index[k] * strides[k].
Expr linear_offset(std::span<const Expr> index, std::span<const Expr> strides);
/// Axis k with extent shape[k], for each k; 0 where the extent is 1.
std::vector<Expr> identity_index(const Shape& shape);
/// The position in shape `to` of the element that lies at `index` in shape `from`, both read row-major.
std::vector<Expr> reshape_index(std::span<const Expr> index, const Shape& from, const Shape& to);
std::optional<std::vector<int64_t>> static_shape(const Shape& shape);

}  // namespace symfuse::sym
