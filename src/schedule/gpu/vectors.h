#pragma once

#include "schedule/gpu/schedule.h"

namespace symfuse::schedule::gpu {

/// Lets the group take vectors along this axis, if that pays, by filling in `along`, `multiples` and `is_whole`.
void find_vectors(Group& group, AxisId along);

}  // namespace symfuse::schedule::gpu
