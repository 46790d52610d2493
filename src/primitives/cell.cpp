#include "primitives/cell.h"

#include <span>

#include "base/algorithm.h"

namespace symfuse::prim {
namespace {

/// The nodes that these outputs need.
Graph cone_of(const Graph& graph, std::span<const Id> outputs) {
  std::vector<bool> needed(graph.size());
  for (const Id output : outputs) needed[output] = true;
  for (Id id = graph.size(); id-- > 0;) {
    for (const Id input : graph[id].inputs) needed[input] = needed[input] || needed[id];
  }
  Graph cone{.origins = graph.origins};
  std::vector<Id> copies(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    copies[id] = cone.size();
    for (Id& input : cone.nodes.emplace_back(graph[id]).inputs) input = copies[input];
  }
  cone.outputs = mapped(outputs, [&](Id output) { return copies[output]; });
  return cone;
}

}  // namespace

std::vector<Graph> cells_of(const Call& call) {
  if (!call.cell) return {};
  const int directions = count_of(call.attributes->get<std::vector<int64_t>>("backward"));
  const size_t count = call.cell->outputs.size() / directions;
  return mapped(iota_range(0, directions), [&](int direction) {
    return cone_of(*call.cell, std::span(call.cell->outputs).subspan(direction * count, count));
  });
}

}  // namespace symfuse::prim
