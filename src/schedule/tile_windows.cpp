// The part of TilePlan that takes reductions over sliding windows for several positions at once.
#include "loop/nominal.h"
#include "loop/queries.h"
#include "schedule/strides.h"
#include "schedule/tile_plan.h"

namespace symfuse::schedule {

std::optional<WindowBlock> TilePlan::find_window(NodeId reduction, AxisId vector_axis) const {
  constexpr int kBusySums = WindowBlock::kMostPositions;
  constexpr int64_t kFewestPositions = 3;
  const loop::Node& node = graph_[reduction];
  const auto is_fixed = [&](AxisId axis) { return graph_.axis(axis).size.is_constant(); };
  const auto nodes = cone(reduction);
  if (vector_axis == loop::kNoAxis || !all_of(node.reduced_axes(), is_fixed) || group_.style.vector_across_rows ||
      any_of(nodes, [&](NodeId id) { return graph_[id].is<loop::Index>(); })) {
    return std::nullopt;
  }
  const auto positions = filtered(loops_of(reduction), [&](AxisId axis) {
    return axis != vector_axis && whole_size(graph_, axis).range().high >= kFewestPositions;
  });
  std::optional<loop::Slide> best;
  const auto cost = [](const loop::Slide& slide) { return slide.stride * slide.dilation; };
  for (const AxisId tap : loop::in_order(without(node.reduced_axes(), {vector_axis}), graph_.sched.axis)) {
    const auto slide = loop::find_slide(graph_, node.inputs[0].node, positions, tap);
    if (slide && (!best || cost(*slide) <= cost(*best))) best = slide;
  }
  if (!best) return std::nullopt;

  const int registers = target_.vector_registers / (element_size(node.dtype) > kWordBytes ? 2 : 1);
  const int64_t taps = graph_.axis(best->tap).size.constant_term();
  // Sums across the lanes, as Winograd's screen has, only add and share few loads. So fewer keep the core busy.
  const bool only_adds = group_.style.keeps_code_short && contains(node.reduced_axes(), vector_axis);
  WindowBlock block{*best, only_adds ? kBusySums / 2 : std::min(kBusySums, registers / 2)};
  // The weights of the taps stay in registers beside the sums.
  const int64_t room = registers - taps - 2;
  block.writes_taps_out = 4 * room >= 3 * block.positions && taps <= 2 * kBusySums &&
                          best->stride * (block.positions - 1) + best->dilation * (taps - 1) < WindowBlock::kMostPlaces;
  if (block.writes_taps_out) block.positions = static_cast<int>(std::min<int64_t>(block.positions, room));
  if (const auto extent = whole_size(graph_, best->position).constant())
    block.positions = static_cast<int>(ceil_div(*extent, ceil_div(*extent, block.positions)));
  return block;
}

/// A Store of a sum over the positions, if they are never more than the block.
std::optional<NodeId> TilePlan::find_block_total(const WindowBlock& block) const {
  const AxisId position = block.slide.position;
  if (loop::capacity_of(graph_.axis(position)).range().high > block.positions) return std::nullopt;
  const loop::Operation total = loop::Reduce{loop::Reduction::Sum, {position}};
  const auto consumers = loop::consumers_of(graph_);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].operation == total && consumers[id].size() == 1 && loop::is_plain_store(graph_[consumers[id][0]]) &&
        varying_[consumers[id][0]] == varying_[id]) {
      return consumers[id][0];
    }
  }
  return std::nullopt;
}

/// Whether all that follows the reduction can be done for each of its results while that is still in a register.
bool TilePlan::has_plain_epilogue(const InlinedWindow& window) const {
  const auto& axes = varying_[window.reduction];
  const auto has_axes = [&](NodeId id) { return varying_[id] == axes && is_dense(id, id, window.vector_axis); };
  const auto stores = filtered(iota_range(0, graph_.size()),
                               [&](NodeId id) { return graph_[id].is<loop::Store>() && id != window.total; });
  if (!contains(axes, window.vector_axis) || stores.size() != 1 || !loop::is_plain_store(graph_[stores[0]]) ||
      varying_[stores[0]] != axes) {
    return false;
  }
  std::vector sums{window.reduction};
  if (window.total) {
    // Neither store may need a transpose, which would take the window away from the other.
    sums.push_back(graph_[*window.total].inputs[0].node);
    if (!has_axes(stores[0]) || varying_[graph_[sums.back()].inputs[0].node] != axes ||
        !contains(cone(sums.back()), window.reduction) || !contains(cone(stores[0]), window.reduction) ||
        contains(cone(stores[0]), sums.back())) {
      return false;
    }
  }
  return all_of(iota_range(0, graph_.size()), [&](NodeId id) {
    return contains(sums, id) || !graph_[id].is<loop::Reduce, loop::Contraction, loop::Index>();
  });
}

std::optional<TilePlan::InlinedWindow> TilePlan::window_inside(NodeId sink) const {
  if (!inlined_ || sink == inlined_->reduction) return inlined_;
  return !scratch_.contains(inlined_->reduction) && contains(cone(sink), inlined_->reduction) ? inlined_ : std::nullopt;
}

void TilePlan::plan_window(NodeId id, NodeId reduction, const WindowBlock& block, AxisId vector_axis) {
  const AxisId position = block.slide.position;
  const auto reduced = loop::in_order(graph_[reduction].reduced_axes(), graph_.sched.axis);
  const auto kept = without(loops_of(id), {position, vector_axis});
  // The windows of the next row of the image overlap these too, so it comes while they are in the first cache.
  std::vector<AxisId> rows;
  for (const AxisId tap : without(reduced, {block.slide.tap})) {
    if (const auto slide = loop::find_slide(graph_, graph_[reduction].inputs[0].node, kept, tap))
      add_unique(rows, slide->position);
  }
  // So does the next filter, which reads the very same windows.
  const auto inputs = filtered(cone(reduction), [&](NodeId node) {
    return graph_[node].is<loop::Load>() && contains(varying_[node], position);
  });
  for (const AxisId axis : kept) {
    if (!any_of(inputs, [&](NodeId load) { return contains(varying_[load], axis); })) add_unique(rows, axis);
  }
  const bool keeps_lanes = !contains(reduced, vector_axis);
  Stage stage{.loops = joined(without(kept, rows), {position}), .vector_axis = vector_axis, .window = block};
  if (keeps_lanes) stage.loops.push_back(vector_axis);
  append(stage.loops, loop::in_order(rows, kept));
  append(stage.loops, without(reduced, {block.slide.tap, vector_axis}));
  if (!keeps_lanes) stage.loops.push_back(vector_axis);
  stage.loops.push_back(block.slide.tap);

  prefer_tile(position, target_.tiles.short_side, block.positions);
  prefer_tile(vector_axis, target_.tiles.dense_run, target_.float_lanes());
  for (const AxisId row : rows) prefer_tile(row, block.positions);
  const double taps = loop::nominal_volume(graph_, reduced);
  const auto epilogue = filtered(cone(id), [&](NodeId node) { return !contains(cone(reduction), node); });
  stage.cycles_per_vector = 1 + cycles(epilogue, id, vector_axis) / taps;
  sinks_.push_back({id, std::move(stage)});
  if (inlined_) sinks_.back().total = inlined_->total;
}

}  // namespace symfuse::schedule
