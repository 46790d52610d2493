#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "loop/graph.h"

/// Contractions that a BLAS can compute.
namespace symfuse::schedule::gpu {

/// Gives each float contraction over one axis operands and a result that lie in memory. It leaves alone those whose
/// operands would grow by that: quantized ones, and windows.
loop::Graph isolate_gemms(const loop::Graph& graph);

/// A store of a contraction of two loads, whose offsets are all linear.
struct GemmPattern {
  struct Access {
    int array = 0;  // the index of its Data or Output
    DType dtype = DType::Undefined;
    sym::Expr start;
  };
  struct Loop {
    enum class Role : uint8_t { Row, Column, Depth, Batch };
    Role role = Role::Batch;
    sym::Expr extent;
    std::array<sym::Expr, 3> strides;
  };
  std::array<Access, 3> accesses;  // the operand with the rows, that with the columns, and the result
  std::vector<Loop> loops;
};
std::optional<GemmPattern> match_gemm(const loop::Graph& graph, loop::NodeId store);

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
std::optional<Gemm> plan_gemm(const GemmPattern& pattern, std::span<const int64_t> sizes);

}  // namespace symfuse::schedule::gpu
