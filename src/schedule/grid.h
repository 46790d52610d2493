#pragma once

#include "schedule/schedule.h"

namespace symfuse::schedule {

/// Chooses the axes that the group's parallel loop runs over, and splits those that are to be tiled. Starts the impl
/// graph, whose `sched.axis` then lists all axes, outermost first.
void plan_grid(Group& group, const CpuOptions& options);

}  // namespace symfuse::schedule
