#pragma once

#include <string>
#include <vector>

#include "schedule/gpu/schedule.h"

namespace symfuse::codegen::gpu {

/// The function of one variant of a group. It takes the group's inputs and outputs, the fault record, the group's
/// sizes, the lanes of a team, and the number that stands for the Index label 0.
struct KernelSource {
  size_t case_index;
  size_t group;
  size_t variant;
  std::string name;  // equal only for equal functions
  std::string text;  // without its dialect
};
std::vector<KernelSource> sources_of(const schedule::gpu::Schedule& schedule);

}  // namespace symfuse::codegen::gpu
