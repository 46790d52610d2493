#include "schedule/depthwise.h"

#include "base/algorithm.h"
#include "loop/rewrite.h"
#include "schedule/bands.h"
#include "schedule/partition.h"
#include "schedule/schedule.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {

std::vector<loop::Graph> part_at_product(loop::Graph graph, const loop::SeparableProduct& separable,
                                         std::optional<runtime::cpu::BandModel>& bands) {
  bands =
      divide_into_bands(graph, mapped(separable.rows, [](AxisId axis) { return RowAxis{axis}; }), separable.image_rows);
  if (bands) bands->only_spares_memory = true;
  const Cut cut{graph[separable.product].inputs[separable.operand], separable.product};
  return mapped(partition(cut_edges(graph, {cut})), [](const loop::Graph& part) { return loop::simplify_loops(part); });
}

std::vector<loop::Graph> part_at_squeeze(loop::Graph graph, const loop::Squeeze& squeeze) {
  int64_t positions = WindowBlock::kMostPositions;
  if (const int64_t extent = graph.axis(squeeze.position).size.constant().value_or(0); extent > 0)
    positions = ceil_div(extent, ceil_div(extent, positions));
  const AxisId in_block = loop::tile_axis(graph, squeeze.position, positions).second;
  Cut cut;
  const loop::Graph in_two_steps = loop::rewrite(graph, [&](loop::Rewrite& at) {
    if (at.id != squeeze.sum) return;
    cut.output = at.graph.add(loop::Reduce{loop::Reduction::Sum, {in_block}}, at.node.dtype, at.node.inputs);
    cut.consumer = at.graph.size();
    at.node.inputs = {cut.output};
    at.node.as<loop::Reduce>()->over = without(at.node.reduced_axes(), {in_block});
  });
  auto parts = partition(cut_edges(in_two_steps, {cut}));
  // Its size would keep the blocks from merging with the rows.
  std::erase_if(parts.back().axes, [&](const loop::Axis& axis) { return axis.id == in_block; });
  parts.back() = loop::simplify_loops(std::move(parts.back()));
  return parts;
}

}  // namespace symfuse::schedule
