#pragma once

#include "loop/graph.h"

namespace symfuse::loop {

constexpr int kMostNodes = 1 << 16;
constexpr int kMostAxes = 1 << 12;  // and size variables
/// The most axes that one value may vary along.
constexpr int kMostLoops = 64;

/// Checks that each node makes sense, and that there is no cycle: enough to inspect, save or print the graph, which may
/// be unfinished, or an impl graph. Errors are INVALID_GRAPH, or UNSUPPORTED past a limit, and name the node.
void verify_nodes(const Graph& graph);

/// Checks also that it is a whole hint graph, which the scheduler can take.
void verify(const Graph& graph);

}  // namespace symfuse::loop
