#pragma once

#include <optional>

#include "codegen/gpu/body_writer.h"

/// A block's product of two tiles, through shared memory. Its threads form a square, in which `y` counts down the rows
/// and `x` across the columns, and each keeps a few rows `r` and columns `c` of the sums.
namespace symfuse::codegen::gpu {

using runtime::gpu::kTileThreads;

struct TileSide {
  std::string array;  // in shared memory, with a line for each step of the depth
  Axes axes;
  std::string first;  // the tile's position along those
  int each = 0;       // of one thread
  /// None if the array holds the whole depth already. A thread may have written to it since the last barrier.
  std::optional<NodeId> operand;
};

/// Some of the positions of a contraction's depth.
struct DepthRange {
  std::string first;
  std::string end;
};

/// Declares `x` and `y`.
void place_threads(BodyWriter& writer);
/// For tiles of up to `each` elements for a thread.
void declare_tile(BodyWriter& writer, DType dtype, std::string_view array, int each,
                  int lines = schedule::gpu::kProductDepth);
/// Declares the sums of a contraction, at zero.
void start_sums(BodyWriter& writer, NodeId contraction, DType dtype, int rows, int columns);
/// The one at `r` and `c`.
std::string sum_of(NodeId contraction);

/// Adds to the sums. Unless the depth is empty, it passes a barrier before it touches the arrays, and another after.
/// Sums past the end of the axes repeat those at their start.
void multiply_tiles(BodyWriter& writer, const loop::Graph& graph, NodeId contraction, const TileSide& rows,
                    const TileSide& columns, const Scope& tile, const std::optional<DepthRange>& range = {});

}  // namespace symfuse::codegen::gpu
