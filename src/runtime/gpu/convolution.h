#pragma once

#include <cstddef>

#include "runtime/gpu/gemm.h"

/// Products that a library of convolutions can compute.
namespace symfuse::runtime::gpu {

/// Dense filters of the shape [count, channels, taps].
struct Filters {
  int count = 0;
  int channels = 0;
  int taps = 0;
  auto operator<=>(const Filters&) const = default;
};

/// Over two axes of dense tensors, with as much padding at one end of an axis as at the other.
struct Convolution {
  struct Axis {
    int input = 1, taps = 1, output = 1, stride = 1, dilation = 1, pad = 0;
    auto operator<=>(const Axis&) const = default;
  };
  DType dtype = DType::Undefined;
  int batch = 1, groups = 1;
  int channels = 1, filters = 1;  // of one group
  std::array<Axis, 2> axes;
  bool input_is_channels_last = false;
  bool output_is_channels_last = false;
  auto operator<=>(const Convolution&) const = default;

  Filters filter_shape() const { return {groups * filters, channels, axes[0].taps * axes[1].taps}; }
};

/// The operand with the rows is the input. Nothing if, at these sizes, the loops are no such convolution.
std::optional<Convolution> plan_convolution(const GemmModel& model, std::span<const int64_t> registers);

/// The filters as [count, taps, channels].
std::vector<std::byte> with_channels_last(const void* elements, size_t bytes, const Filters& filters);

}  // namespace symfuse::runtime::gpu
