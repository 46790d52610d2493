#pragma once

#include "schedule/gpu/schedule.h"

namespace symfuse::schedule::gpu {

/// Where a sum walks bytes and the two codes in each, lets it walk pairs of bytes and the four codes in each, which
/// make a vector.
loop::Graph pair_packed_bytes(const loop::Graph& graph);

/// Lets the group take vectors along this axis, if that pays, by filling in `along`, `multiples` and `is_whole`.
void find_vectors(Group& group, AxisId along);

}  // namespace symfuse::schedule::gpu
