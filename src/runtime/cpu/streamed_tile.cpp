// GEMMs of few rows whose second operand comes from memory once, in order. They take it in blocks that stay in the
// first cache for all rows, and fetch a later block meanwhile.
#include <algorithm>

#include "base/algorithm.h"
#include "runtime/kernel_abi.h"

namespace symfuse::runtime {
namespace {

constexpr int64_t kStreamedBlockWords = 2048;
constexpr int64_t kWordsAhead = 2048;
constexpr int64_t kStreamedLines = 8;  // a block has a multiple of these, which keeps the dot blocks whole

int64_t lines_in(int64_t words, int64_t line_length) {
  return round_up(ceil_div(words, std::max<int64_t>(line_length, 1)), kStreamedLines);
}

/// Calls `visit(first, count)` for nearly equal runs of rows.
template <typename Visit>
void for_each_run_of_rows(int64_t rows, int64_t runs, const Visit& visit) {
  if (runs == 1) return visit(0, rows);
  for (int64_t run = 0, first = 0; run < runs; ++run) {
    const int64_t count = ceil_div(rows - first, runs - run);
    visit(first, count);
    first += count;
  }
}

}  // namespace

void stream_columns(const SharedRoutines* routines, const GemmTile* tile) {
  const GemmTile& t = *tile;
  const int64_t block = lines_in(kStreamedBlockWords, t.depth);
  const int64_t ahead = lines_in(kWordsAhead, t.depth) * t.b_panel_stride;
  const int64_t runs = ceil_div(t.rows, SharedRoutines::kMostDotRows);
  for (int64_t column = 0; column < t.columns; column += block) {
    for_each_run_of_rows(t.rows, runs, [&](int64_t row, int64_t count) {
      routines->dots[count - 1](t.depth, t.a + row * t.a_row_stride, t.a_row_stride, t.b + column * t.b_panel_stride,
                                t.b_panel_stride, std::min(block, t.columns - column),
                                t.c + row * t.c_row_stride + column, t.c_row_stride,
                                row == 0 && column + block < t.columns ? ahead : 0);
    });
  }
}

void stream_depth(const SharedRoutines* routines, const GemmTile* tile) {
  constexpr auto kWord = static_cast<int64_t>(sizeof(Word));
  const GemmTile& t = *tile;
  const GemmRoutines& gemm = *std::ranges::find(routines->gemms, t.microkernel, &GemmRoutines::key);
  const int64_t block = lines_in(kStreamedBlockWords, t.columns);
  const int64_t ahead = lines_in(kWordsAhead, t.columns) * t.b_depth_stride;
  const int64_t runs = ceil_div(t.rows, gemm.rows);
  const int64_t panel = gemm.lanes * gemm.vectors;
  const int64_t last_vectors = ceil_div(t.columns - (t.columns - 1) / panel * panel, gemm.lanes);
  // Where the lines follow each other, the panels fetch what comes in the order of memory.
  const bool is_dense = t.b_depth_stride == t.columns;
  int64_t done = 0;
  do {
    const int64_t steps = std::min(block, t.depth - done);
    const Word* b = t.b + done * t.b_depth_stride;
    for (int64_t column = 0; column < t.columns; column += panel) {
      const int64_t vectors = column + panel < t.columns ? gemm.vectors : last_vectors;
      const auto* later = reinterpret_cast<const char*>(b + ahead + column * (is_dense ? steps : 1));
      const int64_t later_step = (is_dense ? vectors * gemm.lanes : t.b_depth_stride) * kWord;
      for_each_run_of_rows(t.rows, runs, [&](int64_t row, int64_t count) {
        gemm.blocks[count - 1][vectors - 1](
            steps, t.a + row * t.a_row_stride + done * t.a_depth_stride, t.a_row_stride, b + column, t.b_depth_stride,
            t.c + row * t.c_row_stride + column, t.c_row_stride, done, later,
            row == 0 && done + block < t.depth ? later_step : 0, t.a_depth_stride, t.b_panel_stride, panel);
      });
    }
    done += steps;
  } while (done < t.depth);
}

}  // namespace symfuse::runtime
