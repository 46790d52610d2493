#include "schedule/visible_keys.h"

#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/formulas.h"
#include "schedule/online_softmax.h"
#include "schedule/stages.h"
#include "schedule/strides.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;

/// A comparison as `key < limit + shift` if it is an end, or else as `key >= limit + shift`.
struct KeyBound {
  bool is_end;
  Edge limit;
  Expr shift;
};

std::optional<KeyBound> as_key_bound(const Graph& graph, const loop::Varying& varying, NodeId id, AxisId keys) {
  const auto* compute = graph[id].as<loop::Compute>();
  if (compute == nullptr || (compute->op != ScalarOp::Less && compute->op != ScalarOp::LessEqual)) return std::nullopt;
  const bool is_end = contains(varying[graph[id].inputs[0].node], keys);
  const Node& position = graph[graph[id].inputs[is_end ? 0 : 1]];
  const Edge limit = graph[id].inputs[is_end ? 1 : 0];
  const auto* scalar = position.as<loop::ScalarValue>();
  const auto reduces = [&](NodeId source) { return graph[source].is<loop::Reduce, loop::Contraction>(); };
  if (scalar == nullptr || position.dtype != DType::Int64 || !position.inputs.empty() ||
      stride_along(scalar->value, keys) != Expr(1) || contains(varying[limit.node], keys) ||
      any_of(loop::cone_of(graph, limit.node), reduces)) {
    return std::nullopt;
  }
  const bool is_one_further = is_end == (compute->op == ScalarOp::LessEqual);
  return KeyBound{is_end, limit, graph.axis(keys).index() - scalar->value + (is_one_further ? 1 : 0)};
}

/// What is known of a value at a key that a comparison hides.
enum class AtHiddenKey : uint8_t { Anything, False, MinusInfinity, Zero };

/// What is subtracted from a score or scales a weight can be NaN, but is then so for the query's other keys too.
AtHiddenKey at_hidden_key(const Node& node, const std::vector<AtHiddenKey>& inputs, bool is_second_keyed) {
  using enum AtHiddenKey;
  if (const auto* scalar = node.as<loop::ScalarValue>(); scalar != nullptr && is_float(node.dtype)) {
    if (scalar->value == 0) return Zero;
    return scalar->value == scalar_from_double(-HUGE_VAL, node.dtype) ? MinusInfinity : Anything;
  }
  if (!node.is<loop::Compute>()) return Anything;
  switch (node.as<loop::Compute>()->op) {
    case ScalarOp::And: return contains(inputs, False) ? False : Anything;
    case ScalarOp::Select: return inputs[0] == False || inputs[1] == inputs[2] ? inputs[2] : Anything;
    case ScalarOp::Sub: return inputs[0] == MinusInfinity && !is_second_keyed ? MinusInfinity : Anything;
    case ScalarOp::Exp: return inputs[0] == MinusInfinity ? Zero : Anything;
    case ScalarOp::Mul: return inputs[0] == Zero && !is_second_keyed ? Zero : Anything;
    default: return Anything;
  }
}

/// Whether a key at which the comparison is false adds nothing to any result.
bool hides_keys(const Graph& graph, const loop::Varying& varying, NodeId comparison, AxisId keys) {
  std::vector<AtHiddenKey> known;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto inputs = mapped(node.inputs, [&](Edge input) { return known[input.node]; });
    if (node.is<loop::Store>() && contains(varying[id], keys)) return false;
    if (contains(node.reduced_axes(), keys)) {
      const auto kind = node.is<loop::Reduce>() ? node.as<loop::Reduce>()->kind : loop::Reduction::Sum;
      const bool adds_nothing = (kind == loop::Reduction::Max && inputs[0] == AtHiddenKey::MinusInfinity) ||
                                (kind == loop::Reduction::Sum && contains(inputs, AtHiddenKey::Zero));
      if (!adds_nothing) return false;
    }
    const bool is_second_keyed = node.inputs.size() > 1 && contains(varying[node.inputs[1].node], keys);
    known.push_back(id == comparison ? AtHiddenKey::False : at_hidden_key(node, inputs, is_second_keyed));
  }
  return true;
}

class KeyNarrower {
 public:
  KeyNarrower(Group& group, AxisId keys)
      : group_(group),
        graph_(group.impl),
        varying_(loop::varying_axes(graph_)),
        keys_(keys),
        capacity_(loop::capacity_of(graph_.axis(keys))),
        whole_(whole_size(graph_, keys)),
        grid_(mapped(group.grid, [](const GridAxis& axis) { return axis.axis; })) {
    const auto parts = graph_.axis(keys).size.symbols(sym::SymbolKind::Axis);
    if (!parts.empty()) {
      parts_ = parts.front();
      origin_ = graph_.axis(parts_).index() * capacity_;
    }
    if (parts_ != loop::kNoAxis && !contains(grid_, parts_)) return;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto bound = as_key_bound(graph_, varying_, id, keys);
      if (bound && hides_keys(graph_, varying_, id, keys)) bounds_.emplace(id, *bound);
    }
  }

  void run(const CpuOptions& options) {
    if (bounds_.empty()) return plan_stages(group_, options);
    group_.impl = loop::deduplicate(loop::rewrite(graph_, [&](loop::Rewrite& at) { simplify_masks(at); }));
    narrow_axis();
    plan_stages(group_, options);
    add_bounds();
  }

 private:
  /// The bound among all the keys that the tasks share, from 0 to their number.
  Edge clamped(Graph& graph, const KeyBound& bound, Edge limit) const {
    const Formulas f(graph, DType::Int64);
    const auto number = [&](const Expr& value) { return graph.add(loop::ScalarValue{value}, DType::Int64); };
    const Expr lowest = -(bound.shift + origin_);
    const Edge inside = f.apply(ScalarOp::Min, f.apply(ScalarOp::Max, limit, number(lowest)), number(lowest + whole_));
    return f.subtract(inside, number(lowest));
  }

  std::vector<AxisId> rows_of(NodeId comparison) const { return without(varying_[comparison], joined(grid_, {keys_})); }

  /// A bound that all rows of a tile share holds for every key that is left. The others become predicates, which
  /// compare narrow numbers.
  void simplify_masks(loop::Rewrite& at) const {
    const Node& node = graph_[at.id];
    const bool selects = node.is<loop::Compute>() && node.as<loop::Compute>()->op == ScalarOp::Select;
    if (selects && bounds_.contains(node.inputs[0].node) && rows_of(node.inputs[0].node).empty())
      return at.replace(at.node.inputs[1]);
    if (!bounds_.contains(at.id)) return;
    const KeyBound& bound = bounds_.at(at.id);
    const Edge index = at.graph.add(loop::Index{whole_ + 1}, DType::Int64, {clamped(at.graph, bound, at[bound.limit])});
    const Expr beyond = origin_ + graph_.axis(keys_).index() - Expr::index({sym::SymbolKind::Indirect, 0}, whole_ + 1);
    at.replace(at.graph.add(loop::Predicate{{bound.is_end ? -1 - beyond : beyond}}, DType::Bool, {index}));
  }

  void narrow_axis() {
    constexpr int64_t kShareGranule = 16;  // keeps vectors whole
    Graph& impl = group_.impl;
    KeyRange& range = group_.key_range.emplace(KeyRange{.keys = keys_,
                                                        .start_axis = impl.create_axis("first_key", whole_ + 1),
                                                        .length_axis = impl.create_axis("key_count", capacity_ + 1)});
    range.start = Expr::index({sym::SymbolKind::Indirect, 0}, whole_ + 1);
    range.length = sym::max(Expr::index({sym::SymbolKind::Indirect, 1}, whole_ + 1) - range.start, 0);
    if (parts_ != loop::kNoAxis) {
      const Expr step = sym::max(impl.axis(parts_).size, 1) * kShareGranule;
      const Expr share = sym::min(sym::floor_div(range.length + step - 1, step) * kShareGranule, capacity_);
      const Expr before = sym::min(impl.axis(parts_).index() * share, range.length);
      range.start += before;
      range.length = sym::min(range.length - before, share);
    }
    std::ranges::find(impl.axes, keys_, &loop::Axis::id)->size =
        sym::make_atom(sym::AtomKind::Min, {capacity_, impl.axis(range.length_axis).index()},
                       {0, std::min(capacity_.range().high, sym::kSizeRange.high)});
    loop::substitute_axis(impl, keys_, impl.axis(range.start_axis).index() - origin_ + impl.axis(keys_).index(),
                          {keys_});
  }

  void add_bounds() const {
    Graph& impl = group_.impl;
    KeyRange& range = *group_.key_range;
    const Formulas f(impl, DType::Int64);
    Edge first = impl.add(loop::ScalarValue{0}, DType::Int64);
    Edge end = impl.add(loop::ScalarValue{whole_}, DType::Int64);
    for (const auto& [id, bound] : bounds_) {
      Edge& tightest = bound.is_end ? end : first;
      const Edge position = clamped(impl, bound, loop::instantiate(graph_, bound.limit, {}, impl));
      tightest = f.apply(bound.is_end ? ScalarOp::Min : ScalarOp::Max, tightest, position);
      for (const AxisId axis : rows_of(id)) add_unique(range.rows, axis);
    }
    range.first = first.node;
    range.end = end.node;
  }

  Group& group_;
  const Graph graph_;  // the impl graph as it was
  const loop::Varying varying_;
  AxisId keys_;
  Expr capacity_;
  Expr whole_;
  std::vector<AxisId> grid_;
  AxisId parts_ = loop::kNoAxis;  // counts the tasks that share the keys of one query
  Expr origin_;                   // where such a task's keys would start if none were hidden
  std::map<NodeId, KeyBound> bounds_;
};

}  // namespace

bool bounds_keys(const Graph& graph, const loop::Varying& varying, NodeId id, AxisId keys) {
  return as_key_bound(graph, varying, id, keys).has_value();
}

void plan_stages_over_visible_keys(Group& group, const CpuOptions& options) {
  const auto peak = find_peak(group.impl);
  peak ? KeyNarrower(group, group.impl[*peak].reduced_axes().front()).run(options) : plan_stages(group, options);
}

}  // namespace symfuse::schedule
