// The loops of one launch, and the variants that are compiled for it.
#include <bit>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "runtime/gpu/plan.h"
#include "schedule/gpu/schedule.h"
#include "schedule/gpu/vectors.h"

namespace symfuse::schedule::gpu {
namespace {

/// A thread's code is written out once for each element that it has under way.
constexpr int kMostRepeatedNodes = 96;
/// How many elements of a row a thread holds: few keep more threads running, and many reach longer rows.
constexpr int kFewElements = 16;
constexpr int kManyElements = 32;

/// Packed codes take less than an element for each step.
bool is_dense_along(const Expr& offset, AxisId axis) {
  if (const auto stride = sym::coefficient_of(offset, {sym::SymbolKind::Axis, axis})) return *stride == 1;
  return loop::nominal(offset, axis) - loop::nominal(offset) == 0.5;
}

/// The order of the strides, but for a reduction with the axis last along which it reads most. A gather's own index has
/// no stride in the table, and would seem as dense as the table's rows.
std::vector<AxisId> order_for_threads(const loop::Graph& graph) {
  std::vector<AxisId> order = loop::order_axes(graph);
  // Threads differ in the other axes, so those count as the denser ones.
  for (const loop::Node& node : graph.nodes) {
    const auto& ordered = loop::ordered_axes(node);
    std::erase_if(order, [&](AxisId axis) { return contains(ordered, axis); });
    order.insert(order.begin(), ordered.begin(), ordered.end());
  }
  if (order.empty() || !any_of(graph.nodes, [](const loop::Node& node) { return node.is<loop::Reduce>(); }))
    return order;
  const auto varying = loop::varying_axes(graph);
  const auto dense_volume = [&](AxisId axis) {
    double total = 0;
    for (NodeId id = 0; id < graph.size() && graph.axis(axis).kind != loop::Axis::Kind::Outer; ++id) {
      const auto* load = graph[id].as<loop::Load>();
      if (load != nullptr && is_dense_along(load->offset, axis)) total += loop::nominal_volume(graph, varying[id]);
    }
    return total;
  };
  const auto densest = std::ranges::max_element(order, {}, dense_volume);
  if (dense_volume(*densest) > 2 * dense_volume(order.back())) std::rotate(densest, densest + 1, order.end());
  return order;
}

/// What all stores and reductions vary along. But to join the results of parts, a thread takes each stored element.
std::vector<AxisId> position_axes(const loop::Graph& graph, const loop::Varying& varying) {
  if (!all_of(graph.nodes, [&](const loop::Node& node) { return combines_parts(graph, node); }))
    return loop::common_axes(graph, varying);
  loop::Graph stores = graph;
  for (loop::Node& node : stores.nodes) {
    if (node.is<loop::Reduce>()) node.operation = loop::Broadcast{};
  }
  return loop::common_axes(stores, varying);
}

class GroupAnalysis {
 public:
  GroupAnalysis(Group& group, const Capabilities& device)
      : group_(group),
        device_(device),
        graph_(group.hint),
        varying_(loop::varying_axes(graph_)),
        order_(group.order = order_for_threads(graph_)),
        common_(position_axes(graph_, varying_)) {}

  void run() {
    group_.outer = loop::in_order(common_, order_);
    group_.most_lanes = kBlock * device_.cluster_blocks;
    group_.is_ordered = loop::has_ordered_store(graph_);
    const std::vector<AxisId> used = find_inner_loops();
    find_passes();
    if (!find_attention() && !find_scan() && !find_ranking()) add_general_variants(used);
    group_.batch =
        filtered(group_.outer, [&](AxisId a) { return !contains(group_.rows, a) && !contains(group_.columns, a); });
    if (graph_.sizes.empty()) group_.variants = {runtime::gpu::plan_launch(make_group_model(group_), {}).variant};
  }

 private:
  bool is_box(const std::vector<AxisId>& axes) const {
    return !any_of(axes, [&](AxisId axis) { return graph_.axis(axis).size.uses(sym::SymbolKind::Axis); });
  }
  bool is_small() const { return graph_.size() <= kMostRepeatedNodes; }
  sym::Range volume(const std::vector<AxisId>& axes) const {
    sym::Range count{1, 1};
    for (const AxisId axis : axes) count = count * graph_.axis(axis).size.range();
    return count;
  }

  /// Returns all the axes that have a loop, outermost first.
  std::vector<AxisId> find_inner_loops() {
    std::vector<AxisId> all = common_;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto axes = graph_[id].is<loop::Store>()
                            ? filtered(varying_[id], [&](AxisId axis) { return !contains(common_, axis); })
                            : graph_[id].reduced_axes();
      if (!axes.empty()) add_unique(group_.inner, loop::in_order(axes, order_));
      stores_in_loop_ = stores_in_loop_ || (graph_[id].is<loop::Store>() && !axes.empty());
      append(all, axes);
    }
    all = loop::in_order(all, order_);
    group_.inner_is_dense = !all.empty() && !contains(common_, all.back());
    return all;
  }

  void find_passes() {
    constexpr size_t kMostInPass = 8;
    std::vector<int> depth(graph_.size());  // in reductions
    std::map<std::pair<int, std::vector<AxisId>>, std::vector<NodeId>> siblings;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const loop::Edge input : graph_[id].inputs) depth[id] = std::max(depth[id], depth[input.node]);
      if (!graph_[id].is<loop::Reduce, loop::Contraction>()) continue;
      ++depth[id];
      nests_loops_ = nests_loops_ || varying_[id] != common_;
      if (varying_[id] == common_)
        siblings[{depth[id], loop::in_order(graph_[id].reduced_axes(), order_)}].push_back(id);
    }
    for (const auto& [key, reductions] : siblings) {
      for (size_t k = 0; k < reductions.size(); ++k) {
        if (k % kMostInPass == 0) group_.passes.emplace_back();
        group_.passes.back().push_back(reductions[k]);
      }
    }
  }

  void add_general_variants(const std::vector<AxisId>& used) {
    if (is_box(group_.outer) && !group_.outer.empty()) group_.inner.empty() ? find_transposed_loads() : find_products();
    // Beside the library, the other variants are seldom used.
    if (!used.empty() && !group_.gemm) find_vectors(group_, used.back());
    group_.inner.empty() ? add_pointwise_variants() : add_loop_variants();
  }

  bool find_attention() {
    constexpr int kTallRows = 4;
    constexpr int64_t kWidestTile = 128;
    using runtime::gpu::kTileThreads;
    group_.attention = match_attention(graph_);
    if (!group_.attention) return false;
    const AxisId keys = group_.attention->keys;
    group_.rows = loop::in_order(group_.attention->rows, order_);
    group_.columns = loop::in_order(group_.attention->columns, order_);
    group_.inner = {{keys}};
    const auto columns = std::clamp<int64_t>(static_cast<int64_t>(loop::nominal_volume(graph_, group_.columns)),
                                             kTileThreads, kWidestTile);
    group_.column_tile = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(columns)));
    group_.variants.push_back({Form::Attention});
    // Keys are shared only where tiles are few, and tall tiles of float64 would not fit in 32 KiB of shared memory.
    if (is_box({keys}) && volume(group_.rows).high > int64_t{2} * kTileThreads &&
        graph_[group_.attention->scores.front().node].dtype == DType::Float32) {
      group_.variants.push_back({Form::Attention, 1, kTallRows});
    }
    return true;
  }

  bool find_scan() {
    group_.scan = match_scan(graph_);
    if (!group_.scan) return false;
    group_.columns = {group_.scan->along};
    group_.inner_is_dense = group_.outer.back() == group_.scan->along;
    group_.variants = {{Form::Scan}};
    return true;
  }

  bool find_ranking() {
    group_.ranking = match_ranking(graph_);
    if (!group_.ranking) return false;
    group_.columns = {group_.ranking->along};
    const auto [shortest, longest] = volume(group_.columns);
    if (shortest <= runtime::gpu::kShortRanking) group_.variants.push_back({Form::Lane});
    if (longest > runtime::gpu::kShortRanking) group_.variants.push_back({Form::Select});
    return true;
  }

  std::vector<int> widths() const {
    if (group_.along == loop::kNoAxis) return {1};
    return group_.multiples.empty() ? std::vector{kVector} : std::vector{kVector, 1};
  }

  /// A thread needs about 16 bytes under way from each array to keep the memory busy.
  int steps_in_flight(int width, int fewest = 1) const {
    size_t widest = 1;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].is<loop::Load, loop::Store>()) widest = std::max(widest, element_size(graph_[id].dtype));
    }
    if (!is_small() || nests_loops_) return 1;
    return width == 1 ? kVector : widest < sizeof(float) ? 2 : fewest;
  }

  void add_pointwise_variants() {
    constexpr int64_t kFewPositions = 1 << 16;
    const bool is_large = volume(group_.outer).high > kFewPositions;
    for (const int width : widths())
      group_.variants.push_back({Form::Lane, width, is_large ? steps_in_flight(width) : 1});
    if (is_large && is_small() && group_.staged.empty() && group_.passes.empty() && group_.outer.size() > 1)
      add_strip_variants();
  }

  void add_strip_variants() {
    constexpr double kGatherCost = 4;
    constexpr double kWorthSharing = 8;
    const AxisId column = group_.outer.back();
    const AxisId row = group_.outer[group_.outer.size() - 2];
    double shared = 0;
    bool streams = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!contains(varying_[id], column)) continue;
      const auto* load = graph_[id].as<loop::Load>();
      if (contains(varying_[id], row)) {
        streams = streams || load != nullptr;
      } else if (const auto* compute = graph_[id].as<loop::Compute>()) {
        shared += info(compute->op).cost;
      } else if (load != nullptr) {
        shared += sym::coefficient_of(load->offset, {sym::SymbolKind::Axis, column}) == Expr(1) ? 1 : kGatherCost;
      }
    }
    if (shared < kWorthSharing || !is_box({column})) return;
    group_.rows = {row};
    group_.columns = {column};
    for (const int width : widths()) group_.variants.push_back({Form::Strip, width, streams ? 4 : 8});
  }

  void add_loop_variants() {
    if (add_row_variants()) return;
    sym::Range longest{0, 0};
    for (const auto& axes : group_.inner) {
      longest = {std::max(longest.low, volume(axes).low), std::max(longest.high, volume(axes).high)};
    }
    // A plan goes by the length of a whole tile, which the range of a tile's inside does not bound.
    if (!all_of(group_.inner, [&](const auto& axes) { return is_box(axes); })) longest = sym::kSizeRange;
    if (!group_.inner_is_dense) {
      for (const int width : widths()) group_.variants.push_back({Form::Lane, width});
    } else if (longest.low <= kShortLoop || group_.is_ordered) {
      group_.variants.push_back({Form::Lane});
    }
    if (longest.high <= kShortLoop || group_.is_ordered) return;
    for (const int width : widths()) group_.variants.push_back({Form::Team, width, steps_in_flight(width, 2)});
  }

  /// Returns whether they serve every size.
  bool add_row_variants() {
    const bool reads_again = count_of(group_.passes) + (stores_in_loop_ ? 1 : 0) > 1;
    if (!reads_again || group_.inner.size() != 1 || !group_.inner_is_dense || !is_box(group_.inner.front()) ||
        nests_loops_ || !is_small()) {
      return false;
    }
    const auto [shortest, longest] = volume(group_.inner.front());
    if (longest <= kShortLoop) return false;
    if (shortest == longest) {
      const int width = widths().front();
      const int64_t lanes =
          runtime::gpu::row_lanes(longest, longest <= int64_t{kBlock} * kFewElements ? kFewElements : kManyElements);
      if (lanes > group_.most_lanes || widths().size() > 1) return false;
      const auto steps = static_cast<int>(ceil_div(longest, lanes * width));
      group_.variants.push_back({Form::Row, width, steps, static_cast<int>(lanes), lanes > kBlock});
      return true;
    }
    for (const int width : widths()) group_.variants.push_back({Form::Row, width, kFewElements / width});
    if (widths().front() == kVector && longest > int64_t{kBlock} * kFewElements) {
      group_.variants.push_back({Form::Row, kVector, kManyElements / kVector, 0, group_.most_lanes > kBlock});
    }
    return false;
  }

  void find_transposed_loads() {
    constexpr int kMostStaged = 4;
    const AxisId column = group_.outer.back();
    for (NodeId id = 0; id < graph_.size() && count_of(group_.staged) < kMostStaged; ++id) {
      const auto* load = graph_[id].as<loop::Load>();
      if (load == nullptr || !contains(varying_[id], column)) continue;
      const auto has_unit_stride = [&](AxisId axis) {
        return sym::coefficient_of(load->offset, {sym::SymbolKind::Axis, axis}) == Expr(1);
      };
      const auto rows = filtered(varying_[id], has_unit_stride);
      if (rows.size() != 1 || rows.front() == column || (!group_.rows.empty() && rows != group_.rows)) continue;
      group_.rows = rows;
      group_.columns = {column};
      group_.staged.push_back(id);
    }
    if (!group_.staged.empty()) group_.variants.push_back({Form::Transpose});
  }

  void find_products() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!graph_[id].is<loop::Contraction>() || varying_[id] != common_) continue;
      auto rows = loop::in_order(loop::own_axes(graph_[id], 0, varying_), order_);
      auto columns = loop::in_order(loop::own_axes(graph_[id], 1, varying_), order_);
      if (rows.empty() || columns.empty()) continue;
      // Neighbouring threads take neighbouring columns, and should store side by side.
      if (index_of(order_, rows.back()) > index_of(order_, columns.back())) std::swap(rows, columns);
      if (group_.staged.empty()) {
        group_.rows = rows;
        group_.columns = columns;
      } else if (rows != group_.rows || columns != group_.columns ||
                 graph_[id].dtype != graph_[group_.staged[0]].dtype) {
        continue;
      }
      group_.staged.push_back(id);
    }
    if (group_.staged.empty()) return;
    group_.variants.push_back({Form::Product});
    const auto stores = filtered(iota_range(0, graph_.size()), [&](NodeId id) { return graph_[id].is<loop::Store>(); });
    if (device_.has_library && stores.size() == 1)
      group_.gemm = match_gemm(graph_, stores.front(), device_.has_convolutions);
    if (group_.gemm) group_.variants.push_back({Form::Library});
  }

  Group& group_;
  const Capabilities& device_;
  const loop::Graph& graph_;
  std::vector<std::vector<AxisId>> varying_;
  std::vector<AxisId> order_;
  std::vector<AxisId> common_;
  bool stores_in_loop_ = false;
  bool nests_loops_ = false;
};

}  // namespace

Group make_group(GroupGraph part, const Capabilities& device) {
  Group group{std::move(part)};
  GroupAnalysis(group, device).run();
  return group;
}

}  // namespace symfuse::schedule::gpu
