#pragma once

#include <cstddef>

#include "runtime/gpu/gemm.h"

/// Products that a library of convolutions can compute.
namespace symfuse::runtime::gpu {

/// A dense array of the shape [count, rows, columns].
struct Matrices {
  int count = 0;
  int rows = 0;
  int columns = 0;
  auto operator<=>(const Matrices&) const = default;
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
  bool filters_are_channels_last = false;
  bool output_is_channels_last = false;
  auto operator<=>(const Convolution&) const = default;

  /// To transpose these is to give the filters the other order.
  Matrices filter_matrices() const {
    const int taps = axes[0].taps * axes[1].taps;
    return {groups * filters, filters_are_channels_last ? taps : channels, filters_are_channels_last ? channels : taps};
  }
};

/// The operand with the rows is the input. Nothing if, at these sizes, the loops are no such convolution.
std::optional<Convolution> plan_convolution(const GemmModel& model, std::span<const int64_t> registers);

std::vector<std::byte> transposed(const void* elements, size_t bytes, const Matrices& shape);

}  // namespace symfuse::runtime::gpu
