// How a hint graph is cut into launches.
#include "schedule/gpu/schedule.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/gpu/vectors.h"
#include "schedule/groups.h"
#include "schedule/online_softmax.h"
#include "schedule/partition.h"
#include "schedule/prepare.h"
#include "schedule/products.h"
#include "schedule/workspace.h"

namespace symfuse::schedule::gpu {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::Varying;

bool reduces(const Node& node) { return node.is<loop::Reduce, loop::Contraction>(); }
bool multiplies(const Node& node) { return node.is<loop::Contraction>(); }

/// A contraction without rows or without columns reads nothing twice, so tiles would gain it nothing.
Graph lower_thin_products(const Graph& graph) {
  const Varying varying = loop::varying_axes(graph);
  return loop::rewrite(graph, [&](loop::Rewrite& at) {
    const auto is_flat = [&](int operand) { return loop::own_axes(graph[at.id], operand, varying).empty(); };
    if (multiplies(at.node) && (is_flat(0) || is_flat(1))) write_as_sum(at.node, at.graph);
  });
}

/// An operand is computed again for each tile, so one that comes from a reduction is stored first.
Graph cut_before_products(const Graph& graph) {
  std::vector<bool> reduced(graph.size());
  std::vector<Cut> cuts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    reduced[id] = reduces(graph[id]);
    for (const Edge input : graph[id].inputs) {
      if (!reduced[input.node]) continue;
      reduced[id] = true;
      if (multiplies(graph[id])) cuts.push_back({input, id});
    }
  }
  return cut_edges(graph, cuts);
}

/// A product keeps what follows it only if that is an epilogue: elementwise, and along the same axes.
Graph cut_after_products(const Graph& graph) {
  const Varying varying = loop::varying_axes(graph);
  std::vector<bool> leaves_tile(graph.size());
  std::vector<Cut> cuts;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (graph[id].is_array()) continue;
    for (const Edge input : graph[id].inputs) {
      if (leaves_tile[id] || reduces(graph[id]) || varying[id] != varying[input.node]) leaves_tile[input.node] = true;
    }
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) {
      if (multiplies(graph[input]) && leaves_tile[input.node]) cuts.push_back({input, id});
    }
  }
  return cut_edges(graph, cuts);
}

/// Whether each reduction has one result for each position, so that no thread has to compute one again.
bool is_regular(const Graph& part) {
  const Varying varying = loop::varying_axes(part);
  const auto outer = loop::common_axes(part, varying);
  return all_of(iota_range(0, part.size()), [&](NodeId id) { return !reduces(part[id]) || varying[id] == outer; });
}

/// One graph for each key that a store has, with copies of what they have in common.
template <typename Key>
std::vector<Graph> split_by_stores(const Graph& part, const std::vector<Key>& key_of) {
  std::vector<Key> keys;
  for (NodeId id = 0; id < part.size(); ++id) {
    if (part[id].is<loop::Store>()) add_unique(keys, key_of[id]);
  }
  return mapped(keys, [&](const Key& key) {
    Graph kept = part;
    for (Node& node : kept.nodes) {
      if (node.is_array()) std::erase_if(node.inputs, [&](Edge store) { return key_of[store.node] != key; });
    }
    return loop::deduplicate(kept);
  });
}

/// A call of the library makes one product, and nothing else.
std::vector<Graph> split_off_gemms(const Graph& part, const Capabilities& device) {
  return split_by_stores(part, mapped(iota_range(0, part.size()), [&](NodeId id) {
                           return part[id].is<loop::Store>() && match_gemm(part, id, device.has_convolutions) ? id : -1;
                         }));
}

std::vector<Graph> regular_parts(const Graph& graph) {
  std::vector<Graph> parts = partition(graph);
  if (all_of(parts, is_regular)) return parts;
  parts.clear();
  for (const Graph& part : partition(cut_at_reductions(graph))) {
    append(parts, is_regular(part) ? std::vector{part} : split_by_stores(part, loop::varying_axes(part)));
  }
  return parts;
}

/// Where a row is reduced flat and stored by several axes, gives both loops those axes, so that they share its loads.
Graph align_row_loops(Graph part) {
  const Varying varying = loop::varying_axes(part);
  const auto common = loop::common_axes(part, varying);
  const auto reduction = std::ranges::find_if(part.nodes, reduces);
  if (reduction == part.nodes.end() || reduction->reduced_axes().size() != 1 || any_of(part.nodes, multiplies))
    return part;
  const loop::Axis flat = part.axis(reduction->reduced_axes().front());
  for (NodeId store = 0; store < part.size(); ++store) {
    if (!part[store].is<loop::Store>()) continue;
    const auto axes = loop::in_order(filtered(varying[store], [&](AxisId axis) { return !contains(common, axis); }),
                                     loop::order_axes(part));
    const auto has_both = [&](NodeId id) {
      std::vector<AxisId> used = varying[id];
      append(used, part[id].reduced_axes());
      return contains(used, flat.id) && any_of(axes, [&](AxisId axis) { return contains(used, axis); });
    };
    const auto is_plain = [&](AxisId axis) {
      return part.axis(axis).kind == loop::Axis::Kind::Original && part.axis(axis).size.range().low >= 0;
    };
    const DenseLayout layout = dense_layout(part, axes);
    if (axes.empty() || layout.element_count != flat.size || !is_plain(flat.id) || !all_of(axes, is_plain) ||
        any_of(iota_range(0, part.size()), has_both)) {
      continue;
    }
    loop::substitute_axis(part, flat.id, layout.offset, axes);
    return loop::deduplicate(part);
  }
  return part;
}

Case make_case(const std::vector<Graph>& parts, std::vector<Chunking> chunkings, const Capabilities& device) {
  Case result{std::move(chunkings)};
  WorkspaceList workspaces;
  for (const Graph& whole : parts) {
    for (Graph& part : device.has_library ? split_off_gemms(whole, device) : std::vector{whole}) {
      result.groups.push_back(
          make_group(extract_group(align_row_loops(std::move(part)), workspaces, workspaces), device));
    }
  }
  result.workspace_bytes = std::move(workspaces.bytes);
  return result;
}

/// Nothing unless one launch of attention takes all the graph's products.
std::optional<Case> attention_case(const std::optional<Graph>& graph, std::vector<Chunking> chunkings,
                                   const Capabilities& device, PassRunner<Graph>& runner) {
  if (!graph) return std::nullopt;
  const auto parts = partition(runner.run(*graph, {{"isolate_attention", isolate_attention}}));
  const auto products = filtered(parts, [](const Graph& part) { return any_of(part.nodes, multiplies); });
  if (products.size() != 1 || !match_attention(products.front())) return std::nullopt;
  return make_case(parts, std::move(chunkings), {.cluster_blocks = device.cluster_blocks});
}

/// How many keys a query has, or 0 unless the graph has the scores of attention.
Expr key_count(const Graph& graph) {
  const auto peak = find_peak(graph);
  return peak ? graph.axis(graph[*peak].reduced_axes().front()).size : Expr(0);
}

}  // namespace

Schedule make_schedule(const Graph& hint, const Capabilities& device, const Dumper& dumper) {
  const Passes<Graph> gpu_passes = {
      {"unroll_short_windows", loop::unroll_short_windows},
      {"pair_packed_bytes", pair_packed_bytes},
      {"lower_thin_products", lower_thin_products},
      {"cut_before_products", cut_before_products},
      {"cut_after_products", cut_after_products},
      {"isolate_gemms",
       [&](const Graph& graph) { return device.has_library ? isolate_gemms(graph, device.has_convolutions) : graph; }},
  };
  PassRunner<Graph> runner = make_pass_runner(dumper);
  const Graph prepared = runner.run(hint, common_passes());
  const Expr keys = key_count(prepared);
  // A few keys would leave most of a tile empty.
  if (auto online =
          attention_case(keys.range().high > kShortLoop ? divide_last(prepared) : std::nullopt, {}, device, runner)) {
    Schedule schedule{{*std::move(online)}};
    if (keys.range().high <= runtime::gpu::kFewKeys) return schedule;
    if (auto split = attention_case(split_softmax(prepared), {{keys}}, device, runner))
      schedule.cases.push_back(*std::move(split));
    return schedule;
  }
  const Graph graph = runner.run(prepared, gpu_passes);
  Schedule schedule{{make_case(regular_parts(graph), {}, device)}};
  if (keys.range().high > runtime::gpu::kManyKeys) {
    if (auto unstored = attention_case(prepared, {}, device, runner)) schedule.cases.push_back(*std::move(unstored));
  }
  if (schedule.cases.size() > 1 || any_of(graph.nodes, multiplies)) return schedule;
  const auto& groups = schedule.cases.front().groups;
  const auto holds_rows = [](const Group& group) { return group.inner.empty() || group.variants.back().lanes > 0; };
  const auto compares = [](const Group& group) { return group.scan || group.ranking; };
  if (all_of(groups, holds_rows) || any_of(groups, compares)) return schedule;
  if (const auto axes = long_reduced_axes(graph); !axes.empty()) {
    std::vector<Chunking> chunkings;
    const Graph chunked = runner.run(
        graph, {{"reduce_by_chunks", [&](const Graph& each) { return reduce_by_chunks(each, axes, chunkings); }},
                {"cut_at_reductions", cut_at_reductions}});
    schedule.cases.push_back(make_case(regular_parts(chunked), std::move(chunkings), device));
  }
  return schedule;
}

}  // namespace symfuse::schedule::gpu
