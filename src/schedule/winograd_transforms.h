#pragma once

#include <cstdint>
#include <vector>

namespace symfuse::schedule {

/// Polynomial multiplication by evaluation at a few points and at infinity (Toom and Cook), transposed into a filter.
struct WinogradTransforms {
  using Row = std::vector<double>;
  using Matrix = std::vector<Row>;

  Matrix input;
  Matrix weights;
  Matrix output;

  /// For patches of 2 or 4 outputs along each side.
  static WinogradTransforms for_floats(int outputs);
  /// For 4 outputs. All coefficients are whole, and keep transformed bytes within 16 bits. The results come out
  /// kOddGain << kGainShift times too large, which is exact modulo 2^32.
  static WinogradTransforms for_bytes();

  static constexpr int kOddGain = 9;
  static constexpr int kGainShift = 6;
  static constexpr int32_t kInverseOddGain = 0x38e38e39;
  static_assert(static_cast<uint32_t>(int64_t{kInverseOddGain} * kOddGain) == 1);
  /// The largest sum that the gain leaves room for.
  static constexpr int32_t kLargestByteSum = INT32_MAX >> kGainShift;
};

}  // namespace symfuse::schedule
