#include "schedule/window_images.h"

#include <algorithm>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

/// The offset of the load that moves along most axes.
Expr source_offset(const loop::Graph& graph, NodeId value) {
  const auto moved_axes = [](const Expr& offset) { return offset.symbols(sym::SymbolKind::Axis).size(); };
  Expr source;
  for (const NodeId id : loop::cone_of(graph, value)) {
    const auto* load = graph[id].as<loop::Load>();
    if (load != nullptr && moved_axes(load->offset) > moved_axes(source)) source = load->offset;
  }
  return source;
}

void order_as_source(const loop::Graph& graph, NodeId value, std::vector<AxisId>& axes) {
  const Expr source = source_offset(graph, value);
  const auto stride = [&](AxisId axis) { return loop::nominal_stride(source, axis); };
  if (all_of(axes, [&](AxisId axis) { return stride(axis) > 0; }))
    std::ranges::stable_sort(axes, [&](AxisId a, AxisId b) { return stride(a) > stride(b); });
}

}  // namespace

bool lies_in_many_planes(const loop::Graph& graph, NodeId windows, AxisId position, AxisId channel) {
  constexpr double kManyPlanes = 16;
  const Expr source = source_offset(graph, windows);
  const double step = loop::nominal_stride(source, position);
  return loop::nominal_extent(graph, channel) >= kManyPlanes && step > 0 &&
         loop::nominal_stride(source, channel) > step;
}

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
  auto axes = joined(joined(outer, mapped(sides, [](const auto& side) { return side.first; })), inner);
  // From planes, each step of a product would read another page. That costs more than to transpose them.
  if (order == ImageOrder::Fastest &&
      (inner.empty() || !lies_in_many_planes(graph, pixel.node, sides.back().first, inner.back()))) {
    order_as_source(graph, pixel.node, axes);
  }
  auto [offset, element_count] = dense_layout(graph, axes);
  const DType dtype = graph.type_of(windows);
  const loop::Workspace image{unused_buffer_id(graph), element_count};
  graph.add(image, dtype, {graph.add(loop::Store{offset, axes}, dtype, {pixel})});
  for (const auto& [side, place] : sides) offset = sym::substitute(offset, {sym::SymbolKind::Axis, side}, place);
  return graph.add(loop::Load{offset, {}}, dtype, {graph.add(image, dtype)});
}

}  // namespace symfuse::schedule
