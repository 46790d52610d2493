#pragma once

#include <vector>

#include "jit/engine.h"
#include "symfuse/graph_info.h"

namespace symfuse::jit {

struct UsedVariant {
  const ExecutionPoint* point = nullptr;  // kept alive by an earlier entry, or by the engine
  std::shared_ptr<const Variant> variant;
};

/// The variant last used at each point that the model's outputs lead through, and in the graphs that those call.
std::vector<UsedVariant> variants_last_used(const Engine& engine);

Summary summarize(const Engine& engine);
std::vector<NodeInfo> describe_nodes(const Engine& engine);
GraphInfo describe_graph(const Engine& engine);

}  // namespace symfuse::jit
