#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/settings.h"
#include "fusion/region_lowering.h"

namespace symfuse::fusion {

struct FusedKernel {
  LoweredRegion region;
  std::vector<sym::Expr> sizes;  // what each size variable of its graph stands for
  bool constant = false;         // runs once, at load
  std::vector<std::string> refusals;
  std::vector<prim::Id> anchors;
};

/// A Call goes by its id. Each of these becomes a step of the module.
using KernelOrCall = std::variant<FusedKernel, prim::Id>;

/// Decides which primitives share a kernel, and returns the kernels and calls in an order in which they can run.
///
/// Each anchor (see roles.h) starts as a region of its own, and each region that is left at the end becomes a kernel.
/// Candidates for a merge are producers with their consumers, such as a GEMM and its epilogue, and siblings that read
/// one input. They are tried in the order of the memory traffic that they would save, by lowering the merged region and
/// comparing it with its parts. The result does not depend on the number of threads.
std::vector<KernelOrCall> fuse(const prim::Graph& graph, const FusionSettings& settings, int thread_count = 1);

}  // namespace symfuse::fusion
