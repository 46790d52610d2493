#pragma once

#include <functional>
#include <vector>

#include "schedule/schedule.h"

namespace symfuse::schedule {

/// The workspaces of one scope, in the order of their ArrayRefs.
struct WorkspaceList {
  std::vector<int> buffers;
  std::vector<Expr> bytes;
};

/// Gives one graph of a partition arrays, axes and size variables of its own.
GroupGraph extract_group(loop::Graph graph, WorkspaceList& workspaces, WorkspaceList& constants);

/// The reduced axes that can be long enough to be worth dividing, one for each reduction that has any.
std::vector<AxisId> long_reduced_axes(const loop::Graph& graph);

/// Divides these axes into chunks, whose sizes become further size variables, and reduces first each chunk and then the
/// partial results.
loop::Graph reduce_by_chunks(loop::Graph graph, const std::vector<AxisId>& axes, std::vector<Chunking>& chunkings);

/// Sends the result of each reduction through a workspace, unless all that follows has its very axes.
loop::Graph cut_at_reductions(const loop::Graph& graph);
loop::Graph cut_at_reductions_but(const loop::Graph& graph, const std::function<bool(NodeId)>& is_spared);

}  // namespace symfuse::schedule
