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

  static constexpr int kMostPoints = 10;  // more would round too coarsely

  /// Along one side of a patch, which has `outputs + taps - 1` points.
  static WinogradTransforms for_floats(int outputs, int taps);
  /// For 4 outputs of 3 taps. All coefficients are whole, and keep transformed bytes within 16 bits. The results come
  /// out kOddGain << kGainShift times too large, which is exact modulo 2^32.
  static WinogradTransforms for_bytes();

  static constexpr int kOddGain = 9;
  static constexpr int kGainShift = 6;
  static constexpr int32_t kInverseOddGain = 0x38e38e39;
  static_assert(static_cast<uint32_t>(int64_t{kInverseOddGain} * kOddGain) == 1);
  /// The largest sum that the gain leaves room for.
  static constexpr int32_t kLargestByteSum = INT32_MAX >> kGainShift;
};

}  // namespace symfuse::schedule
