#include "schedule/column_parts.h"

#include <optional>

#include "base/algorithm.h"

namespace symfuse::schedule {
namespace {

/// The first column for which a node chooses its last input, if it chooses by the column alone.
std::optional<int64_t> seam_of(const loop::Graph& graph, const loop::Node& node, loop::AxisId column) {
  const auto* compute = node.as<loop::Compute>();
  if (compute == nullptr || compute->op != ScalarOp::Select) return std::nullopt;
  const auto* test = graph[node.inputs[0]].as<loop::Predicate>();
  if (test == nullptr || test->conditions.size() != 1) return std::nullopt;
  return (test->conditions.front() + graph.axis(column).index() + 1).constant();
}

}  // namespace

std::vector<ColumnPart> split_columns(const loop::Graph& graph, loop::Edge weights, loop::AxisId column,
                                      int64_t panel_columns) {
  const int64_t panels = ceil_div(graph.axis(column).size.constant_term(), panel_columns);
  std::vector<ColumnPart> parts;
  int64_t first = 0;
  while (const auto seam = seam_of(graph, graph[weights], column)) {
    const int64_t next = *seam / panel_columns;
    if (*seam % panel_columns != 0 || next <= first || next >= panels) break;
    parts.push_back({graph[weights].inputs[1], first, next - first});
    weights = graph[weights].inputs[2];
    first = next;
  }
  parts.push_back({weights, first, panels - first});
  return parts;
}

}  // namespace symfuse::schedule
