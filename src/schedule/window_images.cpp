#include "schedule/window_images.h"

#include <algorithm>
#include <cmath>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

/// The axes as the load that moves along most of them has them in memory.
std::vector<AxisId> ordered_as_source(const loop::Graph& graph, NodeId value, std::vector<AxisId> axes) {
  const auto moved_axes = [](const Expr& offset) { return offset.symbols(sym::SymbolKind::Axis).size(); };
  Expr source;
  for (const NodeId id : loop::cone_of(graph, value)) {
    const auto* load = graph[id].as<loop::Load>();
    if (load != nullptr && moved_axes(load->offset) > moved_axes(source)) source = load->offset;
  }
  const auto stride = [&](AxisId axis) { return std::abs(loop::nominal(source, axis) - loop::nominal(source)); };
  if (all_of(axes, [&](AxisId axis) { return stride(axis) > 0; }))
    std::ranges::stable_sort(axes, [&](AxisId a, AxisId b) { return stride(a) > stride(b); });
  return axes;
}

}  // namespace

std::vector<loop::Slide> sides_of_image(const loop::Graph& graph, NodeId windows, std::vector<AxisId> positions,
                                        const std::vector<AxisId>& depth) {
  std::vector<loop::Slide> sides;
  for (const AxisId tap : depth) {
    const auto slide = loop::find_slide(graph, windows, positions, tap);
    if (!slide || std::min(slide->stride, slide->dilation) > 1 || !loop::follows(graph, windows, *slide)) continue;
    sides.push_back(*slide);
    positions = without(positions, {slide->position});
  }
  return sides;
}

loop::Edge through_image(loop::Graph& graph, loop::Edge windows, const std::vector<AxisId>& positions,
                         const std::vector<AxisId>& depth, ImageOrder order) {
  const auto varying = loop::varying_axes(graph)[windows.node];
  auto outer = loop::in_order(varying, positions);
  auto inner = loop::in_order(varying, depth);
  loop::Instance at_pixel;
  std::vector<std::pair<AxisId, Expr>> sides;  // an axis of the image, and where along it a window reads
  for (const auto& [position, tap, stride, dilation] : sides_of_image(graph, windows.node, outer, inner)) {
    const Expr count = graph.axis(position).size;
    const Expr reach = (graph.axis(tap).size - 1) * dilation + 1;
    const AxisId side = graph.create_axis("side", count * stride + sym::min(count, 1) * (reach - stride));
    sides.emplace_back(side, graph.axis(position).index() * stride + graph.axis(tap).index() * dilation);
    // In the other order, an index would be simplified for the short range of the axis that is left.
    at_pixel.axes.emplace_back(dilation == 1 ? tap : position, graph.axis(side).index());
    at_pixel.axes.emplace_back(dilation == 1 ? position : tap, 0);
    outer = without(outer, {position});
    inner = without(inner, {tap});
  }
  if (sides.empty()) return windows;

  const loop::Edge pixel = loop::instantiate(loop::Graph(graph), windows, at_pixel, graph);
  const auto side_axes = mapped(sides, [](const auto& side) { return side.first; });
  auto axes = joined(joined(outer, side_axes), inner);
  if (order == ImageOrder::Fastest) {
    const auto as_source = ordered_as_source(graph, pixel.node, axes);
    // From many planes, each step of a product would read another page. That costs more than to transpose them.
    constexpr double kManyPlanes = 16;
    if (!contains(side_axes, as_source.back()) || loop::nominal_volume(graph, inner) < kManyPlanes) axes = as_source;
  }
  auto [offset, element_count] = dense_layout(graph, axes);
  const DType dtype = graph.type_of(windows);
  const loop::Workspace image{unused_buffer_id(graph), element_count};
  graph.add(image, dtype, {graph.add(loop::Store{offset, axes}, dtype, {pixel})});
  for (const auto& [side, place] : sides) offset = sym::substitute(offset, {sym::SymbolKind::Axis, side}, place);
  return graph.add(loop::Load{offset, {}}, dtype, {graph.add(image, dtype)});
}

}  // namespace symfuse::schedule
