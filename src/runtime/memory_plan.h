#pragma once

#include <vector>

#include "runtime/program.h"

namespace symfuse::runtime {

/// Where the values that kernels pass each other lie. Those with disjoint lifetimes share a slot, which in each run is
/// as large as the largest of them.
struct MemoryPlan {
  std::vector<std::vector<prim::Id>> slots;
  /// By step: the results of calls that nothing reads after it.
  std::vector<std::vector<prim::Id>> released;
};

/// The outputs of the graph get no slot.
MemoryPlan plan_memory(const Program& program);

sym::Expr byte_size(const prim::Type& type);

}  // namespace symfuse::runtime
