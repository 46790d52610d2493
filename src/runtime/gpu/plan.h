#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/gpu/convolution.h"
#include "runtime/gpu/launch_model.h"

/// What a run chooses from its sizes: the case, and each group's variant and grid.
namespace symfuse::runtime::gpu {

struct Launch {
  Variant variant;
  int64_t blocks = 0;
  int lanes = 1;               // of a team
  std::vector<int64_t> sizes;  // by the group's size variable
  std::optional<Gemm> gemm;
  int64_t longest_loop = 0;                // inside a position
  std::optional<Convolution> convolution;  // for the library, in place of the variant if it takes it
};

struct Plan {
  int case_index = 0;
  std::vector<int64_t> workspace_bytes;
  std::vector<Launch> launches;  // by group
  bool is_split = false;         // whether several blocks share a reduction, and a later launch joins their results
};

/// The team that holds a row with so many elements in each thread: a power of two, or whole blocks.
int64_t row_lanes(int64_t length, int elements_in_lane);
Launch plan_launch(const GroupModel& group, std::vector<int64_t> sizes);
Plan make_plan(const LaunchModel& model, std::span<const int64_t> sizes);
std::string describe(const Plan& plan);

}  // namespace symfuse::runtime::gpu
