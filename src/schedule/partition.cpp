#include "schedule/partition.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/algorithm.h"
#include "base/error.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "schedule/packed_arrays.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::NodeId;

/// For each node, how many kernels must have finished, one after the other, before it can run.
std::vector<int> find_phases(const Graph& graph) {
  // Packing runs long before all else, so it has the first phase to itself.
  std::vector<int> phase(graph.size());
  for (const Node& node : graph.nodes) {
    if (node.is<loop::Output, loop::Workspace>() && !holds_packed_constants(node)) {
      for (const Edge store : node.inputs) phase[store.node] = 1;
    }
  }
  std::map<int, int> written_in;
  for (int round = 0; round <= graph.size(); ++round) {
    bool changed = false;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      int earliest = phase[id];
      for (const Edge input : node.inputs) earliest = std::max(earliest, phase[input.node]);
      for (const NodeId before : node.control_inputs) {
        const bool writes =
            graph[before].is<loop::Store, loop::Output, loop::Workspace>() && !graph[before].inputs.empty();
        earliest = std::max(earliest, phase[before] + (writes ? 1 : 0));
      }
      if (const auto* workspace = node.as<loop::Workspace>()) {
        int& written = written_in.try_emplace(workspace->buffer, -1).first->second;
        if (node.inputs.empty()) {
          earliest = std::max(earliest, written + 1);
        } else if (earliest > written) {
          written = earliest;
          changed = true;
        }
      }
      changed = changed || earliest != phase[id];
      phase[id] = earliest;
    }
    if (!changed) return phase;
  }
  fail(ErrorCode::InvalidGraph, "the workspaces or control edges of the graph '{}' form a cycle", graph.name);
}

struct Cluster {
  int phase = 0;
  std::vector<AxisId> outer;
  std::vector<bool> holds;  // by node
  bool is_ordered = false;  // then its store stays alone, and takes no parallel axes from others
};

std::vector<AxisId> shared_axes(const std::vector<AxisId>& a, const std::vector<AxisId>& b) {
  return filtered(a, [&](AxisId axis) { return contains(b, axis); });
}

std::vector<Cluster> cluster_stores(const Graph& graph) {
  const auto phase = find_phases(graph);
  const auto varying = loop::varying_axes(graph);
  std::vector<Cluster> clusters;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<loop::Store>()) continue;
    const auto cone = loop::cone_of(graph, id);
    const bool is_ordered = !loop::ordered_axes(graph[id]).empty();
    auto outer = varying[id];
    for (const NodeId node : cone) {
      if (graph[node].is<loop::Reduce, loop::Contraction>()) outer = shared_axes(outer, varying[node]);
    }
    auto cluster = std::find_if(clusters.begin(), clusters.end(), [&](const Cluster& other) {
      const size_t shared = shared_axes(outer, other.outer).size();
      const bool stays_parallel = shared > 0 || outer.empty() || other.outer.empty();
      const auto is_shared_work = [&](NodeId node) {
        return other.holds[node] && (graph[node].is<loop::Reduce, loop::Contraction>() || !varying[node].empty());
      };
      return !is_ordered && !other.is_ordered && other.phase == phase[id] && stays_parallel &&
             any_of(cone, is_shared_work);
    });
    if (cluster == clusters.end())
      cluster = clusters.insert(cluster, {phase[id], outer, std::vector<bool>(graph.size()), is_ordered});
    cluster->outer = shared_axes(cluster->outer, outer);
    for (const NodeId node : cone) cluster->holds[node] = true;
  }
  return clusters;
}

/// Whether one of two loops adds only a few elements to each row of the other, and the rows are enough to share among
/// threads. One pass then writes both while the row is in the cache.
bool flank_each_other(const Graph& graph, const std::vector<AxisId>& a, const std::vector<AxisId>& b) {
  constexpr int64_t kMostElements = 64;
  const auto rows = shared_axes(a, b);
  const auto own_count = [&](const std::vector<AxisId>& axes) {
    return sym::product(mapped(axes, [&](AxisId axis) { return contains(rows, axis) ? 1 : graph.axis(axis).size; }));
  };
  const double longest = std::max(loop::nominal(own_count(a)), loop::nominal(own_count(b)));
  return std::min(own_count(a).range().high, own_count(b).range().high) <= kMostElements &&
         loop::nominal_volume(graph, rows) > std::max<double>(longest, kMostElements);
}

struct Component {
  int phase = 0;
  Graph graph;
};

std::vector<Component> find_components(const Graph& graph) {
  auto leader = iota_range(0, graph.size());
  const auto find = [&](NodeId id) {
    while (leader[id] != id) id = leader[id];
    return id;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) {
      const auto [first, second] = std::minmax({find(id), find(input.node)});
      leader[second] = first;
    }
  }
  const auto phase = find_phases(graph);
  std::map<NodeId, std::vector<NodeId>> members;
  for (NodeId id = 0; id < graph.size(); ++id) members[find(id)].push_back(id);

  std::vector<Component> components;
  for (const auto& [first, nodes] : members) {
    Component& component = components.emplace_back(Component{0, loop::empty_like(graph)});
    loop::Copier copier(graph, component.graph);
    for (const NodeId id : nodes) {
      copier.copy(id);
      component.phase = std::max(component.phase, phase[id]);
    }
    copier.finish();
  }
  std::stable_sort(components.begin(), components.end(),
                   [](const auto& a, const auto& b) { return a.phase < b.phase; });
  return components;
}

}  // namespace

Graph untangle(const Graph& graph) {
  Graph result = loop::empty_like(graph);
  std::vector<std::vector<NodeId>> copies(graph.size());
  for (const Cluster& cluster : cluster_stores(graph)) {
    loop::Copier copier(graph, result);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const auto held = filtered(graph[id].inputs, [&](Edge input) { return cluster.holds[input.node]; });
      if (cluster.holds[id]) {
        copier.copy(id);
      } else if (graph[id].is_array() && !held.empty()) {
        Node array = graph[id];
        array.inputs = mapped(held, [&](Edge store) { return copier[store]; });
        array.control_inputs.clear();
        copier.replace(id, result.add(std::move(array)));
      }
      if (copier.has(id)) copies[id].push_back(copier[{id, 0}].node);
    }
  }
  // A control edge orders every copy of its two ends.
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId before : graph[id].control_inputs) {
      for (const NodeId copy : copies[id]) append(result.nodes[copy].control_inputs, copies[before]);
    }
  }
  return result;
}

std::vector<Graph> connected_components(const Graph& graph) {
  return mapped(find_components(graph), [](const Component& component) { return component.graph; });
}

Graph merge_graphs(const std::vector<Graph>& graphs) {
  Graph result = loop::empty_like(graphs.front());
  for (const Graph& graph : graphs) {
    loop::Copier copier(graph, result);
    for (NodeId id = 0; id < graph.size(); ++id) copier.copy(id);
    copier.finish();
  }
  return result;
}

std::vector<Graph> partition(const Graph& graph, bool joins_flanks) {
  constexpr int kMostMergedNodes = 2048;
  struct Bundle {
    int phase;
    std::vector<AxisId> outer;
    bool multiplies;
    bool is_ordered;
    int nodes;
    std::vector<Graph> graphs;
  };
  std::vector<Bundle> bundles;
  for (auto& [phase, component] : find_components(untangle(graph))) {
    Bundle alone{phase,
                 loop::common_axes(component, loop::varying_axes(component)),
                 loop::has_node<loop::Contraction>(component),
                 loop::has_ordered_store(component),
                 0,
                 {}};
    auto bundle = std::find_if(bundles.begin(), bundles.end(), [&, size = component.size()](const Bundle& other) {
      return other.phase == alone.phase && other.multiplies == alone.multiplies &&
             (other.outer == alone.outer || (joins_flanks && flank_each_other(graph, other.outer, alone.outer))) &&
             !other.is_ordered && !alone.is_ordered && other.nodes + size <= kMostMergedNodes;
    });
    if (bundle == bundles.end()) bundle = bundles.insert(bundle, alone);
    bundle->outer = shared_axes(bundle->outer, alone.outer);
    bundle->nodes += component.size();
    bundle->graphs.push_back(std::move(component));
  }
  return mapped(bundles, [](const Bundle& bundle) { return merge_graphs(bundle.graphs); });
}

}  // namespace symfuse::schedule
