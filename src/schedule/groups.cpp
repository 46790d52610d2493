#include "schedule/groups.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/packed_arrays.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {

using loop::Edge;
using loop::Graph;
using loop::Node;

GroupGraph extract_group(Graph graph, WorkspaceList& workspaces, WorkspaceList& constants) {
  GroupGraph part;
  // An Output stays one that starts as a Data, whether or not this part loads from that.
  for (NodeId id = graph.size(); id-- > 0;) {
    if (const auto initial = loop::initial_of(graph[id])) graph.add(loop::Data{*initial}, graph[id].dtype);
  }
  for (Node& node : graph.nodes) {
    if (!node.is_array()) continue;
    ArrayRef array;
    if (const auto* workspace = node.as<loop::Workspace>()) {
      const bool packed = holds_packed_constants(node);
      WorkspaceList& list = packed ? constants : workspaces;
      array = {packed ? ArrayRef::Kind::Constant : ArrayRef::Kind::Workspace,
               add_unique(list.buffers, workspace->buffer)};
      if (array.index == count_of(list.bytes)) {
        list.bytes.push_back(workspace->element_count * static_cast<int64_t>(element_size(node.dtype)));
      }
    } else if (const auto* data = node.as<loop::Data>()) {
      array = {ArrayRef::Kind::Data, data->index};
    } else {
      array = {ArrayRef::Kind::Output, node.as<loop::Output>()->index};
    }
    if (node.inputs.empty()) {
      node.operation = loop::Data{add_unique(part.inputs, array), array.kind == ArrayRef::Kind::Constant};
    } else {
      auto initial = loop::initial_of(node);
      if (initial) initial = add_unique(part.inputs, ArrayRef{ArrayRef::Kind::Data, *initial});
      node.operation = loop::Output{add_unique(part.outputs, array), initial};
    }
  }
  part.hint = loop::deduplicate(graph);
  part.sizes = loop::drop_unused_variables(part.hint);
  return part;
}

std::vector<AxisId> long_reduced_axes(const Graph& graph) {
  constexpr int64_t kLongReduction = 8192;
  const auto order = loop::order_axes(graph);
  std::vector<AxisId> axes;
  for (const Node& node : graph.nodes) {
    const auto reduced = loop::in_order(node.reduced_axes(), order);
    sym::Range count{1, 1};
    for (const AxisId axis : reduced) count = count * graph.axis(axis).size.range();
    if (count.high <= kLongReduction || any_of(reduced, [&](AxisId axis) { return contains(axes, axis); })) continue;
    const auto longest = [&](AxisId axis) { return std::min(graph.axis(axis).size.range().high, kLongReduction); };
    axes.push_back(
        *std::max_element(reduced.begin(), reduced.end(), [&](AxisId a, AxisId b) { return longest(a) < longest(b); }));
  }
  return axes;
}

Graph reduce_by_chunks(Graph graph, const std::vector<AxisId>& axes, std::vector<Chunking>& chunkings) {
  const auto order = loop::order_axes(graph);
  for (const AxisId axis : axes) {
    Chunking& chunking = chunkings.emplace_back(Chunking{graph.axis(axis).size});
    // The inner axes may belong to unrelated stores, and then be so many that their product overflows.
    constexpr int64_t kMostCounted = 1 << 24;
    const auto multiply = [&](Expr& count, AxisId by) {
      count = sym::min(count * sym::min(graph.axis(by).size, kMostCounted), kMostCounted);
    };
    for (auto inner = order.rbegin(); *inner != axis; ++inner) multiply(chunking.step_elements, *inner);
    const auto reduction =
        std::ranges::find_if(graph.nodes, [&](const Node& node) { return contains(node.reduced_axes(), axis); });
    for (const AxisId other : reduction->reduced_axes()) {
      if (other != axis) multiply(chunking.step_terms, other);
    }
  }
  const auto chunks = mapped(axes, [&](AxisId axis) {
    return loop::tile_axis(graph, axis, graph.create_size(graph.axis(axis).name + "_chunk", {1, sym::kSizeRange.high}))
        .first;
  });
  const auto is_chunk = [&](AxisId axis) { return contains(chunks, axis); };

  return loop::rewrite(graph, [&](loop::Rewrite& at) {
    auto* reduce = at.node.as<loop::Reduce>();
    if (reduce == nullptr || !any_of(reduce->over, is_chunk)) return;
    const loop::Reduce partial{reduce->kind, filtered(reduce->over, [&](AxisId axis) { return !is_chunk(axis); })};
    at.node.inputs = {at.graph.add(partial, at.node.dtype, at.node.inputs)};
    reduce->over = filtered(reduce->over, is_chunk);
  });
}

Graph cut_at_reductions(const Graph& graph) {
  return cut_at_reductions_but(graph, [](NodeId) { return false; });
}

Graph cut_at_reductions_but(const Graph& graph, const std::function<bool(NodeId)>& is_spared) {
  const auto varying = loop::varying_axes(graph);
  const auto consumers = loop::consumers_of(graph);
  std::vector<bool> keeps_axes(graph.size());
  std::vector<Cut> cuts;
  for (NodeId id = graph.size(); id-- > 0;) {
    const auto continues = [&](NodeId consumer) {
      return graph[consumer].is_array() ||
             (varying[consumer] == varying[id] && keeps_axes[consumer] && graph[consumer].reduced_axes().empty());
    };
    keeps_axes[id] = all_of(consumers[id], continues);
    if (!graph[id].is<loop::Reduce>() || keeps_axes[id] || is_spared(id)) continue;
    for (const NodeId consumer : consumers[id]) {
      for (const Edge input : graph[consumer].inputs) {
        if (input.node == id) cuts.push_back({input, consumer});
      }
    }
  }
  return cut_edges(graph, cuts);
}

}  // namespace symfuse::schedule
