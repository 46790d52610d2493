#pragma once

#include <vector>

#include "loop/graph.h"

namespace symfuse::schedule {

/// Gives stores that cannot share a kernel copies of the nodes that they have in common: those that must wait for
/// another's workspace or control edge, and those that share no parallel axis.
loop::Graph untangle(const loop::Graph& graph);

/// The components that data edges connect, with every node in exactly one. A component comes after those that write the
/// workspaces it reads or that its control edges start in, and otherwise in the order of node ids.
std::vector<loop::Graph> connected_components(const loop::Graph& graph);

/// Joins graphs that have the same sizes and axes.
loop::Graph merge_graphs(const std::vector<loop::Graph>& graphs);

/// The graphs of the groups, in an order in which they can run: components, with small compatible ones merged. With
/// `joins_flanks`, those that write a few elements beside each row of another are merged too.
std::vector<loop::Graph> partition(const loop::Graph& graph, bool joins_flanks = false);

}  // namespace symfuse::schedule
