#pragma once

#include <vector>

#include "fusion/roles.h"
#include "loop/graph.h"

namespace symfuse::fusion {

/// A region, which is a set of anchors that share a kernel with all that is inlined in them, as a hint graph.
struct LoweredRegion {
  /// Its Size symbols are still those of the primitives: see `abstract_sizes`.
  loop::Graph graph;
  std::vector<prim::Id> inputs;    // by Data index
  std::vector<prim::Id> outputs;   // by Output index
  std::vector<int> origins;        // the operators that it computes, ascending
  std::vector<int> check_origins;  // by Index label
  /// Why these anchors cannot share a kernel, where lowering them shows that; the graph is then of no use.
  /// Null otherwise, and always for a single anchor.
  const char* objection = nullptr;
};

/// `members` ascend; `stored` are those among them that something else reads. What it reads of a node must be part of
/// `NodeKind` in repeated_regions.cpp.
LoweredRegion lower_region(const prim::Graph& graph, const Roles& roles, const std::vector<prim::Id>& members,
                           const std::vector<prim::Id>& stored);

/// Gives the graph size variables of its own, one for each part of its expressions that is no polynomial, so that
/// equal kernels have equal graphs. Returns what each stands for.
std::vector<sym::Expr> abstract_sizes(loop::Graph& graph);

}  // namespace symfuse::fusion
