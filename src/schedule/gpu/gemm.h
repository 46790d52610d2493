#pragma once

#include <array>
#include <optional>
#include <vector>

#include "loop/graph.h"
#include "runtime/gpu/gemm.h"

/// Contractions that a BLAS, or a library of convolutions, can compute.
namespace symfuse::schedule::gpu {

/// Gives each float contraction over one axis operands and a result that lie in memory. It leaves alone those whose
/// operands would grow by that: quantized ones, and windows. `with_convolutions` gives a result in memory to those that
/// load their windows, channels last and in the type of their operands.
loop::Graph isolate_gemms(const loop::Graph& graph, bool with_convolutions);

/// A store of a contraction of two loads, whose offsets are all linear.
struct GemmPattern {
  struct Access {
    int array = 0;  // the index of its Data or Output
    DType dtype = DType::Undefined;
    sym::Expr start;
  };
  struct Loop {
    runtime::gpu::GemmAxis axis = runtime::gpu::GemmAxis::Batch;
    sym::Expr extent;
    std::array<sym::Expr, 3> strides;
  };
  struct Condition {
    sym::Expr start;
    std::vector<sym::Expr> factors;  // by loop
  };
  std::array<Access, 3> accesses;  // the operand with the rows, that with the columns, and the result
  std::vector<Loop> loops;
  bool is_convolution = false;
  std::vector<Condition> conditions;  // of its padding
};
std::optional<GemmPattern> match_gemm(const loop::Graph& graph, loop::NodeId store, bool with_convolutions);

}  // namespace symfuse::schedule::gpu
