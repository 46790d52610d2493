#include "schedule/visible_keys.h"

#include <map>
#include <optional>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/formulas.h"
#include "schedule/key_bounds.h"
#include "schedule/online_softmax.h"
#include "schedule/stages.h"
#include "schedule/strides.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;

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
    bounds_ = find_key_bounds(graph_, varying_, keys);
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
