#include "schedule/winograd_transforms.h"

#include <cmath>

#include "base/algorithm.h"

namespace symfuse::schedule {
namespace {

WinogradTransforms transforms_at(const WinogradTransforms::Row& points, int outputs) {
  const int taps = count_of(points) + 2 - outputs;
  WinogradTransforms result{.output = WinogradTransforms::Matrix(outputs)};
  for (size_t k = 0; k <= points.size(); ++k) {
    const bool at_infinity = k == points.size();
    WinogradTransforms::Row polynomial{1};
    double value = 1;
    for (size_t other = 0; other < points.size(); ++other) {
      if (other == k) continue;
      polynomial.insert(polynomial.begin(), 0);
      for (size_t power = 0; power + 1 < polynomial.size(); ++power)
        polynomial[power] -= points[other] * polynomial[power + 1];
      value *= at_infinity ? 1 : points[k] - points[other];
    }
    result.input.push_back(polynomial);
    const auto power = [&](int exponent, int highest) {
      return at_infinity ? static_cast<double>(exponent == highest) : std::pow(points[k], exponent);
    };
    result.weights.push_back(mapped(iota_range(0, taps), [&](int tap) { return power(tap, taps - 1) / value; }));
    for (int position = 0; position < outputs; ++position)
      result.output[position].push_back(power(position, outputs - 1));
  }
  return result;
}

}  // namespace

WinogradTransforms WinogradTransforms::for_floats(int outputs, int taps) {
  // Points near 1 and -1 keep the coefficients small, and so the rounding error.
  const Matrix magnitudes{{1}, {0.625, 1.5}, {1, 0.5, 2}, {0.75, 1.375, 0.375, 2.75}};
  const int finite = outputs + taps - 2;
  Row points{0};
  for (const double magnitude : magnitudes.at(finite / 2 - 1)) append(points, Row{magnitude, -magnitude});
  points.resize(finite);
  return transforms_at(points, outputs);
}

WinogradTransforms WinogradTransforms::for_bytes() {
  constexpr double kDenominator = 24;
  static_assert(kDenominator * kDenominator == kOddGain << kGainShift);
  WinogradTransforms result = transforms_at({0, 1, -1, 2, -2}, 4);
  for (Row& row : result.weights) {
    for (double& coefficient : row) coefficient = std::round(coefficient * kDenominator);
  }
  // At infinity that would take a weight past 16 bits, so the output's transform does a part of it.
  constexpr double kMoved = 4;
  result.weights.back().back() /= kMoved;
  result.output.back().back() *= kMoved;
  return result;
}

}  // namespace symfuse::schedule
