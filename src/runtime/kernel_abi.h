#pragma once

#include <array>
#include <cstdint>

/// What generated CPU code and the runtime pass each other. Every field takes eight bytes.
namespace symfuse::runtime {

/// An index that was out of range. Threads may race to fill it; any of their reports will do.
struct IndexFault {
  int64_t label = -1;  // of the Index node; negative while all is well
  int64_t index = 0;
  int64_t bound = 0;
};

/// See schedule::MatmulShape. Strides count elements.
struct MatmulCall {
  const float* a;
  const float* b;
  float* c;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  int64_t b_depth_stride;
  int64_t b_panel_stride;
  int64_t c_row_stride;
  int64_t of_bytes;  // whether the elements are words of bytes, and the results int32
};

/// The generated routines that kernels share.
struct Microkernels {
  static constexpr int kMostRows = 6;
  static constexpr int kMostVectors = 4;

  /// One register block of a product. At each step it also prefetches from `ahead`, which moves on by `ahead_step`.
  using Block = void (*)(int64_t depth, const float* a, int64_t a_row_stride, const float* b, int64_t b_depth_stride,
                         float* c, int64_t c_row_stride, int64_t accumulate, const char* ahead, int64_t ahead_step,
                         int64_t a_depth_stride);
  using Blocks = std::array<std::array<Block, kMostVectors>, kMostRows>;  // by rows - 1 and vectors - 1
  /// target[row * target_stride + column] = source[column * source_stride + row], for elements of four bytes.
  using Transpose = void (*)(const void* source, int64_t source_stride, void* target, int64_t target_stride,
                             int64_t rows, int64_t columns);

  void (*multiply)(const Microkernels* self, const MatmulCall* call) = nullptr;
  Transpose transpose = nullptr;
  int64_t lanes = 0;
  int64_t vectors = 0;             // in a full block
  int64_t depth_block = 0;         // steps of a product that are taken at a time
  std::array<Blocks, 2> blocks{};  // for floats, and for words of bytes
};

/// Drives the register blocks over one tile of a product.
void multiply_tile(const Microkernels* microkernels, const MatmulCall* call);

struct KernelCall {
  void* const* arrays;  // the group's inputs, then its outputs
  const int64_t* sizes;
  int64_t streams;
  IndexFault* fault;
  const Microkernels* microkernels;
};

/// Runs the tiles [begin, end) of one group.
using KernelFunction = void (*)(const KernelCall* call, int64_t begin, int64_t end, void* scratch);

}  // namespace symfuse::runtime
