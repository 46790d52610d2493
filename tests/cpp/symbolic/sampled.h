#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <optional>
#include <random>
#include <vector>

#include "symbolic/expr.h"

// Expressions that carry their values at many points, worked out by plain arithmetic, to check the simplifier against.

namespace symfuse::sym {

/// How many seeds a property gets. SYMFUSE_TEST_EFFORT multiplies it.
inline int seed_count(int usual) {
  const char* effort = std::getenv("SYMFUSE_TEST_EFFORT");
  return effort != nullptr ? usual * std::stoi(effort) : usual;
}

struct Sampled {
  static constexpr int kPoints = 216;
  /// Nothing where an index has no values or a divisor is zero.
  using Values = std::vector<std::optional<int64_t>>;

  Sampled(int64_t constant) : expr(constant), values(kPoints, constant) {}  // NOLINT(google-explicit-constructor)
  Sampled(Expr expr, Values values) : expr(std::move(expr)), values(std::move(values)) {}

  Expr expr;
  Values values;
};

template <typename Function>
Sampled combine(Expr expr, const Sampled& a, const Sampled& b, Function function) {
  constexpr int64_t kLargest = int64_t{1} << 24;  // so that nothing overflows
  Sampled::Values values(Sampled::kPoints);
  for (int point = 0; point < Sampled::kPoints; ++point) {
    if (a.values[point] && b.values[point]) values[point] = function(*a.values[point], *b.values[point]);
    if (values[point] && std::abs(*values[point]) > kLargest) values[point].reset();
  }
  return {std::move(expr), std::move(values)};
}

inline Sampled operator+(const Sampled& a, const Sampled& b) { return combine(a.expr + b.expr, a, b, std::plus()); }
inline Sampled operator-(const Sampled& a, const Sampled& b) { return combine(a.expr - b.expr, a, b, std::minus()); }
inline Sampled operator*(const Sampled& a, const Sampled& b) {
  return combine(a.expr * b.expr, a, b, std::multiplies());
}
inline std::optional<int64_t> plain_quotient(int64_t a, int64_t b) {
  if (b == 0) return std::nullopt;
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}
inline Sampled operator/(const Sampled& a, const Sampled& b) {
  return combine(floor_div(a.expr, b.expr), a, b, plain_quotient);
}
inline Sampled operator%(const Sampled& a, const Sampled& b) {
  return combine(mod(a.expr, b.expr), a, b, [](int64_t x, int64_t y) {
    const auto quotient = plain_quotient(x, y);
    return quotient ? std::optional(x - *quotient * y) : std::nullopt;
  });
}
inline Sampled least(const Sampled& a, const Sampled& b) {
  return combine(min(a.expr, b.expr), a, b, [](int64_t x, int64_t y) { return std::min(x, y); });
}
inline Sampled greatest(const Sampled& a, const Sampled& b) {
  return combine(max(a.expr, b.expr), a, b, [](int64_t x, int64_t y) { return std::max(x, y); });
}

/// The symbols of one test case. The first three sizes run through all their combinations from 0 to 5.
class Sampler {
 public:
  explicit Sampler(int seed) : random_(seed) {
    for (int id = 0, stride = 1; id < 4; ++id, stride *= 6) {
      Sampled::Values values(Sampled::kPoints);
      for (int point = 0; point < Sampled::kPoints; ++point) {
        values[point] = id < 3 ? point / stride % 6 : between(-9, 9);
      }
      sizes_.emplace_back(Expr::size(id, id < 3 ? kSizeRange : Range{}), std::move(values));
    }
  }

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  template <typename Items>
  auto pick(const Items& items) {
    return items[between(0, static_cast<int>(std::size(items)) - 1)];
  }

  /// The fourth is an element of an input, and may be negative.
  const std::vector<Sampled>& sizes() const { return sizes_; }

  /// A new index, often at one of its ends.
  Sampled axis(const Sampled& extent) {
    const Expr symbol = Expr::axis(static_cast<int>(axes_.size()), extent.expr);
    return axes_.emplace_back(combine(symbol, extent, extent, [&](int64_t size, int64_t) -> std::optional<int64_t> {
      if (size <= 0) return std::nullopt;
      const int last = static_cast<int>(size) - 1;
      return between(0, 1) == 0 ? between(0, last) : between(0, 1) * last;
    }));
  }

  /// Like a dimension of a tensor.
  Sampled dimension() {
    const Sampled& size = sizes_[between(0, 2)];
    switch (between(0, 9)) {
      case 0: return size + between(1, 3);
      case 1: return size * between(2, 4);
      case 2: return size + sizes_[between(0, 2)];
      case 3: return (size + between(0, 2)) / between(2, 3);
      case 4:
      case 5:
      case 6: return between(1, 6);
      default: return size;
    }
  }

  /// A random operation on two of the expressions, or on one and a constant.
  Sampled derive(const std::vector<Sampled>& pool) {
    const Sampled a = pick(pool);
    const Sampled b = between(0, 2) == 0 ? Sampled(between(-3, 8)) : pick(pool);
    switch (between(0, 10)) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return b - a;
      case 3: return a * b;
      case 4: return a * b + pick(pool);
      case 5:
      case 6: return a / b;
      case 7:
      case 8: return a % b;
      case 9: return least(a, b);
      default: return greatest(a, b);
    }
  }

  int64_t value_at(const Expr& expr, int point) const {
    return evaluate(expr, [&](Symbol symbol) {
      return (symbol.kind == SymbolKind::Size ? sizes_ : axes_)[symbol.id].values[point].value_or(0);
    });
  }

  /// The sizes at one point.
  std::vector<int64_t> sizes_at(int point) const {
    std::vector<int64_t> values;
    for (const Sampled& size : sizes_) values.push_back(size.values[point].value_or(0));
    return values;
  }

  /// Whether the expression has the plain values, and its range and proofs allow them.
  testing::AssertionResult agrees(const Expr& expr, const Sampled::Values& values) const {
    const bool nonnegative = provably_nonnegative(expr);
    const bool nonpositive = provably_nonnegative(-expr);
    for (int point = 0; point < Sampled::kPoints; ++point) {
      if (!values[point]) continue;
      const int64_t value = *values[point];
      const char* fault = nullptr;
      if (!Range{value, value}.within(expr.range())) fault = "its range excludes ";
      if ((nonnegative && value < 0) || (nonpositive && value > 0)) fault = "its proven sign excludes ";
      if (value_at(expr, point) != value) fault = "it differs from ";
      if (fault == nullptr) continue;
      return testing::AssertionFailure() << to_string(expr) << ": " << fault << value << " at "
                                         << testing::PrintToString(sizes_at(point));
    }
    return testing::AssertionSuccess();
  }
  testing::AssertionResult agrees(const Sampled& sampled) const { return agrees(sampled.expr, sampled.values); }

 private:
  std::mt19937 random_;
  std::vector<Sampled> sizes_;
  std::vector<Sampled> axes_;
};

/// Keeps random expressions from growing without bound.
inline bool is_small(const Expr& expr) { return !expr.is_constant() && to_string(expr).size() < 70; }

}  // namespace symfuse::sym
