#pragma once

#include <vector>

#include "loop/graph.h"

namespace symfuse::schedule {

/// What weights are for some whole panels of their columns. Only the last part's last panel may be short.
struct ColumnPart {
  loop::Edge value;
  int64_t first_panel = 0;
  int64_t panels = 0;
};

/// Several parts where matrices were laid side by side and meet between panels; otherwise one, the weights themselves.
std::vector<ColumnPart> split_columns(const loop::Graph& graph, loop::Edge weights, loop::AxisId column,
                                      int64_t panel_columns);

}  // namespace symfuse::schedule
