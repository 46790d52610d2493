#pragma once

#include <vector>

#include "loop/graph.h"

namespace symfuse::schedule {

/// The edge from one output of a node to one of its consumers.
struct Cut {
  loop::Edge output;
  loop::NodeId consumer = 0;
  bool operator==(const Cut&) const = default;
};

/// Sends each of these edges, and no other, through memory: a Store into one Workspace and a Load from another with the
/// same buffer id, with the type and axes of the output that is cut. Cuts of one output share a buffer.
loop::Graph cut_edges(const loop::Graph& graph, const std::vector<Cut>& cuts);

/// An array with one element for each position of the axes, the last of them innermost.
struct DenseLayout {
  sym::Expr offset;
  sym::Expr element_count;
};
DenseLayout dense_layout(const loop::Graph& graph, const std::vector<loop::AxisId>& axes);

/// A store that writes nothing, and so only makes a group check an index at all positions of the axes.
loop::NodeId add_idle_store(loop::Graph& graph, loop::Edge index, std::vector<loop::AxisId> axes);

/// A buffer id that no workspace of the graph has.
int unused_buffer_id(const loop::Graph& graph);

}  // namespace symfuse::schedule
