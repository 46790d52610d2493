#pragma once

#include <vector>

#include "loop/graph.h"

/// Decisions made before a run take every unknown size to be moderate. They never look at hints, so that a model has
/// the same kernels whichever shape it meets first.
namespace symfuse::loop {

constexpr int64_t kNominalSize = 64;

/// The value for nominal sizes, with `moved` at 1 and every other index at 0.
double nominal(const Expr& expr, AxisId moved = kNoAxis);
/// How far one step along the axis moves the offset, in either direction.
double nominal_stride(const Expr& offset, AxisId axis);
/// For nominal sizes, the number of elements in this shape.
double nominal_count(const sym::Shape& shape);
/// The nominal length of a loop; for the inside of a tile, that of the whole axis.
double nominal_extent(const Graph& graph, AxisId axis);
double nominal_volume(const Graph& graph, const std::vector<AxisId>& axes);

/// The axes of the graph from the outermost to the innermost, going by the strides of its largest accesses.
std::vector<AxisId> order_axes(const Graph& graph);
/// Those of `axes` that are in `order`, in that order.
std::vector<AxisId> in_order(const std::vector<AxisId>& axes, const std::vector<AxisId>& order);

}  // namespace symfuse::loop
