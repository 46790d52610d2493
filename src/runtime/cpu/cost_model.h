#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/cpu/launch_model.h"

namespace symfuse::runtime::cpu {

/// How one group runs at given sizes.
struct Launch {
  std::vector<int64_t> sizes;  // its size variables, tiles included
  int64_t tasks = 0;
  int threads = 1;
  int64_t scratch_bytes = 0;  // for each thread
  bool streams = false;       // its outputs bypass the cache
  double cycles = 0;
};

/// A point in the space that tuning searches. The default is the cost model's own choice.
struct Candidate {
  int case_index = -1;
  int tile_shift = 0;  // tiles hold 2^shift times the usual number of elements
  bool operator==(const Candidate&) const = default;
};

/// How a kernel runs at given sizes.
struct Plan {
  int case_index = 0;
  /// By chunk of the case's chunk loop, or by shape of band, and then by group.
  std::vector<Launch> launches;
  Bands bands;
  int band_threads = 1;                    // each of which has all workspaces to itself
  std::vector<int64_t> workspace_offsets;  // in bytes
  int64_t workspace_bytes = 0;
  double cycles = 0;
  std::shared_ptr<const Plan> fallback;  // if the case may decline
};

/// Chooses the tiles and threads of one group from its sizes and the caches. `case_sizes` are the size variables of the
/// group's case.
Launch plan_launch(const GroupModel& group, const Target& target, std::span<const int64_t> case_sizes, int threads,
                   int tile_shift = 0);

/// Picks the case, and the tiles and threads of its groups.
Plan make_plan(const LaunchModel& model, std::span<const int64_t> sizes, int threads, Candidate candidate = {});

/// Such as "resident: 12 tasks on 2 threads, tiles [4]".
std::string describe(const LaunchModel& model, const Plan& plan);

}  // namespace symfuse::runtime::cpu
