// The part of TilePlan that lays out the operands of matrix products for the microkernels.
#include <algorithm>
#include <tuple>
#include <utility>

#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "runtime/cpu/step_order.h"
#include "schedule/products.h"
#include "schedule/strides.h"
#include "schedule/tile_plan.h"

namespace symfuse::schedule {

using loop::kNoAxis;
using loop::Node;

TilePlan::ProductAxes TilePlan::classify(const Node& product, NodeId id) const {
  const auto loops = loops_of(id);
  const auto kind_of = [&](AxisId axis) -> std::optional<GridAxis::Kind> {
    for (const GridAxis& outer : group_.grid) {
      if (outer.inner == axis) return outer.kind;
    }
    return std::nullopt;
  };
  ProductAxes axes{.column = column_axis(product, varying_, loops)};
  axes.rows = loop::in_order(loop::own_axes(product, 0, varying_), loops);
  std::stable_partition(axes.rows.begin(), axes.rows.end(), [&](AxisId axis) { return kind_of(axis).has_value(); });
  // Only axes that are tiled as rows make one run together.
  if (any_of(axes.rows, [&](AxisId axis) { return kind_of(axis) == GridAxis::Kind::Column; }))
    axes.rows = {axes.rows.back()};
  // Records cannot be copied word by word, so the rows that break their run are taken one at a time.
  while (RecordFormat::of(product) && !run_stride(graph_[product.inputs[0]].as<loop::Load>()->offset, axes.rows))
    axes.rows.erase(axes.rows.begin());
  axes.batch = without(loops, joined(axes.rows, {axes.column}));
  return axes;
}

/// The stride of the last axis, if the offset walks all these axes as if they were one.
std::optional<Expr> TilePlan::run_stride(const Expr& offset, const std::vector<AxisId>& axes) const {
  std::optional<Expr> first;
  Expr expected;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const auto stride = stride_along(offset, *axis);
    if (!stride || stride->uses(sym::SymbolKind::Axis) || (first && *stride != expected)) return std::nullopt;
    if (!first) first = stride;
    expected = *stride * whole_size(graph_, *axis);
  }
  return first.value_or(0);
}

GemmShape::Walk TilePlan::walk_of(const Node& product, const ProductAxes& axes) const {
  const Node& node = graph_[product.inputs[1]];
  const auto* load = node.as<loop::Load>();
  if (!group_.style.streams_operands || load == nullptr || !load->conditions.empty() || node.inputs.size() > 1)
    return GemmShape::Walk::Panels;
  const auto depth_stride = run_stride(load->offset, product.reduced_axes());
  const auto column_stride = run_stride(load->offset, {axes.column});
  if (depth_stride == Expr(1) && column_stride) return GemmShape::Walk::Columns;
  return depth_stride && column_stride == Expr(1) ? GemmShape::Walk::Depth : GemmShape::Walk::Panels;
}

bool TilePlan::fills_whole_vectors(AxisId column) const {
  // A share of the keys starts anywhere; a tile of the grid starts with a panel.
  const bool is_share = graph_.axis(column).kind == loop::Axis::Kind::Inner &&
                        !any_of(group_.grid, [&](const GridAxis& outer) { return outer.inner == column; });
  return !is_share && whole_size(graph_, column).constant().value_or(-1) % target_.float_lanes() == 0;
}

bool TilePlan::readable_in_place(const Node& product, const ProductAxes& axes, int operand) const {
  if (RecordFormat::of(product)) return true;
  const Node& node = graph_[product.inputs[operand]];
  const auto* load = node.as<loop::Load>();
  if (load == nullptr || !load->conditions.empty() || node.inputs.size() > 1) return false;
  const auto depth_stride = run_stride(load->offset, product.reduced_axes());
  if (!depth_stride) return false;
  const GemmShape::Walk walk = walk_of(product, axes);
  if (operand == 0)
    return run_stride(load->offset, axes.rows) && (walk != GemmShape::Walk::Columns || *depth_stride == 1);
  if (is_packed(graph_, node) || walk != GemmShape::Walk::Panels) return true;
  // The microkernels read whole vectors, and long rows would share a few cache sets.
  constexpr int64_t kMostColumns = 128;
  return fills_whole_vectors(axes.column) && stride_along(load->offset, axes.column) == Expr(1) &&
         whole_size(graph_, axes.column).constant() <= kMostColumns;
}

/// Whether the first operand is overlapping windows in an array, which no two strides describe.
bool TilePlan::needs_offset_tables(const Node& product, const ProductAxes& axes) const {
  const Node& node = graph_[product.inputs[0]];
  const auto* load = node.as<loop::Load>();
  if (load == nullptr || !load->conditions.empty() || node.inputs.size() > 1 || readable_in_place(product, axes, 0) ||
      walk_of(product, axes) != GemmShape::Walk::Panels || !options_.reads_windows_in_place(product)) {
    return false;
  }
  const auto is_linear = [&](AxisId axis) { return run_stride(load->offset, {axis}).has_value(); };
  return all_of(joined(axes.rows, product.reduced_axes()), is_linear) && loop::reduces_windows(graph_, product);
}

/// An operand that is computed, padded or strided is first copied to scratch. For a convolution, that is im2col.
void TilePlan::copy_operands() {
  // By the operand, its side, and what decides the layout: the axes, and how many of them are the depth.
  std::map<std::tuple<loop::Edge, int, std::vector<AxisId>, size_t>, loop::Edge> copies;
  graph_ = loop::rewrite(graph_, [&](loop::Rewrite& at) {
    Node& node = at.node;
    for (int operand = 0; node.is<loop::Contraction>() && operand < 2; ++operand) {
      const ProductAxes axes = classify(graph_[at.id], at.id);
      if (readable_in_place(graph_[at.id], axes, operand) || (operand == 0 && needs_offset_tables(graph_[at.id], axes)))
        continue;
      const auto walked =
          operand == 0 ? joined(axes.rows, node.reduced_axes()) : joined(node.reduced_axes(), {axes.column});
      loop::Edge& input = node.inputs[operand];
      const auto [copy, is_new] = copies.try_emplace({input, operand, walked, node.reduced_axes().size()});
      if (is_new) copy->second = at.graph.add(loop::Broadcast{walked}, at.graph.type_of(input), {input});
      input = copy->second;
    }
  });
  varying_ = loop::varying_axes(graph_);
}

void TilePlan::plan_product(NodeId id) {
  const Node& product = graph_[id];
  const ProductAxes axes = classify(product, id);
  const auto& depth = product.reduced_axes();
  const GemmShape::Walk walk = walk_of(product, axes);
  const bool takes_dots = walk == GemmShape::Walk::Columns;
  for (const int operand : {0, 1}) {
    const NodeId source = product.inputs[operand].node;
    const auto* copy = graph_[source].as<loop::Broadcast>();
    if (copy == nullptr || scratch_.contains(source)) continue;
    // The first operand may lie either way, so a window over planes of pixels is copied along the pixels.
    const bool by_columns = operand == 0 && !takes_dots && !axes.rows.empty() &&
                            choose_vector_axis(source, loops_of(source)) == axes.rows.back();
    const auto& run = operand == 1 ? std::vector{axes.column} : by_columns ? axes.rows : depth;
    const auto walked = joined(without(copy->axes, run), run);
    scratch_[source] = lay_out(joined(without(loops_of(source), walked), walked), run.size() == 1 ? run[0] : kNoAxis);
    plan_loops(source);
  }
  const auto operand_offset = [&](int operand) {
    const auto* load = graph_[product.inputs[operand]].as<loop::Load>();
    return load != nullptr ? load->offset : scratch_.at(product.inputs[operand].node).offset;
  };
  const auto in_place = filtered(std::vector{product.inputs[0].node, product.inputs[1].node},
                                 [&](NodeId operand) { return graph_[operand].is<loop::Load>(); });
  const auto last_stride = [](const Expr& offset, const std::vector<AxisId>& run) {
    return run.empty() ? Expr(0) : stride_along(offset, run.back()).value_or(0);
  };
  const auto count = [&](const std::vector<AxisId>& run) {
    return sym::product(mapped(run, [&](AxisId axis) { return graph_.axis(axis).size; }));
  };
  const ScratchLayout& result = scratch_[id] =
      lay_out(joined(joined(axes.batch, axes.rows), {axes.column}), axes.column);
  // Dot products end by folding their lanes, and a streamed depth is added up in memory.
  const double slowdown = takes_dots ? 1.7 : walk == GemmShape::Walk::Depth ? 1.2 : 1;
  const bool packed = is_packed(graph_, graph_[product.inputs[1]]);
  // Packing leaves room before each panel where its steps are to be ordered.
  const int64_t room = packed ? operand_offset(1).constant_term() : 0;
  const bool ordered = room > 0 && room == runtime::cpu::order_words(count(depth).constant_term());
  const int microkernel = options_.find_microkernel(product, ordered);
  const int64_t block = options_.microkernels.at(microkernel).panel_columns(target_);
  const auto records = RecordFormat::of(product);
  const int64_t words = options_.microkernels[microkernel].words_per_sum();
  const int64_t in_word = words * kWordBytes / static_cast<int64_t>(element_size(graph_.type_of(product.inputs[1])));
  const int64_t step_words = records ? records->panel_words(block) : block * words / in_word;
  const Expr unpacked_stride = takes_dots ? last_stride(operand_offset(1), {axes.column}) : Expr(block * words);
  const bool has_tables = needs_offset_tables(product, axes);
  // What was left in the padding of a copy may be denormal, on which some processors stall.
  const bool clears_padding = !contains(in_place, product.inputs[1].node) &&
                              is_float(graph_.type_of(product.inputs[1])) && !fills_whole_vectors(axes.column);
  const GemmShape shape{.rows = count(axes.rows),
                        .columns = graph_.axis(axes.column).size * words,
                        .depth = count(depth),
                        .a_row_stride = has_tables ? 0 : last_stride(operand_offset(0), axes.rows) * words,
                        .a_depth_stride = has_tables ? 0 : last_stride(operand_offset(0), depth) * words,
                        .b_depth_stride = sym::floor_div(last_stride(operand_offset(1), depth) * words, in_word),
                        .b_panel_stride = packed ? count(depth) * step_words + (ordered ? room : 0) : unpacked_stride,
                        .c_row_stride = last_stride(result.offset, axes.rows) * words,
                        .microkernel = microkernel,
                        .records = records,
                        .walk = walk,
                        .clears_padding = clears_padding,
                        .offset_tables = has_tables ? std::optional(0) : std::nullopt};
  sinks_.push_back(
      {id,
       {.kind = Stage::Kind::Gemm,
        .loops = axes.batch,
        .inner_axes = joined(joined(axes.rows, depth), {axes.column}),
        .vector_axis = axes.column,
        .gemm = shape,
        .cycles_per_vector = options_.microkernels[microkernel].cycles * (records ? records->steps : slowdown)},
       in_place});
}

}  // namespace symfuse::schedule
