#include "schedule/winograd_patches.h"

#include "loop/rewrite.h"
#include "schedule/formulas.h"

namespace symfuse::schedule {

using loop::Edge;
using sym::Expr;

Patches::Patches(const loop::Graph& source, const loop::Node& contraction, const Convolution& convolution,
                 loop::Graph& graph)
    : convolution(convolution),
      graph(graph),
      points(convolution.outputs + kWinogradTaps - 1),
      axes(convolution.images),
      source_(source),
      contraction_(contraction) {
  for (const int side : {0, 1}) {
    const Expr count = sym::ceil_div(graph.axis(convolution.positions[side]).size, convolution.outputs);
    patch[side] = graph.create_axis("patch", count);
    axes.push_back(patch[side]);
  }
}

Expr Patches::position(int side, const Expr& place) const {
  return graph.axis(patch[side]).index() * convolution.outputs + place;
}

Expr Patches::outputs_after(int side, const Expr& place) const {
  return graph.axis(convolution.positions[side]).size - 1 - position(side, place);
}

Edge Patches::input(const Expr& row, const Expr& column) const {
  loop::Instance at;
  for (const int side : {0, 1}) {
    const Expr& place = side == 0 ? row : column;
    at.axes.emplace_back(convolution.positions[side], position(side, place));
    at.axes.emplace_back(convolution.taps[side], 0);
    const Expr inside = outputs_after(side, place) + kWinogradTaps - 1;
    if (!sym::provably_nonnegative(inside)) at.conditions.push_back(inside);
  }
  const Edge value = loop::instantiate(source_, contraction_.inputs[0], at, graph);
  // Among integers, what lies there cancels exactly.
  if (at.conditions.empty() || graph[value].is<loop::Load>() || !is_float(graph.type_of(value))) return value;
  // Loads give 0 there, but a function of them may give anything, and it would be mixed into the whole patch.
  const Formulas f(graph, DType::Float32);
  const Edge is_inside = f.holds(at.conditions);
  return f.select(is_inside, value, f.literal(0));
}

Edge Patches::weight(const Expr& row, const Expr& column) const {
  return loop::instantiate(source_, contraction_.inputs[1],
                           {{{convolution.taps[0], row}, {convolution.taps[1], column}}, {}}, graph);
}

}  // namespace symfuse::schedule
