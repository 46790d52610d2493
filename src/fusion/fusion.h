#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/settings.h"
#include "fusion/group_lowering.h"

namespace symfuse::fusion {

struct FusedKernel {
  LoweredGroup group;
  std::vector<sym::Expr> sizes;  // what each size variable of its graph stands for
  bool constant = false;         // runs once, at load
  std::vector<std::string> refusals;
};

/// A kernel, or the id of a Call.
using Step = std::variant<FusedKernel, prim::Id>;

/// Decides which primitives share a kernel, and returns the steps in an order in which they can run. Candidates are
/// producers with their consumers, and siblings that read one input. They are tried in the order of the memory traffic
/// that they would save, by lowering the merged group and comparing it with its parts.
std::vector<Step> fuse(const prim::Graph& graph, const FusionSettings& settings);

}  // namespace symfuse::fusion
