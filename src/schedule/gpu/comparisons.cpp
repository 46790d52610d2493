#include "schedule/gpu/comparisons.h"

#include <set>
#include <utility>

#include "base/algorithm.h"
#include "loop/queries.h"

namespace symfuse::schedule::gpu {
namespace {

using loop::AxisId;
using loop::Graph;
using loop::Node;
using loop::NodeId;
using sym::Expr;
using sym::SymbolKind;

/// The only reduction of a part, where that folds `j + gap <= i ? earlier : later` over j for each element of its
/// stores.
struct Triangle {
  NodeId reduction;
  NodeId earlier;
  NodeId later;
  AxisId along;  // i
  AxisId over;   // j
  int gap;
};

bool applies(const Node& node, ScalarOp op) { return node.operation == loop::Operation(loop::Compute{op}); }

std::optional<Triangle> match_triangle(const Graph& part, const loop::Varying& varying) {
  const auto nodes = iota_range(0, part.size());
  const auto reductions = filtered(nodes, [&](NodeId id) { return !part[id].reduced_axes().empty(); });
  if (reductions.size() != 1 || loop::has_ordered_store(part)) return std::nullopt;
  const NodeId id = reductions.front();
  const Node& choice = part[loop::before_cast(part, part[id].inputs[0])];
  const auto has_other_axes = [&](NodeId other) {
    return part[other].is<loop::Store>() && varying[other] != varying[id];
  };
  const auto is_whole = [&](AxisId axis) { return !part.axis(axis).size.uses(SymbolKind::Axis); };
  if (!part[id].is<loop::Reduce>() || part[id].reduced_axes().size() != 1 || !applies(choice, ScalarOp::Select) ||
      any_of(nodes, has_other_axes) || !all_of(varying[id], is_whole)) {
    return std::nullopt;
  }
  const auto* test = part[choice.inputs[0]].as<loop::Predicate>();
  const loop::Axis& over = part.axis(part[id].reduced_axes().front());
  for (const AxisId along : varying[id]) {
    for (const int gap : {0, 1}) {
      if (test != nullptr && part.axis(along).size == over.size &&
          test->conditions == std::vector{part.axis(along).index() - over.index() - gap}) {
        return Triangle{id, choice.inputs[1].node, choice.inputs[2].node, along, over.id, gap};
      }
    }
  }
  return std::nullopt;
}

/// Whether `other` is `own` with j in place of i. `seen` holds the pairs that need no second look.
bool is_same_function(const Graph& part, const Triangle& triangle, NodeId own, NodeId other,
                      std::set<std::pair<NodeId, NodeId>>& seen) {
  if (!seen.emplace(own, other).second) return true;
  Node moved = part[own];
  loop::transform_exprs(moved, [&](const Expr& expr) {
    return sym::substitute(expr, {SymbolKind::Axis, triangle.along}, part.axis(triangle.over).index());
  });
  return moved.operation == part[other].operation && moved.dtype == part[other].dtype &&
         moved.inputs.size() == part[other].inputs.size() && all_of(iota_range(0, count_of(moved.inputs)), [&](int k) {
           return is_same_function(part, triangle, moved.inputs[k].node, part[other].inputs[k].node, seen);
         });
}

/// The rank from which on a store writes nothing.
std::optional<Expr> kept_ranks(const Graph& part, const Node& node, NodeId rank) {
  const auto& conditions = node.as<loop::Store>()->conditions;
  if (node.inputs.size() != 2 || conditions.size() != 1 || part[node.inputs[1]].inputs[0].node != rank)
    return std::nullopt;
  const sym::Symbol index{SymbolKind::Indirect, 0};
  const Expr kept = sym::substitute(conditions.front(), index, 0) + 1;
  const bool is_limit = sym::coefficient_of(conditions.front(), index) == Expr(-1) && !kept.uses(SymbolKind::Axis);
  return is_limit ? std::optional(kept) : std::nullopt;
}

}  // namespace

std::optional<Scan> match_scan(const Graph& part) {
  const auto varying = loop::varying_axes(part);
  const auto triangle = match_triangle(part, varying);
  if (!triangle) return std::nullopt;
  const Node& total = part[triangle->reduction];
  const loop::ScalarValue identity{reduction_identity(loop::combiner_of(total.as<loop::Reduce>()->kind), total.dtype)};
  if (!applies(part[total.inputs[0]], ScalarOp::Select) || contains(varying[triangle->earlier], triangle->along) ||
      part[triangle->later].operation != loop::Operation(identity)) {
    return std::nullopt;
  }
  return Scan{triangle->reduction, triangle->earlier, triangle->along, triangle->over, triangle->gap == 1};
}

std::optional<Ranking> match_ranking(const Graph& part) {
  const auto varying = loop::varying_axes(part);
  const auto triangle = match_triangle(part, varying);
  if (!triangle || triangle->gap != 1) return std::nullopt;
  const NodeId rank = triangle->reduction;
  const auto& keys = part[triangle->earlier].inputs;
  if (part[rank].as<loop::Reduce>()->kind != loop::Reduction::Sum ||
      !applies(part[triangle->earlier], ScalarOp::LessEqual) || !applies(part[triangle->later], ScalarOp::Less) ||
      part[triangle->later].inputs != keys || !is_unsigned(part.type_of(keys[1])) ||
      contains(varying[keys[1].node], triangle->over)) {
    return std::nullopt;
  }
  std::vector<std::optional<Expr>> kept;
  for (const Node& node : part.nodes) {
    if (node.is<loop::Store>()) add_unique(kept, kept_ranks(part, node, rank));
  }
  std::set<std::pair<NodeId, NodeId>> seen;
  if (kept.size() != 1 || !kept[0] || !is_same_function(part, *triangle, keys[1].node, keys[0].node, seen))
    return std::nullopt;
  return Ranking{rank, keys[1].node, triangle->along, *kept[0]};
}

}  // namespace symfuse::schedule::gpu
