#include "schedule/chunk_loop.h"

#include <algorithm>

#include "base/algorithm.h"
#include "loop/rewrite.h"
#include "schedule/workspace.h"
#include "symbolic/program.h"

namespace symfuse::schedule {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using sym::Expr;

ChunkLoop::ChunkLoop(Graph& graph, AxisId axis, Expr longest, int64_t granule)
    : extent_(graph.axis(axis).size), longest_(std::move(longest)), granule_(granule) {
  const sym::Range whole = extent_.range();
  start_ = graph.create_size("chunk_start", {0, std::min(whole.high, sym::kSizeRange.high)});
  length_ = graph.create_size("chunk_length", {std::clamp<int64_t>(whole.low, 0, 1), start_.range().high});
  std::ranges::find(graph.axes, axis, &loop::Axis::id)->size = length_;
  loop::substitute_axis(graph, axis, start_ + graph.axis(axis).index(), {axis});
}

Edge ChunkLoop::is_first(Graph& graph) const { return graph.add(loop::Predicate{{-start_}}, DType::Bool); }

Edge ChunkLoop::carry(Graph& graph, DType dtype, const std::vector<AxisId>& axes,
                      const std::function<Edge(Edge)>& next) {
  const auto [offset, count] = dense_layout(graph, axes);
  // A loop of one chunk needs no memory, and touches none.
  const Expr needed = count * sym::min(sym::max(extent_ - length_, 0), 1);
  const loop::Workspace read{unused_buffer_id(graph), needed};
  const Edge value = next(graph.add(loop::Load{offset, {start_ - 1}}, dtype, {graph.add(read, dtype)}));
  const loop::Workspace written{unused_buffer_id(graph), needed};
  graph.add(written, dtype, {graph.add(loop::Store{offset, axes, {extent_ - start_ - length_ - 1}}, dtype, {value})});
  carried_.emplace_back(read.buffer, written.buffer);
  return value;
}

runtime::ChunkLoopModel ChunkLoop::model(const std::vector<int>& buffers) const {
  runtime::ChunkLoopModel result{.granule = granule_};
  sym::ProgramWriter sizes(result.sizes);
  result.extent = sizes.add(extent_);
  result.longest = sizes.add(longest_);
  for (const auto& [read, written] : carried_)
    result.carried.emplace_back(index_of(buffers, read), index_of(buffers, written));
  return result;
}

}  // namespace symfuse::schedule
