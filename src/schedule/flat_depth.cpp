#include "schedule/flat_depth.h"

#include "loop/rewrite.h"

namespace symfuse::schedule {

using sym::Expr;

FlatDepth::FlatDepth(const loop::Graph& source, const loop::Node& product)
    : source_(source), axes_(product.reduced_axes()) {
  for (const loop::AxisId axis : axes_) steps_ *= source.axis(axis).size.constant_term();
}

std::vector<std::pair<loop::AxisId, Expr>> FlatDepth::positions(const Expr& step) const {
  std::vector<std::pair<loop::AxisId, Expr>> result;
  int64_t stride = steps_;
  for (const loop::AxisId axis : axes_) {
    const int64_t size = source_.axis(axis).size.constant_term();
    stride /= size;
    const Expr whole = sym::floor_div(step, stride);
    result.emplace_back(axis, result.empty() ? whole : sym::mod(whole, size));
  }
  return result;
}

Expr FlatDepth::at(Expr expr, const Expr& step) const {
  for (const auto& [axis, position] : positions(step))
    expr = sym::substitute(expr, {sym::SymbolKind::Axis, axis}, position);
  return sym::recombine(expr);
}

loop::Edge FlatDepth::at(loop::Edge value, const Expr& step, loop::Graph& target, loop::AxisId other,
                         const Expr& position) const {
  loop::Instance instance{positions(step), {steps_ - 1 - step}};
  if (other != loop::kNoAxis) {
    instance.axes.emplace_back(other, position);
    instance.conditions.push_back(source_.axis(other).size - 1 - position);
  }
  const loop::NodeId first = target.size();
  const loop::Edge copy = loop::instantiate(source_, value, instance, target);
  for (loop::NodeId id = first; id < target.size(); ++id) loop::transform_exprs(target.nodes[id], sym::recombine);
  return copy;
}

}  // namespace symfuse::schedule
