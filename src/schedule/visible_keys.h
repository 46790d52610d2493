#pragma once

#include "schedule/schedule.h"

namespace symfuse::schedule {

/// Whether the node compares the position along this axis with a bound that is the same for all keys, as causal masks,
/// windows and the lengths of padded caches do.
bool bounds_keys(const loop::Graph& graph, const loop::Varying& varying, NodeId id, AxisId keys);

/// `plan_stages` for a group that went through online softmax. Where such comparisons hide keys from all its sums, each
/// tile walks only the keys that one of its queries sees, and reads no others. Where threads split the keys, they split
/// those.
void plan_stages_over_visible_keys(Group& group, const CpuOptions& options);

}  // namespace symfuse::schedule
