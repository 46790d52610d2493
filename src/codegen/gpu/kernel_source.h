#pragma once

#include <string>

#include "schedule/gpu/schedule.h"

namespace symfuse::codegen::gpu {

/// One form of a group, from its parameter list on. It takes the group's inputs and outputs, the fault record, the
/// group's sizes, the lanes of a team, and the number that stands for the Index label 0.
std::string kernel_source(const schedule::gpu::Group& group, schedule::gpu::Form form);

}  // namespace symfuse::codegen::gpu
