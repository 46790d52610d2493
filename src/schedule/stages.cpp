#include "schedule/stages.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "base/memory.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "schedule/strides.h"
#include "schedule/tile_plan.h"
#include "schedule/tile_prefetches.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;

constexpr size_t kMostSinksWithSums = 6;
constexpr size_t kMostSinks = 64;

/// Sinks that share one nest of loops.
struct Bundle {
  Stage stage;
  int level = 0;
  std::vector<NodeId> sinks;
  std::vector<NodeId> nodes;  // that it computes or reads
  std::vector<AxisId> axes;   // all that it varies along or reduces, ascending
  std::vector<AxisId> reduced;
  std::vector<NodeId> kept;  // values that it also leaves in scratch for later stages
  std::vector<NodeId> in_place;
};

class StageBuilder {
 public:
  StageBuilder(Group& group, const CpuOptions& options)
      : group_(group),
        options_(options),
        target_(options.target),
        plan_(group, options),
        graph_(group.impl),
        result_(loop::empty_like(graph_)),
        scratch_(plan_.scratch()) {}

  void run() {
    bundle_sinks();
    if (group_.style.keep_rows) keep_shared_values();
    plan_prefetches();
    for (Bundle& bundle : bundles_) build(bundle);
    for (Stage& stage : group_.stages) {
      if (stage.gemm.offset_tables) add_offset_tables(stage);
    }
    group_.impl = std::move(result_);
    prefetch_around_product(group_);
  }

 private:
  void bundle_sinks() {
    std::vector<int> level(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const Edge input : graph_[id].inputs) {
        level[id] = std::max(level[id], level[input.node] + (scratch_.contains(input.node) ? 1 : 0));
      }
    }
    for (const Sink& sink : plan_.sinks()) {
      Bundle alone{sink.stage,
                   level[sink.node],
                   {sink.node},
                   plan_.cone(sink.node),
                   plan_.varying(sink.node),
                   graph_[sink.node].reduced_axes()};
      alone.in_place = sink.in_place;
      if (sink.total) alone.sinks.push_back(*sink.total);
      if (group_.style.sums_products) {
        for (const NodeId node : alone.nodes) {
          if (graph_[node].is<loop::Reduce>() && !scratch_.contains(node)) alone.reduced = graph_[node].reduced_axes();
        }
      }
      append(alone.axes, alone.reduced);
      std::sort(alone.axes.begin(), alone.axes.end());
      const auto other = std::find_if(bundles_.begin(), bundles_.end(),
                                      [&](const Bundle& bundle) { return can_share(bundle, alone); });
      if (other == bundles_.end()) {
        bundles_.push_back(std::move(alone));
        continue;
      }
      const auto added = filtered(alone.nodes, [&](NodeId node) { return !contains(other->nodes, node); });
      const double cycles = other->stage.cycles_per_vector + plan_.cycles(added, sink.node, alone.stage.vector_axis);
      if (other->reduced.empty()) {
        other->stage = alone.stage;
        other->reduced = alone.reduced;
      }
      other->stage.cycles_per_vector = cycles;
      other->sinks.push_back(sink.node);
      append(other->nodes, added);
    }
    std::stable_sort(bundles_.begin(), bundles_.end(),
                     [](const Bundle& a, const Bundle& b) { return a.level < b.level; });
  }

  bool can_share(const Bundle& a, const Bundle& b) const {
    if (a.stage.window || b.stage.window) return false;  // its sums take the registers
    const bool same_loops = a.stage.kind == Stage::Kind::Loops && b.stage.kind == Stage::Kind::Loops &&
                            a.level == b.level && a.axes == b.axes && a.stage.vector_axis == b.stage.vector_axis;
    if (same_loops && plan_.interleaves(a.sinks.front(), b.sinks.front(), a.stage.vector_axis)) return true;
    return same_loops && (a.reduced.empty() || b.reduced.empty() || a.reduced == b.reduced) &&
           a.sinks.size() < (a.reduced.empty() && b.reduced.empty() ? kMostSinks : kMostSinksWithSums) &&
           any_of(
               b.nodes,
               [&](NodeId node) {
                 return contains(a.nodes, node) && contains(plan_.varying(node), a.stage.vector_axis);
               });
  }

  /// Lets a stage leave in scratch the expensive values that a later one would compute again.
  void keep_shared_values() {
    std::map<NodeId, Bundle*> first_computed_in;
    for (Bundle& bundle : bundles_) {
      if (bundle.stage.kind != Stage::Kind::Loops || bundle.stage.window) continue;
      std::vector<NodeId> pending = bundle.sinks;
      std::vector<bool> seen(graph_.size());
      while (!pending.empty()) {
        const NodeId node = pending.back();
        pending.pop_back();
        if (seen[node] || (scratch_.contains(node) && !contains(bundle.sinks, node))) continue;
        seen[node] = true;
        Bundle& first = *first_computed_in.try_emplace(node, &bundle).first->second;
        const AxisId vector_axis = first.stage.vector_axis;
        if (&first != &bundle && graph_[node].is<loop::Compute, loop::Load>() && plan_.varying(node) == first.axes &&
            vector_axis == bundle.stage.vector_axis && !scratch_.contains(node)) {
          const double cycles = plan_.cycles(plan_.cone(node), -1, vector_axis);
          if (cycles >= target_.cycles.worth_keeping) {
            scratch_[node] = plan_.lay_out(plan_.loops_of(node), vector_axis);
            first.kept.push_back(node);
            first.stage.cycles_per_vector += 1;
            bundle.stage.cycles_per_vector = std::max(bundle.stage.cycles_per_vector - cycles + 1, 2.0);
            continue;
          }
        }
        for (const Edge input : graph_[node].inputs) pending.push_back(input.node);
      }
    }
  }

  /// The inputs that a stage streams through, each once.
  std::vector<Prefetch> streamed_inputs(const Bundle& bundle) const {
    std::vector<Prefetch> inputs;
    const Stage& stage = bundle.stage;
    if (stage.kind != Stage::Kind::Loops || stage.loops.empty() || stage.window) return inputs;
    for (const NodeId id : bundle.nodes) {
      const auto* load = graph_[id].as<loop::Load>();
      if (load == nullptr || !load->conditions.empty() || graph_[id].inputs.size() > 1 ||
          plan_.varying(id) != bundle.axes)
        continue;
      if (sym::coefficient_of(load->offset, {sym::SymbolKind::Axis, stage.vector_axis}) == Expr(1)) {
        inputs.push_back({graph_[graph_[id].inputs[0]], load->offset});
      }
    }
    return inputs;
  }

  /// Memory would stand idle while the later stages work from the cache, so the busiest of them fetches the next tile.
  void plan_prefetches() {
    if (group_.grid.empty() || !group_.style.keep_rows) return;
    const auto first = std::find_if(bundles_.begin(), bundles_.end(),
                                    [&](const Bundle& bundle) { return !streamed_inputs(bundle).empty(); });
    if (first == bundles_.end()) return;
    Bundle* busiest = nullptr;
    for (auto later = first + 1; later != bundles_.end(); ++later) {
      const Stage& stage = later->stage;
      const bool same_walk = later->axes == first->axes && stage.vector_axis == first->stage.vector_axis;
      if (later->level == first->level || stage.kind != Stage::Kind::Loops || stage.window ||
          (!same_walk && streamed_inputs(*later).empty()))
        continue;
      if (busiest == nullptr || stage.cycles_per_vector > busiest->stage.cycles_per_vector) busiest = &*later;
    }
    if (busiest == nullptr) return;
    const loop::Axis& next = graph_.axis(group_.grid.back().axis);
    for (Prefetch input : streamed_inputs(busiest->axes == first->axes ? *first : *busiest)) {
      input.offset = sym::substitute(input.offset, {sym::SymbolKind::Axis, next.id}, next.index() + 1);
      busiest->stage.prefetches.push_back(std::move(input));
    }
  }

  void add_buffer(const Expr& count, DType dtype) {
    constexpr auto kLine = static_cast<int64_t>(kBufferAlignment);
    group_.scratch_offsets.push_back(group_.scratch_bytes);
    group_.scratch_bytes +=
        sym::floor_div(count * static_cast<int64_t>(element_size(dtype)) + kLine - 1, kLine) * kLine;
  }

  void add_offset_tables(Stage& stage) {
    const auto& depth = result_[result_[stage.stores.front()].inputs[0]].reduced_axes();
    const auto rows = without(stage.inner_axes, joined(depth, {stage.vector_axis}));
    stage.gemm.offset_tables = count_of(group_.scratch_offsets);
    add_buffer(stage.gemm.depth + dense_layout(result_, rows).element_count, DType::Int64);
  }

  Edge scratch_array(NodeId node, std::vector<Edge> stores) {
    const auto [buffer, is_new] = buffers_.try_emplace(node, count_of(buffers_));
    const Expr& count = scratch_.at(node).element_count;
    const DType dtype = graph_[node].dtype;
    if (is_new) add_buffer(count, dtype);
    return result_.add(loop::Workspace{buffer->second, count, loop::Scope::Workgroup}, dtype, std::move(stores));
  }

  void build(Bundle& bundle) {
    Stage& stage = bundle.stage;
    std::vector<NodeId> written = bundle.kept;
    append(written, bundle.sinks);
    const auto is_read = [&](NodeId node) {
      return scratch_.contains(node) && !contains(written, node) && !contains(bundle.in_place, node);
    };
    std::vector<NodeId> nodes;
    for (const NodeId root : written) {
      for (const NodeId node : loop::cone_of(graph_, root, is_read)) add_unique(nodes, node);
    }
    std::sort(nodes.begin(), nodes.end());

    const NodeId first = result_.size();
    loop::Copier copier(graph_, result_);
    for (const NodeId node : nodes) {
      const DType dtype = graph_[node].dtype;
      const bool in_full = plan_.varying(node) == bundle.axes;
      if (in_full && scratch_.contains(node)) stage.scratch_bytes += static_cast<double>(element_size(dtype));
      if (is_read(node)) {
        const Edge kept = result_.add(loop::Load{scratch_.at(node).offset, {}}, dtype, {scratch_array(node, {})});
        // Only an Index may index. This one has been checked, and gets no code.
        copier.replace(node,
                       graph_[node].is<loop::Index>() ? result_.add(graph_[node].operation, dtype, {kept}) : kept);
        continue;
      }
      if (graph_[node].is<loop::Broadcast>()) {
        copier.replace(node, copier[graph_[node].inputs[0]]);
      } else {
        copier.copy(node);
      }
      if (in_full && graph_[node].is<loop::Load>()) stage.bytes_read += static_cast<double>(element_size(dtype));
      if (in_full && graph_[node].is<loop::Store>()) stage.bytes_written += static_cast<double>(element_size(dtype));
    }
    copier.finish();
    if (stage.window) count_bytes_of_window(bundle);
    if (group_.style.sums_products && !bundle.reduced.empty())
      stage.reread_bytes = static_cast<double>(element_size(graph_[bundle.sinks.front()].dtype));

    for (const NodeId node : written) {
      Edge store = copier[{node, 0}];
      if (graph_[node].is<loop::Store>()) {
        result_.add(graph_[consumers_[node].front()].operation, graph_[node].dtype, {store});
      } else {
        store = result_.add(loop::Store{scratch_.at(node).offset, scratch_.at(node).axes}, graph_[node].dtype, {store});
        scratch_array(node, {store});
      }
      stage.stores.push_back(store.node);
    }
    finish_stage(bundle, first);
  }

  /// Each element of the input is fetched once, however many windows it is in.
  void count_bytes_of_window(Bundle& bundle) const {
    Stage& stage = bundle.stage;
    const double taps = loop::nominal_volume(graph_, without(stage.loops, plan_.varying(bundle.sinks.front())));
    stage.bytes_read = kWordBytes / taps;
    stage.bytes_written /= taps;
  }

  void finish_stage(Bundle& bundle, NodeId first_node) {
    Stage& stage = bundle.stage;
    const auto grid_axes = mapped(group_.grid, [](const GridAxis& outer) { return outer.axis; });
    // The length of a loop inside a tile depends on the tile too.
    const auto moving = filtered(grid_axes, [&](AxisId axis) {
      return contains(bundle.axes, axis) || any_of(bundle.axes, [&](AxisId other) {
               return graph_.axis(other).size.uses({sym::SymbolKind::Axis, axis});
             });
    });
    const auto& range = group_.key_range;
    const bool follows_range =
        range && !loop::in_order(bundle.axes, {range->keys, range->start_axis, range->length_axis}).empty();
    if (moving.size() < grid_axes.size() && !follows_range) stage.refresh_axes = moving;

    const int registers = target_.vector_registers;
    const auto sums = std::count_if(bundle.sinks.begin(), bundle.sinks.end(),
                                    [&](NodeId sink) { return graph_[sink].is<loop::Reduce>(); });
    // Beside a product, a short body gains nothing from being unrolled, and then has the same code at any length.
    const bool serves_product = loop::has_node<loop::Contraction>(graph_) && !loop::has_node<loop::Reduce>(graph_);
    const bool is_short = stage.cycles_per_vector <= target_.cycles.overlapping_body;
    if (stage.is_brief || (serves_product && is_short) ||
        (group_.style.keeps_code_short && (is_short || sums > 0 || count_of(bundle.sinks) >= kManyStores))) {
      stage.unroll = 1;
    } else if (4 * stage.cycles_per_vector <= target_.cycles.unrolled_body && sums * 8 <= registers) {
      stage.unroll = 4;
    } else if (2 * stage.cycles_per_vector <= target_.cycles.unrolled_body) {
      stage.unroll = 2;
    }
    // An interleaving writes several vectors as it is.
    if (plan_.interleaves(bundle.sinks.front(), bundle.sinks.front(), stage.vector_axis)) stage.unroll = 1;
    // Packed weights are dense only within a panel.
    const auto reads_panels = [&](NodeId node) {
      const auto* load = graph_[node].as<loop::Load>();
      return load != nullptr && is_packed(graph_, graph_[node]) && loop::count_nonlinear_factors(load->offset) > 0;
    };
    if (any_of(bundle.nodes, reads_panels)) {
      for (const Microkernel& each : options_.microkernels) {
        if (!each.multiplies_bytes_and_codes() && each.words_per_sum() == 1)
          stage.unroll = std::gcd(stage.unroll, each.block.vectors);
      }
    }

    const auto varying = loop::varying_axes(result_);
    for (NodeId id = first_node; id < result_.size(); ++id) {
      Node& node = result_.nodes[id];
      if (node.is_array()) continue;
      node.sched.axis = grid_axes;
      append(node.sched.axis, stage.loops);
      append(node.sched.axis, stage.inner_axes);
      const auto moves_with = loop::in_order(varying[id], node.sched.axis);
      node.sched.loop_axis = moves_with.empty() ? loop::kNoAxis : moves_with.back();
      const bool hoisted =
          !stage.loops.empty() && !node.is<loop::Store, loop::Reduce>() && !contains(varying[id], stage.loops.back());
      node.sched.exec_condition = hoisted ? loop::ExecCondition::Hoisted : loop::ExecCondition::Always;
      if (stage.refresh_axes) node.sched.exec_condition = loop::ExecCondition::OnTileChange;
    }
    group_.stages.push_back(std::move(stage));
  }

  Group& group_;
  const CpuOptions& options_;
  const Target& target_;
  TilePlan plan_;
  const Graph& graph_;
  const std::vector<std::vector<NodeId>> consumers_ = loop::consumers_of(graph_);
  Graph result_;
  std::map<NodeId, ScratchLayout> scratch_;
  std::map<NodeId, int> buffers_;
  std::vector<Bundle> bundles_;
};

}  // namespace

void plan_stages(Group& group, const CpuOptions& options) { StageBuilder(group, options).run(); }

}  // namespace symfuse::schedule
