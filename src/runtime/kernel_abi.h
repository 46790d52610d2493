#pragma once

#include <array>
#include <cstdint>
#include <vector>

/// What generated CPU code and the runtime pass each other. Every field takes eight bytes.
namespace symfuse::runtime {

/// An index that was out of range. Threads may race to fill it; any of their reports will do.
struct IndexFault {
  /// The label of a check that is no error: the case has found the data unfit for it.
  static constexpr int kDeclined = INT32_MAX;

  int64_t label = -1;  // of the Index node; negative while all is well
  int64_t index = 0;
  int64_t bound = 0;
};

/// An element of a GEMM's operands or sums: a float32, an int32, or several narrower numbers.
using Word = uint32_t;

/// See schedule::GemmShape. Strides count words.
struct GemmTile {
  const Word* a;
  const Word* b;
  Word* c;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  int64_t b_depth_stride;
  int64_t b_panel_stride;
  int64_t c_row_stride;
  int64_t microkernel;         // the key of one of `SharedRoutines::gemms`
  const int64_t* row_offsets;  // in A, for routines that take these in place of its strides; else null
  const int64_t* step_offsets;

  /// Memory that the kernel needs next. If there is any, the microkernels fetch that, and not the weights.
  static constexpr size_t kMostUpcoming = 3;
  struct Range {
    const char* start;
    int64_t bytes;
  };
  std::array<Range, kMostUpcoming> upcoming;
};

/// The functions of one microkernel.
struct GemmRoutines {
  static constexpr int kMostRows = 8;
  static constexpr int kMostVectors = 4;
  static constexpr int kBusySums = 8;  // with fewer sums in registers, each multiply-add waits for the one before

  /// How many whole panels a block of so few rows should take at once; 1 or less for a block that is busy anyway.
  static constexpr int64_t panels_at_once(int64_t rows, int64_t vectors) { return kBusySums / (rows * vectors); }

  /// Computes one register block. At each step it also prefetches from `ahead`, which moves on by `ahead_step`.
  using Block = void (*)(int64_t depth, const Word* a, int64_t a_row_stride, const Word* b, int64_t b_depth_stride,
                         Word* c, int64_t c_row_stride, int64_t accumulate, const char* ahead, int64_t ahead_step,
                         int64_t a_depth_stride, int64_t b_panel_stride, int64_t c_panel_stride,
                         const int64_t* row_offsets, const int64_t* step_offsets);

  int64_t key = 0;
  int64_t lanes = 0;
  int64_t rows = 0;  // of a full block
  int64_t vectors = 0;
  int64_t depth_block = 0;                                          // words that are taken at a time
  int64_t shortest_stream = 0;                                      // the bytes of weights from which wide blocks pay
  std::array<std::array<Block, kMostVectors>, kMostRows> blocks{};  // by rows - 1 and vectors - 1
  std::array<Block, kMostRows> wide_blocks{};  // by rows - 1: of `panels_at_once`, where that is over 1
};

/// What generated kernels call.
struct SharedRoutines {
  /// target[row * target_stride + column] = source[column * source_stride + row], in elements.
  using Transpose = void (*)(const void* source, int64_t source_stride, void* target, int64_t target_stride,
                             int64_t rows, int64_t columns);

  using Driver = void (*)(const SharedRoutines* self, const GemmTile* tile);

  Driver multiply = nullptr;
  std::array<Transpose, 4> transposes{};  // for elements of 1, 2, 4 and 8 bytes
  /// For few rows of floats, in one pass over B: column by column where it is dense along the depth, and the reverse.
  Driver multiply_along_columns = nullptr;
  Driver multiply_along_depth = nullptr;
  std::vector<GemmRoutines> gemms;  // generated code reads only the fields above
};

/// Drives the register blocks over one tile of a GEMM.
void multiply_tile(const SharedRoutines* routines, const GemmTile* tile);

struct KernelCall {
  void* const* arrays;  // the group's inputs, then its outputs
  const int64_t* sizes;
  int64_t streams;
  IndexFault* fault;
  const SharedRoutines* routines;
};

/// Runs the tiles [begin, end) of one group.
using KernelFunction = void (*)(const KernelCall* call, int64_t begin, int64_t end, void* scratch);

}  // namespace symfuse::runtime
