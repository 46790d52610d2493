// Elementwise functions on symbolic values.
#include <array>

#include "base/algorithm.h"
#include "symbolic/expr.h"

namespace symfuse::sym {
namespace {

Range range_of_type(DType type) {
  if (is_float(type) || type == DType::UInt64) return {};
  return {lowest_scalar(type), highest_scalar(type)};
}

/// Whether this is arithmetic on sizes rather than on values that may wrap, such as a hash.
bool is_size_like(const Expr& expr) {
  constexpr size_t kMostTerms = 16;
  constexpr size_t kMostFactors = 8;
  const auto small = [](int64_t value) { return value > INT32_MIN && value < INT32_MAX; };
  return small(expr.constant_term()) && expr.terms().size() <= kMostTerms &&
         all_of(expr.terms(),
                [&](const Term& term) { return small(term.coefficient) && term.factors.size() <= kMostFactors; });
}

std::optional<Expr> decide_comparison(ScalarOp op, const Expr& a, const Expr& b) {
  const bool comparable = is_size_like(a) && is_size_like(b);
  const auto below = [&](const Expr& x, const Expr& y) {
    return x.range().high < y.range().low || (comparable && provably_nonnegative(y - x - 1));
  };
  const auto at_most = [&](const Expr& x, const Expr& y) {
    return x.range().high <= y.range().low || (comparable && provably_less_equal(x, y));
  };
  if (op == ScalarOp::Equal) {
    if (a == b) return 1;
    if (below(a, b) || below(b, a)) return 0;
  } else {
    if (op == ScalarOp::Less ? below(a, b) : at_most(a, b)) return 1;
    if (op == ScalarOp::Less ? at_most(b, a) : below(b, a)) return 0;
  }
  return std::nullopt;
}

std::optional<Expr> integer_arithmetic(ScalarOp op, const Expr& a, const Expr& b) {
  if (op == ScalarOp::Min) return min(a, b);
  if (op == ScalarOp::Max) return max(a, b);
  if (!is_size_like(a) || !is_size_like(b)) return std::nullopt;
  // The rules of division take a divisor to be nonzero, but here zero has a defined result.
  const bool positive_divisor = b.range().low > 0;
  switch (op) {
    case ScalarOp::Neg: return -a;
    case ScalarOp::Abs: return max(a, -a);
    case ScalarOp::Add: return a + b;
    case ScalarOp::Sub: return a - b;
    case ScalarOp::Mul: return a * b;
    case ScalarOp::Div:
      if (positive_divisor && provably_nonnegative(a)) return floor_div(a, b);
      return b.is_constant() ? exact_div(a, b) : std::nullopt;
    case ScalarOp::Rem: return positive_divisor && provably_nonnegative(a) ? std::optional(mod(a, b)) : std::nullopt;
    case ScalarOp::Mod: return positive_divisor ? std::optional(mod(a, b)) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Expr> simplify(TypedOp function, std::span<const Expr> operands) {
  const auto [op, operand, result] = function;
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  if (op == ScalarOp::Select) {
    if (a.is_constant()) return a != 0 ? operands[1] : b;
    return operands[1] == b ? std::optional(b) : std::nullopt;
  }
  if (op == ScalarOp::Cast && operand == result) return a;
  if (is_float(operand) || is_float(result) || (operand == DType::UInt64 && (a.range().low < 0 || b.range().low < 0))) {
    return std::nullopt;
  }
  if (is_comparison(op)) return decide_comparison(op, a, b);
  if (op == ScalarOp::Cast && result == DType::Bool && a.range().low > 0) return 1;
  const auto exact = op == ScalarOp::Cast ? std::optional(a) : integer_arithmetic(op, a, b);
  return exact && exact->range().within(range_of_type(result)) ? exact : std::nullopt;
}

Range result_range(TypedOp function, std::span<const Expr> operands) {
  const Range first = operands.front().range();
  const Range last = operands.back().range();
  if (function.op == ScalarOp::Select) {
    const Range other = operands[1].range();
    return {std::min(other.low, last.low), std::max(other.high, last.high)};
  }
  const bool divides = function.op == ScalarOp::Div || function.op == ScalarOp::Rem || function.op == ScalarOp::Mod;
  if (divides && is_signed(function.operand) && first.low >= 0 && last.low >= 0) return {0, first.high};
  return range_of_type(function.result);
}

}  // namespace

Expr apply(TypedOp function, std::span<const Expr> operands) {
  if (all_of(operands, [](const Expr& operand) { return operand.is_constant(); })) {
    std::array<Scalar, 3> values{};
    for (size_t k = 0; k < operands.size(); ++k) values[k] = operands[k].constant_term();
    return symfuse::evaluate(function, values[0], values[1], values[2]);
  }
  if (auto simpler = simplify(function, operands)) return *simpler;
  return make_atom(AtomKind::Apply, {operands.begin(), operands.end()}, result_range(function, operands), function);
}

}  // namespace symfuse::sym
