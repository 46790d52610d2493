#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "symfuse/dtype.h"

/// Products that a BLAS can compute.
namespace symfuse::runtime::gpu {

enum class GemmAxis : uint8_t { Row, Column, Depth, Batch };

/// Loops that add the products of two arrays to a third, all at linear offsets. Starts, extents and strides are
/// registers.
struct GemmModel {
  struct Access {
    int array = 0;  // its position among the group's inputs or outputs
    DType dtype = DType::Undefined;
    int start = 0;
  };
  struct Loop {
    GemmAxis axis = GemmAxis::Batch;
    int extent = 0;
    std::array<int, 3> strides{};
  };
  /// The first operand is 0 where its start, plus each loop's index times its factor, is negative.
  struct Condition {
    int start = 0;
    std::vector<int> factors;
  };
  std::array<Access, 3> accesses;  // the operand with the rows, that with the columns, and the result
  std::vector<Loop> loops;
  bool is_convolution = false;
  std::vector<Condition> conditions;  // of a convolution
};

/// C[m, n] = A[m, k] B[k, n] for each of `batch`, in BLAS's column-major terms and counted in elements.
struct Gemm {
  struct Matrix {
    int array = 0;
    DType dtype = DType::Undefined;
    int64_t start = 0;
    bool transposed = false;
    int64_t leading = 0;
    int64_t batch_stride = 0;
    bool operator==(const Matrix&) const = default;
  };
  Matrix a, b, c;
  int64_t m = 0, n = 0, k = 0, batch = 0;
  bool operator==(const Gemm&) const = default;
};

/// Nothing if one call cannot express the strides at these sizes, or if there is nothing to multiply.
std::optional<Gemm> plan_gemm(const GemmModel& model, std::span<const int64_t> registers);

}  // namespace symfuse::runtime::gpu
