#include "loop/call_check.h"

#include "base/algorithm.h"
#include "base/error.h"
#include "loop/expression.h"
#include "loop/offset_bounds.h"
#include "loop/queries.h"

namespace symfuse::loop {
namespace {

using sym::SymbolKind;

/// The order of the axes in memory, if the store fills a dense array. It is decided on the symbolic strides, so that an
/// output's rank and order are the same for all sizes.
std::optional<std::vector<AxisId>> dense_order(const Graph& graph, const Store& store) {
  if (!store.conditions.empty()) return std::nullopt;
  std::vector<AxisId> order = store.axes;
  Expr dense_offset = 0;
  Expr step = 1;
  for (auto end = order.end(); end != order.begin(); --end) {
    const auto fits = [&](AxisId axis) { return sym::coefficient_of(store.offset, {SymbolKind::Axis, axis}) == step; };
    auto next = end - 1;
    // The stride along an axis of size 1 does not matter.
    const bool single = graph.axis(*next).size == 1;
    if (!single) {
      while (next != order.begin() && (!fits(*next) || graph.axis(*next).size == 1)) --next;
      if (!fits(*next)) return std::nullopt;
      std::rotate(next, next + 1, end);
    }
    const Axis& axis = graph.axis(*(end - 1));
    dense_offset +=
        (single ? sym::coefficient_of(store.offset, {SymbolKind::Axis, axis.id}).value_or(0) : step) * axis.index();
    step *= axis.size;
  }
  return dense_offset == store.offset ? std::optional(order) : std::nullopt;
}

}  // namespace

class CallChecker::Call {
 public:
  Call(const Graph& graph, std::span<const int64_t> sizes) : graph_(graph), sizes_(sizes) {
    if (sizes.size() != graph.sizes.size()) {
      fail(ErrorCode::InvalidArgument, "the kernel takes {} sizes, not {}", graph.sizes.size(), sizes.size());
    }
    for (size_t k = 0; k < sizes.size(); ++k) {
      const auto& [name, range] = graph.sizes[k];
      if (sizes[k] < range.low || sizes[k] > range.high) {
        fail(ErrorCode::InvalidArgument, "the size '{}' is {}, outside [{}, {}]", name, sizes[k], range.low,
             range.high);
      }
    }
    for (const Axis& axis : graph.axes)
      count(axis.size, [&] { return format("the size of the axis '{}'", axis.name); });
  }

  template <typename Describe>
  int64_t count(const Expr& expr, Describe what) const {
    const std::optional<int64_t> value = value_at(expr, sizes_);
    if (!value || *value > sym::kSizeRange.high)
      fail(ErrorCode::InvalidArgument, "{} overflows or divides by zero", what());
    if (*value < 0) fail(ErrorCode::InvalidArgument, "{} is negative: {}", what(), *value);
    return *value;
  }

  int64_t extent(AxisId axis) const { return value_at(graph_.axis(axis).size, sizes_).value_or(0); }

  int64_t workspace_size(NodeId id) const {
    return count(graph_[id].as<Workspace>()->element_count, [&] { return "the size of " + describe(graph_, id); });
  }

  /// How many elements a Load or Store needs its array to have, or `available` if that is enough.
  int64_t needed(NodeId id, int64_t available) const {
    const std::optional<Access> access = access_of(graph_[id]);
    if (!access) return available;
    const sym::Range reach = reach_of(*access, {0, available - 1});
    if (reach.low == INT64_MIN || reach.high == INT64_MAX) {
      fail(ErrorCode::InvalidArgument, "the offset of {} overflows, divides by zero or cannot be bounded",
           describe(graph_, id));
    }
    if (reach.low < 0)
      fail(ErrorCode::InvalidArgument, "{} reaches the negative offset {}", describe(graph_, id), reach.low);
    return reach.high + 1;
  }

  void check_inside(NodeId id, NodeId array, int64_t available) const {
    const int64_t elements = needed(id, available);
    if (elements <= available) return;
    fail(ErrorCode::InvalidArgument, "{} is too small: it has {} elements, and at these sizes and strides {} needs {}",
         describe(graph_, array), available, describe(graph_, id), elements);
  }

 private:
  /// Nothing if one of its loops is empty.
  std::optional<Access> access_of(const Node& node) const {
    const auto* load = node.as<Load>();
    Access access{.offset = load != nullptr ? load->offset : node.as<Store>()->offset, .sizes = sizes_};
    access.conditions = load != nullptr ? load->conditions : node.as<Store>()->conditions;
    std::vector<AxisId> axes = load != nullptr ? std::vector<AxisId>() : node.as<Store>()->axes;
    for_each_expr(node, [&](const Expr& expr) {
      for (const AxisId axis : expr.symbols(SymbolKind::Axis)) add_unique(axes, axis);
    });
    for (const AxisId axis : axes) access.variables.push_back({{SymbolKind::Axis, axis}, {0, extent(axis) - 1}});
    if (any_of(access.variables, [](const auto& variable) { return variable.range.high < 0; })) return std::nullopt;
    int position = 0;
    for (const Edge index : index_inputs(node)) {
      const int64_t bound =
          count(graph_[index].as<Index>()->bound, [&] { return "the bound of " + describe(graph_, index.node); });
      // A failed check still gives 0.
      access.variables.push_back({{SymbolKind::Indirect, position++}, {0, std::max<int64_t>(bound, 1) - 1}});
    }
    return access;
  }

  const Graph& graph_;
  std::span<const int64_t> sizes_;
};

CallChecker::CallChecker(Graph graph) : graph_(std::move(graph)) {
  const auto place = [](auto& items, int index, auto item) {
    items.resize(std::max(count_of(items), index + 1));
    items[index] = std::move(item);
  };
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    if (const auto* data = node.as<Data>()) place(data_, data->index, id);
    if (const auto* output = node.as<Output>()) {
      const Store& first = *graph_[node.inputs.front()].as<Store>();
      place(results_, output->index, Result{id, node.inputs.size() == 1 ? dense_order(graph_, first) : std::nullopt});
    }
  }
}

void CallChecker::check_sizes(std::span<const int64_t> sizes) const { const Call checked(graph_, sizes); }

std::vector<OutputPlan> CallChecker::check(std::span<const Tensor> arrays, std::span<const int64_t> sizes) const {
  if (arrays.size() != data_.size()) {
    fail(ErrorCode::InvalidArgument, "the kernel takes {} arrays, not {}", data_.size(), arrays.size());
  }
  for (size_t k = 0; k < arrays.size(); ++k) {
    if (arrays[k].dtype() == graph_[data_[k]].dtype) continue;
    fail(ErrorCode::InvalidArgument, "{} is {}, and was given an array of {}", describe(graph_, data_[k]),
         to_string(graph_[data_[k]].dtype), to_string(arrays[k].dtype()));
  }
  const Call call(graph_, sizes);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    if (node.is<Workspace>()) {
      const int64_t available = call.workspace_size(id);
      for (const Edge store : node.inputs) call.check_inside(store.node, id, available);
    } else if (node.is<Load>()) {
      const NodeId array = node.inputs.front().node;
      const auto* data = graph_[array].as<Data>();
      call.check_inside(id, array, data != nullptr ? arrays[data->index].element_count() : call.workspace_size(array));
    }
  }
  return mapped(results_, [&](const Result& result) {
    const Node& output = graph_[result.node];
    OutputPlan plan{.dtype = output.dtype, .initial = initial_of(output)};
    if (plan.initial) {
      const Tensor& start = arrays[*plan.initial];
      plan.shape = start.shape();
      for (const Edge store : output.inputs) call.check_inside(store.node, data_[*plan.initial], start.element_count());
    } else if (result.dense_order) {
      plan.dense = !graph_[output.inputs.front()].as<Store>()->combine;
      plan.shape = mapped(*result.dense_order, [&](AxisId axis) { return call.extent(axis); });
    } else {
      plan.shape = {0};
      for (const Edge store : output.inputs) plan.shape[0] = call.needed(store.node, plan.shape[0]);
    }
    return plan;
  });
}

}  // namespace symfuse::loop
