#include "schedule/bands.h"

#include <algorithm>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "symbolic/program.h"

namespace symfuse::schedule {

bool may_add_workspaces(const loop::Graph& graph) {
  return !loop::has_node<loop::Workspace>(graph) && !loop::updates_an_array(graph) &&
         all_of(graph.nodes,
                [](const loop::Node& node) { return !node.is<loop::Store>() || loop::is_plain_store(node); });
}

std::optional<runtime::cpu::BandModel> divide_into_bands(loop::Graph& graph, const std::vector<RowAxis>& rows,
                                                         int divided) {
  const auto parallel = loop::common_axes(graph, loop::varying_axes(graph));
  runtime::cpu::BandModel model{.first_variable = count_of(graph.sizes)};
  sym::ProgramWriter sizes(model.sizes);
  sym::Expr undivided_rows = 1;
  int64_t rows_in_granule = 1;
  for (int k = 0; k < count_of(rows); ++k) {
    const loop::AxisId axis = rows[k].axis;
    const sym::Expr extent = graph.axis(axis).size;
    const sym::Range whole = extent.range();
    if (k >= divided || whole.high <= rows[k].granule || !contains(parallel, axis) ||
        any_of(graph.nodes, [&](const loop::Node& node) { return contains(node.reduced_axes(), axis); })) {
      undivided_rows *= sym::ceil_div(extent, rows[k].positions);
      continue;
    }
    model.extents.push_back(sizes.add(extent));
    model.granules.push_back(rows[k].granule);
    rows_in_granule *= rows[k].granule / rows[k].positions;
    const sym::Expr start = graph.create_size("band_start", {0, std::min(whole.high, sym::kSizeRange.high)});
    const sym::Expr length =
        graph.create_size("band_length", {std::clamp<int64_t>(whole.low, 0, 1), start.range().high});
    std::ranges::find(graph.axes, axis, &loop::Axis::id)->size = length;
    loop::substitute_axis(graph, axis, start + graph.axis(axis).index(), {axis});
  }
  model.rows = sizes.add(undivided_rows * rows_in_granule);
  return model.extents.empty() ? std::nullopt : std::optional(std::move(model));
}

}  // namespace symfuse::schedule
