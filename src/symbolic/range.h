#pragma once

#include <algorithm>
#include <cstdint>

namespace symfuse::sym {

/// An inclusive interval. Arithmetic saturates, and the extremes of int64 stand for "unbounded".
struct Range {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;

  bool operator==(const Range&) const = default;
  bool within(const Range& other) const { return low >= other.low && high <= other.high; }
  Range intersect(const Range& other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
};

/// What a tensor's dimension may be.
constexpr Range kSizeRange{0, int64_t{1} << 58};

namespace detail {

constexpr int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, INT64_MIN, INT64_MAX));
}

constexpr __int128 bound_product(int64_t a, int64_t b) {
  const bool unbounded = a == INT64_MIN || a == INT64_MAX || b == INT64_MIN || b == INT64_MAX;
  const __int128 product = static_cast<__int128>(a) * b;
  if (!unbounded || product == 0) return product;
  return product < 0 ? INT64_MIN : INT64_MAX;
}

}  // namespace detail

constexpr Range operator+(const Range& a, const Range& b) {
  using detail::saturate;
  return {a.low == INT64_MIN || b.low == INT64_MIN ? INT64_MIN : saturate(static_cast<__int128>(a.low) + b.low),
          a.high == INT64_MAX || b.high == INT64_MAX ? INT64_MAX : saturate(static_cast<__int128>(a.high) + b.high)};
}

constexpr Range operator*(const Range& a, const Range& b) {
  using detail::bound_product;
  const auto [low, high] = std::minmax({bound_product(a.low, b.low), bound_product(a.low, b.high),
                                        bound_product(a.high, b.low), bound_product(a.high, b.high)});
  return {detail::saturate(low), detail::saturate(high)};
}

}  // namespace symfuse::sym
