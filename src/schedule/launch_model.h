#pragma once

#include "runtime/cpu/launch_model.h"
#include "schedule/schedule.h"

namespace symfuse::schedule {

/// Boils a schedule down to the numbers from which a run chooses its case, tiles and threads.
runtime::cpu::LaunchModel make_launch_model(const Schedule& schedule, const CpuOptions& options);

}  // namespace symfuse::schedule
