#include "schedule/winograd_patches.h"

#include "base/algorithm.h"
#include "loop/rewrite.h"
#include "schedule/formulas.h"

namespace symfuse::schedule {

using loop::Edge;
using sym::Expr;

Patches::Patches(const loop::Node& contraction, const Convolution& convolution, loop::Graph& graph,
                 const Patches* alike)
    : convolution(convolution),
      graph(graph),
      axes(convolution.images),
      source_(graph),
      windows_(contraction.inputs[0]),
      weights_(contraction.inputs[1]) {
  const auto new_index = [&](const char* name, const Expr& size) {
    axes.push_back(alike != nullptr ? alike->axes[axes.size()] : graph.create_axis(name, size));
    return graph.axis(axes.back()).index();
  };
  for (const Convolution::Side& side : convolution.sides) {
    const int64_t span = side.outputs * side.slide.dilation;
    const Expr count = sym::ceil_div(graph.axis(side.slide.position).size, span);
    covered_.push_back(count * span);
    starts_.push_back(new_index("patch", count) * span);
    if (side.slide.dilation > 1) starts_.back() += new_index("phase", side.slide.dilation);
  }
}

Expr Patches::position(int side, const Expr& place) const {
  return starts_[side] + place * convolution.sides[side].slide.dilation;
}

Expr Patches::covered(int side) const { return covered_[side]; }

Expr Patches::outputs_after(int side, const Expr& place) const {
  return graph.axis(convolution.sides[side].slide.position).size - 1 - position(side, place);
}

Edge Patches::input(const Place& place) const {
  loop::Instance at;
  for (int k = 0; k < count_of(place); ++k) {
    const Convolution::Side& side = convolution.sides[k];
    at.axes.emplace_back(side.slide.position, position(k, place[k]));
    at.axes.emplace_back(side.slide.tap, 0);
    const Expr inside = outputs_after(k, place[k] - (side.taps - 1));
    if (!sym::provably_nonnegative(inside)) at.conditions.push_back(inside);
  }
  const Edge value = loop::instantiate(source_, windows_, at, graph);
  // Among integers, what lies there cancels exactly.
  if (at.conditions.empty() || graph[value].is<loop::Load>() || !is_float(graph.type_of(value))) return value;
  // Loads give 0 there, but a function of them may give anything, and it would be mixed into the whole patch.
  const Formulas f(graph, DType::Float32);
  const Edge is_inside = f.holds(at.conditions);
  return f.select(is_inside, value, f.literal(0));
}

Edge Patches::weight(const Place& tap) const {
  loop::Instance at;
  for (int k = 0; k < count_of(tap); ++k) at.axes.emplace_back(convolution.sides[k].slide.tap, tap[k]);
  return loop::instantiate(source_, weights_, at, graph);
}

}  // namespace symfuse::schedule
