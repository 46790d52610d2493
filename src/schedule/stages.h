#pragma once

#include "schedule/schedule.h"

namespace symfuse::schedule {

/// Divides the work on one tile into stages, and rebuilds the impl graph so that each stage has nodes of its own and
/// passes values on through scratch. Follows `plan_grid`.
void plan_stages(Group& group, const CpuOptions& options);

}  // namespace symfuse::schedule
