#include "schedule/grid.h"

#include <algorithm>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/products.h"

namespace symfuse::schedule {
namespace {

using Kind = GridAxis::Kind;
using loop::Varying;

struct Choice {
  AxisId axis;
  bool tiled;
  Kind kind = Kind::Plain;
  int64_t granule = 1;
};

bool is_at_most(const loop::Axis& axis, int64_t size) {
  return axis.size.is_constant() && axis.size.constant_term() <= size;
}

/// Batch axes first, one element at a time; then rows and columns, so that what is copied for a tile is used again.
std::vector<Choice> choose_for_products(const loop::Graph& graph, const std::vector<AxisId>& outer,
                                        const Varying& varying, const CpuOptions& options) {
  int64_t panel = 1;
  std::vector<AxisId> columns;
  std::vector<AxisId> batch;
  for (const loop::Node& node : graph.nodes) {
    if (!node.is<loop::Contraction>()) continue;
    const AxisId column = column_axis(node, varying, graph.sched.axis);
    columns.push_back(column);
    panel = std::lcm(panel, options.microkernel_of(node).panel_columns(options.target));
    append(batch, filtered(varying[node.inputs[1].node], [&](AxisId axis) { return axis != column; }));
  }
  std::vector<Choice> choices;
  for (const AxisId axis : outer) {
    if (!contains(columns, axis)) {
      choices.push_back({axis, !contains(batch, axis), contains(batch, axis) ? Kind::Plain : Kind::Row});
    } else if (!is_at_most(graph.axis(axis), panel)) {
      choices.push_back({axis, true, Kind::Column, panel});
    }
  }
  std::stable_sort(choices.begin(), choices.end(), [](const Choice& a, const Choice& b) { return a.kind < b.kind; });
  return choices;
}

std::vector<Choice> choose_for_loops(const loop::Graph& graph, std::vector<AxisId> outer, const GroupStyle& style) {
  constexpr int kMostTiledAxes = 3;
  // A short fixed axis stays a plain loop, whose length the generated code knows.
  const bool reduces = loop::has_node<loop::Reduce>(graph);
  const bool slides = any_of(graph.nodes, [&](const loop::Node& node) { return loop::reduces_windows(graph, node); });
  const bool has_rows = reduces && !outer.empty() && outer.back() != graph.sched.axis.back();
  // Beside ordered axes, it may be all that threads can share.
  const bool is_only_share = outer.size() == 1 && loop::has_ordered_store(graph);
  const int64_t longest_plain = is_only_share ? 64 : reduces && !slides ? 256 : 4096;
  if (!outer.empty() && !has_rows && !style.vector_across_rows && is_at_most(graph.axis(outer.back()), longest_plain)) {
    outer.pop_back();
  }
  std::vector<Choice> choices;
  for (int k = 0; k < count_of(outer); ++k) {
    // The length of a chunk depends on which one it is, so chunks cannot share a tile.
    const bool sizes_others =
        any_of(graph.axes, [&](const loop::Axis& other) { return other.size.uses({sym::SymbolKind::Axis, outer[k]}); });
    choices.push_back({outer[k], !sizes_others && k + kMostTiledAxes >= count_of(outer)});
  }
  return choices;
}

/// Whether a store can be large, and more than a sliver of what the group reads.
bool may_write_much(const loop::Graph& graph, const Varying& varying) {
  constexpr int64_t kFewestStreamed = 1 << 20;
  constexpr double kLeastShare = 1.0 / 256;
  double largest = 0;
  for (const auto& axes : varying) largest = std::max(largest, loop::nominal_volume(graph, axes));
  return any_of(graph.nodes, [&](const loop::Node& node) {
    if (!loop::is_plain_store(node)) return false;
    const auto& axes = node.as<loop::Store>()->axes;
    const Expr count = sym::product(mapped(axes, [&](AxisId axis) { return loop::capacity_of(graph.axis(axis)); }));
    return count.range().high >= kFewestStreamed && loop::nominal_volume(graph, axes) >= kLeastShare * largest;
  });
}

}  // namespace

void plan_grid(Group& group, const CpuOptions& options) {
  loop::Graph& graph = group.impl = group.hint;
  const auto varying = loop::varying_axes(graph);
  graph.sched.axis = loop::order_axes(graph);
  // An axis that was divided into chunks stays only as their origin.
  std::erase_if(graph.sched.axis, [&](AxisId axis) {
    return any_of(graph.axes, [&](const loop::Axis& part) { return contains(part.from, axis); });
  });
  const auto outer = filtered(loop::in_order(loop::common_axes(graph, varying), graph.sched.axis),
                              [&](AxisId axis) { return !graph.axis(axis).size.uses(sym::SymbolKind::Axis); });
  const bool multiplies = loop::has_node<loop::Contraction>(graph);
  // Windows write a vector here and one there, and fetch those lines ahead.
  const bool slides = any_of(graph.nodes, [&](const loop::Node& node) { return loop::reduces_windows(graph, node); });
  group.may_stream = !multiplies && !slides && !group.style.keeps_code_short && may_write_much(graph, varying);
  for (const Choice& choice :
       multiplies ? choose_for_products(graph, outer, varying, options) : choose_for_loops(graph, outer, group.style)) {
    GridAxis axis{
        .axis = choice.axis, .extent = graph.axis(choice.axis).size, .kind = choice.kind, .granule = choice.granule};
    if (choice.tiled) {
      // Threads that divide the rows of a scatter all write every row, so their shares must span whole cache lines.
      constexpr int64_t kLeastShareOfRow = 32;
      if (choice.axis == graph.sched.axis.back() && loop::has_ordered_store(graph)) axis.granule = kLeastShareOfRow;
      axis.tile_variable = count_of(graph.sizes);
      const Expr tile = graph.create_size(graph.axis(choice.axis).name + "_tile_size", {1, sym::kSizeRange.high});
      std::tie(axis.axis, axis.inner) = loop::tile_axis(graph, choice.axis, tile);
    }
    group.grid.push_back(axis);
  }
}

}  // namespace symfuse::schedule
