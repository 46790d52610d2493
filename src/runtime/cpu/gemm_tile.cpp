#include <algorithm>
#include <bit>
#include <utility>

#include "base/algorithm.h"
#include "base/target.h"
#include "runtime/kernel_abi.h"

namespace symfuse::runtime {

namespace {

/// Rounds up. Divisions would take much of the time of a tiny product, and most divisors here are powers of two.
int64_t parts_of(int64_t count, int64_t size) {
  const auto divisor = static_cast<uint64_t>(size);
  if (std::has_single_bit(divisor)) return (count + size - 1) >> std::countr_zero(divisor);
  return count > 0 && count <= size ? 1 : ceil_div(count, size);
}

/// Deals the ranges of `GemmTile::upcoming` out to the steps of a tile's blocks.
class UpcomingMemory {
 public:
  UpcomingMemory(const std::array<GemmTile::Range, GemmTile::kMostUpcoming>& ranges, int64_t steps) : ranges_(ranges) {
    int64_t bytes = 0;
    for (const GemmTile::Range& range : ranges) bytes += range.bytes;
    if (bytes > 0 && steps > 0) step_ = std::min(ceil_div(bytes, steps), 2 * Target::kCacheLineBytes);
  }

  bool is_wanted() const { return step_ > 0; }

  /// Where a block of so many steps starts to fetch, and how far it moves on at each.
  std::pair<const char*, int64_t> take(int64_t steps) {
    while (next_ + 1 < ranges_.size() && ranges_[next_].bytes <= 0 && ranges_[next_ + 1].bytes > 0) ++next_;
    GemmTile::Range& range = ranges_[next_];
    const char* start = range.start;
    const int64_t step = range.bytes > 0 ? step_ : 0;
    range = {start + steps * step, range.bytes - steps * step};
    return {start, step};
  }

 private:
  std::array<GemmTile::Range, GemmTile::kMostUpcoming> ranges_;
  size_t next_ = 0;
  int64_t step_ = 0;
};

}  // namespace

void multiply_tile(const SharedRoutines* routines, const GemmTile* tile) {
  const auto [a, b, c, rows, columns, depth, a_row_stride, a_depth_stride, b_depth_stride, b_panel_stride, c_row_stride,
              microkernel, row_offsets, step_offsets, upcoming] = *tile;
  if (rows <= 0) return;
  const GemmRoutines& gemm = *std::ranges::find(routines->gemms, microkernel, &GemmRoutines::key);
  const int64_t panel_columns = gemm.lanes * gemm.vectors;
  // Blocks of nearly equal size keep the last one from being too thin to fill the pipelines.
  const int64_t row_blocks = parts_of(rows, gemm.rows);
  const int64_t block_rows = row_blocks == 1 ? rows : rows / row_blocks;
  const int64_t taller_blocks = rows - block_rows * row_blocks;
  const int64_t depth_block = depth <= gemm.depth_block ? depth : ceil_div(depth, ceil_div(depth, gemm.depth_block));
  // Packed panels follow each other in memory. The row blocks share the work of fetching what comes next.
  const int64_t step_bytes = b_depth_stride * static_cast<int64_t>(sizeof(Word));
  const bool packed = b_panel_stride >= depth * b_depth_stride;
  constexpr int64_t kBytesAhead = 2048;  // of a block that is alone, and fetches for itself
  const int64_t shared_step =
      std::min(parts_of(step_bytes, row_blocks), std::max(step_bytes / 2, Target::kCacheLineBytes));
  const int64_t ahead_step = !packed ? 0 : row_blocks > 1 ? shared_step : step_bytes;

  UpcomingMemory others(upcoming, row_blocks * parts_of(columns, panel_columns) * depth);
  const auto from = [](const int64_t* table, int64_t first) { return table == nullptr ? nullptr : table + first; };
  // `apart` is the number of panels from each that the block takes to the next.
  const auto multiply_panels = [&](int64_t panel, int64_t apart) {
    const int64_t column = panel * panel_columns;
    const int64_t vectors = std::min(parts_of(columns - column, gemm.lanes), gemm.vectors);
    int64_t done = 0;
    do {
      const int64_t steps = std::min(depth_block, depth - done);
      const Word* weights = b + panel * b_panel_stride + done * b_depth_stride;
      const int64_t lead = row_blocks > 1 ? steps * step_bytes : kBytesAhead;
      const char* ahead = reinterpret_cast<const char*>(weights) + (packed ? lead : 0);
      for (int64_t block = 0, row = 0; block < row_blocks; ++block, ahead += steps * ahead_step) {
        const int64_t count = block_rows + (block < taller_blocks ? 1 : 0);
        const auto multiply = apart > 0 ? gemm.wide_blocks[count - 1] : gemm.blocks[count - 1][vectors - 1];
        const auto [fetched, fetch_step] = others.is_wanted() ? others.take(steps) : std::pair(ahead, ahead_step);
        multiply(steps, a + row * a_row_stride + done * a_depth_stride, a_row_stride, weights, b_depth_stride,
                 c + row * c_row_stride + column, c_row_stride, done, fetched, fetch_step, a_depth_stride,
                 apart * b_panel_stride, apart * panel_columns, from(row_offsets, row), from(step_offsets, done));
        row += count;
      }
      done += steps;
    } while (done < depth);
  };

  // A wide block takes one panel from each of several stretches of the tile: memory serves a few long streams faster
  // than one, or than many short ones.
  int64_t panel = 0;
  if (rows <= gemm.rows && columns > panel_columns && gemm.wide_blocks[rows - 1] != nullptr) {
    const int64_t streams = GemmRoutines::panels_at_once(rows, gemm.vectors);
    const int64_t stretch = columns / (streams * panel_columns);
    if (stretch * depth * step_bytes >= gemm.shortest_stream) {
      for (int64_t first = 0; first < stretch; ++first) multiply_panels(first, stretch);
      panel = streams * stretch;
    }
  }
  for (; panel * panel_columns < columns; ++panel) multiply_panels(panel, 0);
}

}  // namespace symfuse::runtime
