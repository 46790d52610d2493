#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "loop/graph.h"
#include "runtime/chunk_loop.h"

namespace symfuse::schedule {

/// Runs all groups of a case once for each chunk of an axis, so that their scratch and workspaces hold only one chunk.
/// The runtime drives the loop, so it serves every back end.
class ChunkLoop {
 public:
  /// Narrows the axis to one chunk of at most about `longest` positions, whose start and length become the last two
  /// size variables of the graph.
  ChunkLoop(loop::Graph& graph, loop::AxisId axis, sym::Expr longest, int64_t granule);

  const sym::Expr& extent() const { return extent_; }
  /// A bool that says whether this is the first chunk.
  loop::Edge is_first(loop::Graph& graph) const;
  /// Gives `next(before)`, where `before` is what that gave in the previous chunk, and 0 in the first. The axes are
  /// those that the value varies along, outermost first.
  loop::Edge carry(loop::Graph& graph, DType dtype, const std::vector<loop::AxisId>& axes,
                   const std::function<loop::Edge(loop::Edge before)>& next);

  /// `buffers` are the ids of the case's workspaces.
  runtime::ChunkLoopModel model(const std::vector<int>& buffers) const;

 private:
  sym::Expr extent_;
  sym::Expr longest_;
  int64_t granule_;
  sym::Expr start_;
  sym::Expr length_;
  std::vector<std::pair<int, int>> carried_;  // buffer ids: the one that is read, and the one that is written
};

}  // namespace symfuse::schedule
