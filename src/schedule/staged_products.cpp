#include "schedule/staged_products.h"

#include <cmath>

#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/bands.h"
#include "schedule/strides.h"
#include "schedule/window_images.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

/// The axes of a product's operand that it does not sum, outermost first.
std::vector<AxisId> kept_axes(const loop::Graph& graph, const loop::Node& product, int operand) {
  return loop::in_order(without(loop::varying_axes(graph)[product.inputs[operand].node], product.reduced_axes()),
                        loop::order_axes(graph));
}

/// Empty unless the product gains from an image.
std::vector<loop::Slide> sides_to_copy(const loop::Graph& graph, const loop::Node& product, const CpuOptions& options) {
  if (!product.is<loop::Contraction>() || !loop::reduces_windows(graph, product) ||
      !options.reads_windows_in_place(product)) {
    return {};
  }
  const NodeId windows = product.inputs[0].node;
  const auto* load = graph[windows].as<loop::Load>();
  if (load != nullptr && load->conditions.empty() && loop::count_nonlinear_factors(load->offset) == 0) return {};
  return sides_of_image(graph, windows, kept_axes(graph, product, 0), product.reduced_axes());
}

loop::Edge with_joined_columns(loop::Graph& graph, loop::Node product, const std::vector<AxisId>& columns,
                               const std::vector<AxisId>& rows) {
  const DenseLayout layout = dense_layout(graph, columns);
  const AxisId column = graph.create_axis("columns", layout.element_count);
  loop::Instance at_column;
  Expr rest = graph.axis(column).index();
  for (auto axis = columns.rbegin(); axis != columns.rend(); ++axis) {
    at_column.axes.emplace_back(*axis, sym::mod(rest, graph.axis(*axis).size));
    rest = sym::floor_div(rest, graph.axis(*axis).size);
  }
  product.inputs[1] = loop::instantiate(loop::Graph(graph), product.inputs[1], at_column, graph);
  const DType dtype = product.dtype;
  const auto axes = joined(rows, {column});
  const auto [offset, element_count] = dense_layout(graph, axes);
  const loop::Workspace sums{unused_buffer_id(graph), element_count};
  graph.add(sums, dtype, {graph.add(loop::Store{offset, axes}, dtype, {graph.add(std::move(product))})});
  const Expr place = sym::substitute(offset, {sym::SymbolKind::Axis, column}, layout.offset);
  return graph.add(loop::Load{place, {}}, dtype, {graph.add(sums, dtype)});
}

std::vector<AxisId> columns_of(const loop::Graph& graph, const loop::Node& product) {
  return loop::in_order(loop::own_axes(product, 1, loop::varying_axes(graph)), loop::order_axes(graph));
}

}  // namespace

bool gains_from_joined_columns(const loop::Graph& graph, const loop::Node& product, const Target& target) {
  constexpr double kLeastGain = 1.4;
  if (!product.is<loop::Contraction>() || loop::own_axes(product, 1, loop::varying_axes(graph)).size() < 2)
    return false;
  const auto columns = columns_of(graph, product);
  const auto filled = [&](double count) { return count / std::ceil(count / target.float_lanes()); };
  const NodeId weights = product.inputs[1].node;
  return loop::find_constant_nodes(graph)[weights] &&
         all_of(columns, [&](AxisId axis) { return graph.axis(axis).size.constant().value_or(0) > 0; }) &&
         !any_of(loop::cone_of(graph, weights),
                 [&](NodeId id) { return graph[id].is<loop::Index, loop::Reduce, loop::Contraction>(); }) &&
         filled(loop::nominal_volume(graph, columns)) >=
             kLeastGain * filled(loop::nominal_extent(graph, columns.back()));
}

std::optional<runtime::cpu::BandModel> divide_staged_products(loop::Graph& graph, const CpuOptions& options) {
  for (const loop::Node& product : graph.nodes) {
    const auto sides = sides_to_copy(graph, product, options);
    if (sides.empty() && !gains_from_joined_columns(graph, product, options.target)) continue;
    const auto rows = loop::in_order(loop::own_axes(product, 0, loop::varying_axes(graph)), loop::order_axes(graph));
    // Past the first side of an image, more would be copied twice than once.
    const auto first_side = std::ranges::find_if(rows, [&](AxisId axis) {
      return any_of(sides, [&](const loop::Slide& side) { return side.position == axis; });
    });
    const int divided = first_side == rows.end() ? count_of(rows) : static_cast<int>(first_side - rows.begin()) + 1;
    return divide_into_bands(graph, mapped(rows, [](AxisId axis) { return RowAxis{axis}; }), divided);
  }
  return std::nullopt;
}

loop::Graph stage_products(const loop::Graph& graph, const CpuOptions& options) {
  bool changed = false;
  const loop::Graph result = loop::rewrite(graph, [&](loop::Rewrite& at) {
    const loop::Node& product = graph[at.id];
    if (!sides_to_copy(graph, product, options).empty()) {
      at.node.inputs[0] = through_image(at.graph, at.node.inputs[0], kept_axes(graph, product, 0),
                                        product.reduced_axes(), ImageOrder::Fastest);
      changed = true;
    }
    if (!gains_from_joined_columns(graph, product, options.target)) return;
    const auto columns = columns_of(graph, product);
    at.replace(with_joined_columns(at.graph, at.node, columns, kept_axes(graph, product, 0)));
    changed = true;
  });
  return changed ? loop::deduplicate(result) : graph;
}

}  // namespace symfuse::schedule
