#pragma once

#include <optional>
#include <vector>

#include "base/algorithm.h"
#include "schedule/schedule.h"

/// Small questions about axes and accesses, for planning a tile.
namespace symfuse::schedule {

inline std::optional<Expr> stride_along(const Expr& offset, AxisId axis) {
  return sym::coefficient_of(offset, {sym::SymbolKind::Axis, axis});
}

inline std::vector<AxisId> without(const std::vector<AxisId>& axes, const std::vector<AxisId>& removed) {
  return filtered(axes, [&](AxisId axis) { return !contains(removed, axis); });
}

inline std::vector<AxisId> joined(std::vector<AxisId> first, const std::vector<AxisId>& second) {
  append(first, second);
  return first;
}

inline Expr whole_size(const loop::Graph& graph, AxisId axis) {
  const loop::Axis& loop = graph.axis(axis);
  return loop.kind == loop::Axis::Kind::Inner ? graph.axis(loop.from.front()).size : loop.size;
}

/// Inside a panel of packed weights, a load is dense although its offset divides the column.
inline bool is_packed(const loop::Graph& graph, const loop::Node& node) {
  return node.is<loop::Load>() && graph[node.inputs[0]].as<loop::Data>()->constant;
}

}  // namespace symfuse::schedule
