#include "schedule/tile_plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/algorithm.h"
#include "loop/expression.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::kNoAxis;

constexpr double kShortestTransposed = 6;
constexpr double kShortestCopied = 4;
constexpr double kIndexCheckCycles = 7;

}  // namespace

TilePlan::TilePlan(Group& group, const CpuOptions& options)
    : group_(group),
      graph_(group.impl),
      options_(options),
      target_(options.target),
      varying_(loop::varying_axes(graph_)) {
  multiplies_ = loop::has_node<loop::Contraction>(graph_);
  if (multiplies_) copy_operands();
  interleavings_ = find_interleavings(graph_);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    volume_.push_back(loop::nominal_volume(graph_, loops_of(id)));
    largest_volume_ = std::max(largest_volume_, volume_.back());
  }
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].is<loop::Contraction>()) plan_product(id);
    if (graph_[id].is<loop::Reduce, loop::Store>()) plan_loops(id);
  }
}

std::vector<AxisId> TilePlan::loops_of(NodeId node) const {
  return filtered(loop::in_order(varying_[node], graph_.sched.axis), [&](AxisId axis) {
    return !any_of(group_.grid, [&](const GridAxis& outer) { return outer.axis == axis; });
  });
}

std::vector<NodeId> TilePlan::cone(NodeId sink) const {
  return loop::cone_of(graph_, sink, [&](NodeId node) { return scratch_.contains(node); });
}

ScratchLayout TilePlan::lay_out(std::vector<AxisId> axes, AxisId innermost) const {
  if (!contains(axes, innermost)) {
    const auto [offset, element_count] = dense_layout(graph_, axes);
    return {axes, offset, element_count};
  }
  axes = without(axes, {innermost});
  Expr row = loop::capacity_of(graph_.axis(innermost));
  // An odd number of cache lines keeps the rows of a matrix from sharing a few cache sets.
  const Expr padded = sym::floor_div(row + 15, 32) * 32 + 16;
  const auto walks_down = [&](const loop::Node& node) {
    return !contains(node.reduced_axes(), innermost) && !loop::in_order(node.reduced_axes(), axes).empty();
  };
  if (multiplies_) {
    row = padded;
  } else if (any_of(graph_.nodes, walks_down)) {
    row = sym::min(padded, row + sym::floor_div(row, 4));
  }
  const auto [offset, row_count] = dense_layout(graph_, axes);
  return {joined(axes, {innermost}), offset * row + graph_.axis(innermost).index(), row_count * row};
}

bool TilePlan::interleaves(NodeId a, NodeId b, AxisId axis) const {
  return any_of(interleavings_, [&](const Interleaving& each) {
    return each.axis == axis && contains(each.stores, a) && contains(each.stores, b);
  });
}

void TilePlan::prefer_tile(AxisId inner, int64_t size, int64_t granule) {
  for (GridAxis& axis : group_.grid) {
    if (axis.inner != inner || inner == kNoAxis || axis.kind != GridAxis::Kind::Plain) continue;
    axis.preferred = std::max(axis.preferred, size);
    axis.granule = std::max(axis.granule, granule);
  }
}

/// Where a stage for `sink` finds the node in memory, or puts it if it is the sink itself.
std::optional<Expr> TilePlan::offset_of(NodeId node, NodeId sink) const {
  if (const auto kept = scratch_.find(node); kept != scratch_.end()) return kept->second.offset;
  if (const auto* store = graph_[node].as<loop::Store>()) return store->offset;
  const auto* load = graph_[node].as<loop::Load>();
  return load != nullptr && node != sink ? std::optional(load->offset) : std::nullopt;
}

bool TilePlan::is_dense(NodeId node, NodeId sink, AxisId axis) const {
  const auto offset = offset_of(node, sink);
  if (!offset) return true;
  const bool in_scratch = scratch_.contains(node);
  if (!in_scratch && is_packed(graph_, graph_[node]) && loop::count_nonlinear_factors(*offset) > 0)
    return !stride_along(*offset, axis);
  const auto indirect = [&](loop::Edge index) { return contains(varying_[index.node], axis); };
  if (!in_scratch && any_of(loop::index_inputs(graph_[node]), indirect)) return false;
  return stride_along(*offset, axis) == Expr(1);
}

/// The other axis, if the access is dense along one and a transpose can make it dense along the vector axis.
std::optional<AxisId> TilePlan::transposable_along(NodeId node, NodeId sink, AxisId vector_axis) const {
  const auto offset = offset_of(node, sink);
  const auto* load = scratch_.contains(node) ? nullptr : graph_[node].as<loop::Load>();
  if (!offset || !contains(varying_[node], vector_axis)) return std::nullopt;
  if (load != nullptr && (!load->conditions.empty() || graph_[node].inputs.size() > 1)) return std::nullopt;
  if (graph_[node].is<loop::Store>() && !loop::is_plain_store(graph_[node])) return std::nullopt;
  const auto stride = stride_along(*offset, vector_axis);
  if (!stride || stride->uses(sym::SymbolKind::Axis) || *stride == 1) return std::nullopt;
  // A transpose that is all of its stage pays sooner than one that goes through scratch.
  const double shortest = sink < 0 && !multiplies_ ? kShortestCopied : kShortestTransposed;
  if (target_.has_cheap_masks && stride->range().within({2, shortest == kShortestCopied ? 3 : kMostShuffledStride}))
    return std::nullopt;
  for (const AxisId axis : loops_of(node)) {
    const bool worthwhile = group_.style.vector_across_rows || loop::nominal_extent(graph_, axis) >= shortest;
    if (worthwhile && stride_along(*offset, axis) == Expr(1) &&
        !graph_.axis(vector_axis).size.uses({sym::SymbolKind::Axis, axis}) &&
        !any_of(loops_of(node),
                [&](AxisId other) { return graph_.axis(other).size.uses({sym::SymbolKind::Axis, axis}); })) {
      return axis;
    }
  }
  return std::nullopt;
}

double TilePlan::node_cycles(NodeId node, NodeId sink, AxisId vector_axis) const {
  const bool computed = node == sink || !scratch_.contains(node);
  const auto* compute = graph_[node].as<loop::Compute>();
  const double arithmetic = compute != nullptr && computed ? info(compute->op).cost : 0;
  if (computed && graph_[node].is<loop::Index>()) return kIndexCheckCycles;
  if (!offset_of(node, sink)) return arithmetic;
  if (is_dense(node, sink, vector_axis)) return arithmetic + 1;
  if (interleaves(node, node, vector_axis)) return arithmetic + 3;
  const auto stride = stride_along(offset_of(node, sink).value_or(0), vector_axis).value_or(0).constant().value_or(0);
  const bool is_direct = scratch_.contains(node) || loop::index_inputs(graph_[node]).empty();
  const bool shuffles = target_.has_cheap_masks || (node != sink && target_.vector_bytes >= 32);
  if (is_direct && (stride == -1 ? node != sink : stride > 1 && stride <= kMostShuffledStride && shuffles)) {
    return arithmetic + static_cast<double>(std::abs(stride)) + 1;
  }
  if (computed && transposable_along(node, sink, vector_axis)) return arithmetic + target_.cycles.transposed_vector;
  return arithmetic + target_.cycles.gathered_lane * target_.float_lanes() * (node == sink ? 2 : 1);
}

double TilePlan::cycles(const std::vector<NodeId>& nodes, NodeId sink, AxisId vector_axis) const {
  // What has fewer loops than the rest will be computed outside the others, unless the style forbids that.
  double total = 0;
  double largest = 1;
  for (const NodeId node : nodes) {
    const double volume = group_.style.vector_along_panels ? 1 : volume_[node];
    largest = std::max(largest, volume);
    if (contains(varying_[node], vector_axis)) total += node_cycles(node, sink, vector_axis) * volume;
  }
  return total / largest;
}

AxisId TilePlan::choose_vector_axis(NodeId sink, const std::vector<AxisId>& loops) const {
  // The rows of a product lie outside its columns.
  const int rows = count_of(group_.grid) - (group_.style.sums_products ? 2 : 1);
  if (group_.style.vector_across_rows && rows >= 0 && contains(loops, group_.grid[rows].inner))
    return group_.grid[rows].inner;
  if (group_.style.sums_products && graph_[sink].is<loop::Reduce>()) {
    const auto kept = without(loops, graph_[sink].reduced_axes());
    return group_.style.vector_along_depth || kept.empty() ? graph_[sink].reduced_axes().back() : kept.back();
  }
  if (group_.style.vector_along_panels && contains(loops, graph_.sched.axis.back())) return graph_.sched.axis.back();
  const auto nodes = cone(sink);
  const double volume = loop::nominal_volume(graph_, loops);
  const auto& ordered = loop::ordered_axes(graph_[sink]);
  AxisId best = kNoAxis;
  double least = HUGE_VAL;
  for (const AxisId axis : loops) {
    if (any_of(loops, [&](AxisId other) { return graph_.axis(other).size.uses({sym::SymbolKind::Axis, axis}); }))
      continue;
    // Lanes are written in order, so the last of the ordered axes may be the innermost.
    if (contains(ordered, axis) && axis != ordered.back()) continue;
    const double extent = loop::nominal_extent(graph_, axis);
    const auto& reduced = graph_[sink].reduced_axes();
    double per_row = contains(reduced, axis) ? target_.cycles.horizontal : target_.cycles.loop;
    double per_vector = cycles(nodes, sink, axis) + 1;
    // What varies along all other loops is done in scalars: for each row, or inside a reduction for each vector.
    for (const NodeId node : nodes) {
      if (contains(varying_[node], axis) || volume_[node] * extent < volume) continue;
      const auto* compute = graph_[node].as<loop::Compute>();
      (reduced.empty() || contains(reduced, axis) ? per_row : per_vector) +=
          compute != nullptr ? info(compute->op).cost : 0.5;
    }
    // A row of unknown length is seldom so short that what is done once for it matters.
    if (!whole_size(graph_, axis).is_constant()) per_row /= 4;
    const double cost = (per_vector * std::ceil(extent / target_.float_lanes()) + per_row) / extent;
    if (cost <= least) {
      best = axis;
      least = cost;
    }
  }
  // A copy that could only gather and scatter, such as that of a column of a pad, is quicker in scalars.
  const bool only_copies = loop::is_plain_store(graph_[sink]) && !multiplies_ &&
                           !loop::has_node<loop::Reduce>(graph_) &&
                           graph_[graph_[sink].inputs[0]].is<loop::Load, loop::ScalarValue>();
  return only_copies && least > 2 * target_.cycles.gathered_lane ? kNoAxis : best;
}

/// Plans the sink as a transpose, if it only copies between two places that are dense along different axes.
bool TilePlan::plan_transpose(NodeId id, const std::vector<AxisId>& loops) {
  const bool copies_itself = graph_[id].is<loop::Load>();
  if (!copies_itself && !loop::is_plain_store(graph_[id]) && !graph_[id].is<loop::Broadcast>()) return false;
  const NodeId source = copies_itself ? id : graph_[id].inputs[0].node;
  const auto column = std::find_if(loops.begin(), loops.end(), [&](AxisId axis) { return is_dense(id, id, axis); });
  if (column == loops.end()) return false;
  // A load that is its own sink is asked about as it lies in its array.
  auto own_layout = copies_itself ? scratch_.extract(id) : decltype(scratch_)::node_type();
  const auto row = transposable_along(source, -1, *column);
  scratch_.insert(std::move(own_layout));
  const auto target_stride = row ? stride_along(offset_of(id, id).value_or(0), *row) : std::nullopt;
  if (!row || !target_stride || target_stride->uses(sym::SymbolKind::Axis)) return false;
  for (const AxisId axis : {*row, *column}) prefer_tile(axis, target_.tiles.short_side, target_.float_lanes());
  sinks_.push_back({id,
                    {.kind = Stage::Kind::Transpose,
                     .loops = without(loops, {*row, *column}),
                     .inner_axes = {*row, *column},
                     .vector_axis = *column,
                     .cycles_per_vector = target_.cycles.transposed_vector},
                    scratch_.contains(source) ? std::vector<NodeId>() : std::vector{source}});
  return true;
}

/// Moves two kinds of value out of a sink's loops, each into an earlier stage that leaves it in scratch: a load that is
/// dense along another axis than the vectors, which is quicker to transpose in blocks than to gather; and an expensive
/// value that does not change with an outer loop, which would be computed again on each of its iterations.
void TilePlan::set_apart(NodeId sink, const std::vector<AxisId>& loops, AxisId vector_axis) {
  const std::vector outside(loops.begin(), std::find(loops.begin(), loops.end(), vector_axis));
  for (bool changed = true; changed;) {
    changed = false;
    const auto nodes = cone(sink);
    for (auto node = nodes.rbegin(); node != nodes.rend() && !changed; ++node) {
      if (*node == sink || scratch_.contains(*node) || !contains(varying_[*node], vector_axis)) continue;
      const auto repeats = without(outside, varying_[*node]);
      const bool hoists = loop::nominal_volume(graph_, repeats) >= 4 &&
                          cycles(cone(*node), -1, vector_axis) >= target_.cycles.worth_hoisting;
      changed = hoists || transposable_along(*node, sink, vector_axis);
      if (!changed) continue;
      if (!repeats.empty()) prefer_tile(repeats.back(), target_.tiles.short_side);
      scratch_[*node] = lay_out(loops_of(*node), vector_axis);
      plan_loops(*node, vector_axis);
    }
  }
}

/// The many stores of a transform come from one formula, which need not be weighed anew for each.
AxisId TilePlan::vector_axis_of_sibling(NodeId id) const {
  if (count_of(sinks_) < kManyStores || !loop::is_plain_store(graph_[id])) return kNoAxis;
  const AxisId axis = sinks_.back().stage.vector_axis;
  const auto is_alike = [&](const Sink& other) {
    return loop::is_plain_store(graph_[other.node]) && other.stage.kind == Stage::Kind::Loops &&
           other.stage.vector_axis == axis && varying_[other.node] == varying_[id];
  };
  const bool continues = group_.style.keeps_code_short && contains(varying_[id], axis) &&
                         all_of(std::span(sinks_).last(kManyStores), is_alike) && is_dense(id, id, axis);
  return continues ? axis : kNoAxis;
}

/// Long columns do not count, since the reductions down them may turn out to be short.
bool TilePlan::only_finishes_rows(const Stage& stage) const {
  constexpr double kLeastRatio = 32;
  return !multiplies_ && !group_.style.vector_across_rows && loop::has_node<loop::Reduce>(graph_) &&
         stage.vector_axis != kNoAxis &&
         (stage.vector_axis != graph_.sched.axis.back() || whole_size(graph_, stage.vector_axis).is_constant()) &&
         kLeastRatio * loop::nominal_volume(graph_, stage.loops) <= largest_volume_;
}

void TilePlan::plan_loops(NodeId id, AxisId forced_vector_axis) {
  if (inlined_ && inlined_->total && (id == *inlined_->total || id == graph_[*inlined_->total].inputs[0].node)) return;
  const auto kept = loop::in_store_order(loops_of(id), graph_[id]);
  const auto reduced = loop::in_order(graph_[id].reduced_axes(), graph_.sched.axis);
  if (plan_transpose(id, kept)) return;
  // The sums of a thin product that are only stored go straight to their place.
  if (group_.style.sums_products && loop::is_plain_store(graph_[id]) && !sinks_.empty()) {
    Sink& sums = sinks_.back();
    if (graph_[sums.node].is<loop::Reduce>() && loop::consumers_of(graph_)[sums.node] == std::vector{id} &&
        varying_[sums.node] == varying_[id] && is_dense(id, id, sums.stage.vector_axis)) {
      scratch_.erase(std::exchange(sums.node, id));
      return;
    }
  }
  const auto inlined = window_inside(id);
  if (inlined) forced_vector_axis = inlined->vector_axis;
  if (forced_vector_axis == kNoAxis) forced_vector_axis = vector_axis_of_sibling(id);
  const AxisId vector_axis =
      forced_vector_axis != kNoAxis ? forced_vector_axis : choose_vector_axis(id, joined(kept, reduced));
  if (graph_[id].is<loop::Reduce>() && !inlined) {
    const auto window = find_window(id, vector_axis);
    if (window) {
      const InlinedWindow whole{id, *window, vector_axis, find_block_total(*window)};
      if (has_plain_epilogue(whole)) {
        inlined_ = whole;
        return;
      }
    }
    scratch_[id] = lay_out(kept, vector_axis);
    if (window) return plan_window(id, id, *window, vector_axis);
  }

  if (graph_[id].is<loop::Store, loop::Broadcast>()) {
    const NodeId value = graph_[id].inputs[0].node;
    const auto row = transposable_along(id, id, vector_axis);
    if (row && !scratch_.contains(value) && contains(varying_[value], *row) && contains(varying_[value], vector_axis)) {
      scratch_[value] = lay_out(loops_of(value), vector_axis);
      plan_loops(value, vector_axis);
      if (plan_transpose(id, kept)) return;
    }
  }

  if (inlined && window_inside(id)) return plan_window(id, inlined->reduction, inlined->block, vector_axis);

  Stage stage{.loops = without(kept, {vector_axis}), .vector_axis = vector_axis};
  const bool reduces_inside = contains(kept, vector_axis) && !reduced.empty();
  if (!reduces_inside) append(stage.loops, without(reduced, {vector_axis}));
  if (vector_axis != kNoAxis) stage.loops.push_back(vector_axis);
  if (reduces_inside) append(stage.loops, reduced);
  if (vector_axis != kNoAxis && !group_.style.vector_along_panels) set_apart(id, stage.loops, vector_axis);

  if (reduces_inside && !group_.style.vector_across_rows) {
    const bool wide = whole_size(graph_, vector_axis).range().high > 256;
    if (wide && whole_size(graph_, reduced.front()).range().high > 32) stage.reduction_block = 16;
  }
  const bool across_rows = group_.style.vector_across_rows;
  // A stage that only finishes each row is too small to shape the tiles.
  if (4 * loop::nominal_volume(graph_, stage.loops) >= largest_volume_)
    prefer_tile(vector_axis, across_rows ? target_.tiles.short_side : target_.tiles.dense_run, target_.float_lanes());
  stage.is_brief = reduced.empty() && only_finishes_rows(stage);
  stage.cycles_per_vector = cycles(cone(id), id, vector_axis) + (reduced.empty() ? 0 : 1);
  stage.cycles_per_row =
      contains(reduced, vector_axis) ? target_.cycles.horizontal + 2 * target_.cycles.loop : 2 * target_.cycles.loop;
  sinks_.push_back({id, std::move(stage)});
}

}  // namespace symfuse::schedule
