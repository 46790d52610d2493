#pragma once

#include <optional>

#include "schedule/schedule.h"

namespace symfuse::schedule {

/// Attention for decoding, where a few queries meet many keys and memory sets the pace.
struct FewQueries {
  loop::Graph graph;  // with the keys split among tasks
  Chunking chunking;
  bool is_always_few = false;  // so that no other case could win
};

/// Nothing unless the graph is attention that can have far fewer queries than keys. Its products must not have been
/// written as sums.
std::optional<FewQueries> split_for_few_queries(const loop::Graph& graph, const CpuOptions& options);

}  // namespace symfuse::schedule
