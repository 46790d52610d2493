#include "schedule/window_images.h"

#include <optional>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

/// The s for which a value depends on the two axes only through s * position + tap.
std::optional<int64_t> window_stride(const loop::Graph& graph, NodeId value, AxisId position, AxisId tap) {
  const int64_t taps = graph.axis(tap).size.constant().value_or(0);
  std::vector<std::pair<Expr, Expr>> strides;
  bool is_linear = true;
  for (const NodeId id : loop::cone_of(graph, value)) {
    is_linear = is_linear && !graph[id].is<loop::Index, loop::Reduce, loop::Contraction>();
    loop::for_each_expr(graph[id], [&](const Expr& expr) {
      const auto by_position = stride_along(expr, position);
      const auto by_tap = stride_along(expr, tap);
      is_linear = is_linear && by_position && by_tap;
      if (by_position && by_tap) strides.emplace_back(*by_position, *by_tap);
    });
  }
  constexpr int64_t kLongestStride = 16;
  for (int64_t stride = 1; is_linear && stride <= std::min(taps, kLongestStride); ++stride) {
    if (all_of(strides, [&](const auto& pair) { return pair.first == pair.second * stride; })) return stride;
  }
  return std::nullopt;
}

}  // namespace

loop::Edge through_image(loop::Graph& graph, loop::Edge windows, const std::vector<AxisId>& positions,
                         const std::vector<AxisId>& depth, int buffer) {
  const auto varying = loop::varying_axes(graph)[windows.node];
  const auto moving = [&](const std::vector<AxisId>& axes) {
    return filtered(axes, [&](AxisId axis) { return contains(varying, axis); });
  };
  auto outer = moving(positions);
  auto inner = moving(depth);
  loop::Instance at_pixel;
  std::vector<std::pair<AxisId, Expr>> sides;  // an axis of the image, and where along it a window reads
  for (const AxisId tap : moving(depth)) {
    for (const AxisId position : outer) {
      const auto stride = window_stride(graph, windows.node, position, tap);
      if (!stride) continue;
      const Expr count = graph.axis(position).size;
      const AxisId side =
          graph.create_axis("side", count * *stride + sym::min(count, 1) * (graph.axis(tap).size - *stride));
      sides.emplace_back(side, graph.axis(position).index() * *stride + graph.axis(tap).index());
      append(at_pixel.axes, std::vector<std::pair<AxisId, Expr>>{{position, 0}, {tap, graph.axis(side).index()}});
      outer = without(outer, {position});
      inner = without(inner, {tap});
      break;
    }
  }
  if (sides.empty()) return windows;

  const auto axes = joined(joined(outer, mapped(sides, [](const auto& side) { return side.first; })), inner);
  auto [offset, element_count] = dense_layout(graph, axes);
  const DType dtype = graph.type_of(windows);
  const loop::Workspace image{buffer, element_count};
  const loop::Edge pixel = loop::instantiate(loop::Graph(graph), windows, at_pixel, graph);
  graph.add(image, dtype, {graph.add(loop::Store{offset, axes}, dtype, {pixel})});
  for (const auto& [side, place] : sides) offset = sym::substitute(offset, {sym::SymbolKind::Axis, side}, place);
  return graph.add(loop::Load{offset, {}}, dtype, {graph.add(image, dtype)});
}

}  // namespace symfuse::schedule
