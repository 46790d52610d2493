#include "loop/nominal.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/algorithm.h"

namespace symfuse::loop {
namespace {

double nominal_sum(const Expr& expr, AxisId moved, int& budget);

double nominal_atom(const sym::Atom& atom, AxisId moved, int& budget) {
  using enum sym::AtomKind;
  if (atom.kind == Symbol && atom.uses_index()) return atom.symbol == sym::Symbol{sym::SymbolKind::Axis, moved} ? 1 : 0;
  // Shared atoms can make a walk exponentially long, and an estimate is all that is needed.
  if (atom.kind == Symbol || atom.kind == Apply || --budget < 0) {
    return static_cast<double>(std::max(atom.range.low, std::min(kNominalSize, atom.range.high)));
  }
  const double a = nominal_sum(atom.operands[0], moved, budget);
  const double b = nominal_sum(atom.operands[1], moved, budget);
  if (atom.kind == Min) return std::min(a, b);
  if (atom.kind == Max) return std::max(a, b);
  if (b == 0) return 0;
  // A fraction keeps the order of strides, and keeps a small quotient from emptying a tensor.
  if (atom.kind == FloorDiv) return atom.uses_index() ? a / b : std::max(std::floor(a / b), a > 0 ? 1.0 : a / b);
  return a - b * std::floor(a / b);
}

double nominal_sum(const Expr& expr, AxisId moved, int& budget) {
  auto sum = static_cast<double>(expr.constant_term());
  for (const sym::Term& term : expr.terms()) {
    auto value = static_cast<double>(term.coefficient);
    for (const sym::AtomPtr& factor : term.factors) value *= nominal_atom(*factor, moved, budget);
    sum += value;
  }
  return sum;
}

double nominal_size(const Expr& size) {
  const double value = nominal(size);
  return value >= 1 || size.is_constant() ? std::max(value, 1.0) : static_cast<double>(kNominalSize);
}

}  // namespace

double nominal(const Expr& expr, AxisId moved) {
  int budget = 256;
  return nominal_sum(expr, moved, budget);
}

double nominal_stride(const Expr& offset, AxisId axis) { return std::abs(nominal(offset, axis) - nominal(offset)); }

double nominal_count(const sym::Shape& shape) {
  double count = 1;
  for (const Expr& size : shape) count *= nominal_size(size);
  return count;
}

double nominal_extent(const Graph& graph, AxisId axis) {
  const Axis& loop = graph.axis(axis);
  return loop.kind == Axis::Kind::Inner ? nominal_extent(graph, loop.from.front()) : nominal_size(loop.size);
}

double nominal_volume(const Graph& graph, const std::vector<AxisId>& axes) {
  double volume = 1;
  for (const AxisId axis : axes) volume *= nominal_extent(graph, axis);
  return volume;
}

std::vector<AxisId> order_axes(const Graph& graph) {
  struct Access {
    double volume;
    bool writes;
    Expr offset;
  };
  const auto varying = varying_axes(graph);
  std::vector<Access> accesses;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* load = graph[id].as<Load>())
      accesses.push_back({nominal_volume(graph, varying[id]), false, load->offset});
    if (const auto* store = graph[id].as<Store>())
      accesses.push_back({nominal_volume(graph, varying[id]), true, store->offset});
  }
  std::stable_sort(accesses.begin(), accesses.end(), [](const Access& a, const Access& b) {
    return std::pair(a.volume, a.writes) > std::pair(b.volume, b.writes);
  });
  std::map<AxisId, double> strides;
  for (const Access& access : accesses) {
    const double start = nominal(access.offset);
    for (const AxisId axis : access.offset.symbols(sym::SymbolKind::Axis)) {
      if (!strides.contains(axis)) strides[axis] = std::abs(nominal(access.offset, axis) - start);
    }
  }
  std::vector<AxisId> order = graph.sched.axis;
  for (const Axis& axis : graph.axes) add_unique(order, axis.id);
  const auto stride = [&](AxisId axis) { return strides.contains(axis) ? strides[axis] : HUGE_VAL; };
  // The inside of a tile takes its length from the axis that counts the tiles, whatever their strides seem to be.
  for (const Axis& axis : graph.axes) {
    for (const AxisId outer : axis.size.symbols(sym::SymbolKind::Axis))
      strides[outer] = std::max(stride(outer), stride(axis.id));
  }
  std::stable_sort(order.begin(), order.end(), [&](AxisId a, AxisId b) { return stride(a) > stride(b); });
  return order;
}

std::vector<AxisId> in_order(const std::vector<AxisId>& axes, const std::vector<AxisId>& order) {
  return filtered(order, [&](AxisId axis) { return contains(axes, axis); });
}

}  // namespace symfuse::loop
