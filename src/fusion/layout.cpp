#include "fusion/layout.h"

#include <algorithm>
#include <optional>

#include "base/algorithm.h"
#include "loop/nominal.h"

namespace symfuse::fusion {
namespace {

using prim::Id;
using prim::Node;
using Layout = std::vector<int>;

/// A layout, and how many elements in memory speak for it. Broadcasts and generated values have little say.
struct Preference {
  Layout layout;
  double weight = 0;

  bool is_row_major() const { return std::is_sorted(layout.begin(), layout.end()); }
};

Layout row_major(const Node& node) { return iota_range(0, count_of(node.shape())); }

/// Orders the axes of a view as the axes of the source that they walk along.
Preference through_index(const Node& node, const prim::Index& index, const Preference& source) {
  // The innermost axis that each walks along, and to decide between equals, the outermost.
  std::vector<std::pair<int, int>> depth(node.shape().size(), {-1, -1});
  for (int position = 0; position < count_of(source.layout); ++position) {
    for (const int axis : index[source.layout[position]].symbols(sym::SymbolKind::Axis))
      depth[axis] = {position, depth[axis].first < 0 ? position : depth[axis].second};
  }
  // An axis that walks along nothing stays behind the one before it.
  for (size_t axis = 1; axis < depth.size(); ++axis) {
    if (depth[axis].first < 0) depth[axis] = depth[axis - 1];
  }
  Layout layout = row_major(node);
  std::stable_sort(layout.begin(), layout.end(), [&](int a, int b) { return depth[a] < depth[b]; });
  return {layout, std::min(source.weight, loop::nominal_count(node.shape()))};
}

/// Looks through a whole chain of views and reshapes, since axes that one joins a later one may part again.
Preference through_views(const prim::Graph& graph, const Roles& roles, Id id, const std::vector<Preference>& known) {
  constexpr int kMostViews = 8;
  const Node& node = graph[id];
  prim::Index index = sym::identity_index(node.shape());
  int views = 0;
  do {
    const Node& step = graph[id];
    id = step.inputs[0];
    if (const auto* view = step.as<prim::View>()) {
      index = mapped(view->index, [&](const sym::Expr& e) { return sym::substitute(e, sym::SymbolKind::Axis, index); });
    } else {
      index = sym::reshape_index(index, step.shape(), graph[id].shape());
    }
  } while (roles.role[id] == Role::Inlined && graph[id].is<prim::View, prim::Reshape>() && ++views < kMostViews);
  return through_index(node, index, known[id]);
}

Preference follow_inputs(const Node& node, const std::vector<Preference>& known) {
  const double count = loop::nominal_count(node.shape());
  if (const auto* gather = node.as<prim::Gather>(); gather != nullptr && !known[node.inputs[0]].is_row_major()) {
    return {through_index(node, gather->index, known[node.inputs[0]]).layout, count};
  }
  if (const auto* reduce = node.as<prim::Reduce>()) {
    Layout layout;
    for (const int axis : known[node.inputs[0]].layout) {
      const auto before =
          std::count_if(reduce->axes.begin(), reduce->axes.end(), [&](int gone) { return gone < axis; });
      if (!contains(reduce->axes, axis)) layout.push_back(axis - static_cast<int>(before));
    }
    return {layout, count};
  }
  if (node.is<prim::Map, prim::Concat>()) {
    const auto lighter = [&](Id a, Id b) { return known[a].weight < known[b].weight; };
    Preference heaviest = known[*std::max_element(node.inputs.begin(), node.inputs.end(), lighter)];
    if (heaviest.weight < count && node.is<prim::Map>() && node.inputs.size() > 1) heaviest.layout = row_major(node);
    return heaviest;
  }
  return {row_major(node), node.is<prim::Iota>() ? 0 : count};
}

/// If the only reader permutes the outer axes and then joins some, storing in that order makes the reshape free.
std::optional<Layout> layout_for_reader(const prim::Graph& graph, Id id,
                                        const std::vector<std::vector<Id>>& consumers) {
  if (consumers[id].size() != 1) return std::nullopt;
  const Id reader = consumers[id][0];
  const auto* view = graph[reader].as<prim::View>();
  const sym::Shape& permuted = graph[reader].shape();
  if (view == nullptr || view->index.size() != permuted.size()) return std::nullopt;
  const bool joined = any_of(consumers[reader], [&](Id next) {
    return graph[next].is<prim::Reshape>() && !graph[next].shape().empty() &&
           graph[next].shape().back() != permuted.back();
  });
  Layout layout = row_major(graph[id]);
  const auto walker = [&](int axis) { return view->index[axis].as_symbol().value_or(sym::Symbol{.id = -1}).id; };
  std::stable_sort(layout.begin(), layout.end(), [&](int a, int b) { return walker(a) < walker(b); });
  return joined && layout.back() == count_of(layout) - 1 ? std::optional(layout) : std::nullopt;
}

}  // namespace

std::vector<Layout> choose_layouts(const prim::Graph& graph, const Roles& roles) {
  const auto consumers = prim::consumers_of(graph);
  std::vector<Preference> known(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.is<prim::View, prim::Reshape>()) {
      known[id] = follow_inputs(node, known);
    } else if (roles.role[id] == Role::Anchor || node.is<prim::View>() || !known[node.inputs[0]].is_row_major()) {
      // A contraction has a layout of its own, so its operands need none.
      const bool is_operand = all_of(consumers[id], [&](Id reader) { return graph[reader].is<prim::Contraction>(); });
      known[id] = is_operand ? Preference{row_major(node)} : through_views(graph, roles, id, known);
    } else {
      known[id] = {row_major(node), known[node.inputs[0]].weight};
    }
    if (roles.role[id] != Role::Anchor) continue;
    known[id].weight = loop::nominal_count(node.shape());
    if (roles.exported[id]) {
      known[id].layout = row_major(node);
    } else if (node.shape().size() > 2) {
      if (auto layout = layout_for_reader(graph, id, consumers)) known[id].layout = std::move(*layout);
    }
  }
  return mapped(known, [](const Preference& preference) { return preference.layout; });
}

sym::Shape strides_of(const sym::Shape& shape, const Layout& layout) {
  sym::Shape strides(shape.size());
  sym::Expr stride = 1;
  for (auto axis = layout.rbegin(); axis != layout.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return strides;
}

}  // namespace symfuse::fusion
