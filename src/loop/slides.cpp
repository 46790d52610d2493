#include "loop/slides.h"

#include <numeric>

#include "base/algorithm.h"
#include "loop/queries.h"

namespace symfuse::loop {
namespace {

/// An expression as a linear function of two axes, and the atoms that hide one of them.
struct LinearPart {
  Expr by_position;
  Expr by_tap;
  std::vector<Expr> hidden;  // the operands of those atoms
};

std::optional<LinearPart> linear_part(const Expr& expr, const Slide& slide) {
  const sym::Symbol position{sym::SymbolKind::Axis, slide.position};
  const sym::Symbol tap{sym::SymbolKind::Axis, slide.tap};
  LinearPart part;
  std::vector<sym::Term> plain;
  for (const sym::Term& term : expr.terms()) {
    const size_t hidden = part.hidden.size();
    bool is_direct = false;
    for (const sym::AtomPtr& factor : term.factors) {
      if (factor->kind == sym::AtomKind::Symbol) {
        is_direct = is_direct || factor->symbol == position || factor->symbol == tap;
      } else if (factor->uses(position) || factor->uses(tap)) {
        append(part.hidden, factor->operands);
      }
    }
    if (is_direct && part.hidden.size() > hidden) return std::nullopt;
    if (is_direct) plain.push_back(term);
  }
  const Expr linear(0, std::move(plain));
  const auto by_position = sym::coefficient_of(linear, position);
  const auto by_tap = sym::coefficient_of(linear, tap);
  if (!by_position || !by_tap || by_position->uses(tap)) return std::nullopt;
  part.by_position = *by_position;
  part.by_tap = *by_tap;
  return part;
}

bool expr_follows(const Expr& expr, const Slide& slide) {
  const auto part = linear_part(expr, slide);
  return part && part->by_position * slide.dilation == part->by_tap * slide.stride &&
         all_of(part->hidden, [&](const Expr& operand) { return expr_follows(operand, slide); });
}

/// The slide of the first sum in the expression that has both axes.
std::optional<Slide> guess_slide(const Expr& expr, Slide slide) {
  constexpr int64_t kLongestStep = 1024;
  const auto part = linear_part(expr, slide);
  if (!part) return std::nullopt;
  const auto leading = [](const Expr& e) { return e.is_constant() ? e.constant_term() : e.terms()[0].coefficient; };
  const int64_t a = leading(part->by_position);
  const int64_t b = leading(part->by_tap);
  if (a != 0 && b != 0 && (a > 0) == (b > 0)) {
    slide.stride = std::abs(a) / std::gcd(a, b);
    slide.dilation = std::abs(b) / std::gcd(a, b);
    return std::max(slide.stride, slide.dilation) <= kLongestStep ? std::optional(slide) : std::nullopt;
  }
  for (const Expr& operand : part->hidden) {
    if (const auto found = guess_slide(operand, slide)) return found;
  }
  return std::nullopt;
}

}  // namespace

bool follows(const Node& node, const Slide& slide) {
  bool holds = true;
  for_each_expr(node, [&](const Expr& expr) { holds = holds && expr_follows(expr, slide); });
  return holds;
}

bool follows(const Graph& graph, NodeId value, const Slide& slide) {
  return all_of(cone_of(graph, value), [&](NodeId id) {
    return !graph[id].is<Index, Reduce, Contraction>() && (graph[id].is_array() || follows(graph[id], slide));
  });
}

std::optional<Slide> find_slide(const Graph& graph, NodeId value, const std::vector<AxisId>& positions, AxisId tap) {
  const int64_t taps = graph.axis(tap).size.constant().value_or(0);
  const auto step = [](const Slide& slide) { return slide.stride * slide.dilation; };
  std::optional<Slide> best;
  for (const NodeId id : cone_of(graph, value, [&](NodeId node) { return graph[node].is<Reduce, Contraction>(); })) {
    const auto* load = graph[id].as<Load>();
    if (load == nullptr || graph[id].inputs.size() > 1 || !load->offset.uses({sym::SymbolKind::Axis, tap})) continue;
    for (const AxisId position : positions) {
      const auto slide = guess_slide(load->offset, {position, tap});
      if (slide && slide->stride < taps && (!best || step(*slide) <= step(*best)) && follows(graph[id], *slide))
        best = slide;
    }
  }
  return best;
}

bool reduces_windows(const Graph& graph, const Node& node) {
  const auto& taps = node.reduced_axes();
  if (!all_of(taps, [&](AxisId axis) { return graph.axis(axis).size.is_constant(); })) return false;
  const auto others = filtered(mapped(graph.axes, [](const Axis& axis) { return axis.id; }),
                               [&](AxisId axis) { return !contains(taps, axis); });
  return any_of(taps, [&](AxisId tap) { return find_slide(graph, node.inputs[0].node, others, tap).has_value(); });
}

}  // namespace symfuse::loop
