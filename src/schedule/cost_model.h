#pragma once

#include <span>
#include <string>
#include <vector>

#include "schedule/schedule.h"
#include "symbolic/program.h"

namespace symfuse::schedule {

/// How one group runs at given sizes.
struct Launch {
  std::vector<int64_t> sizes;  // the size variables of its impl graph, tiles included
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

/// How a schedule runs at given sizes.
struct Plan {
  int case_index = 0;
  std::vector<Launch> launches;            // by group
  std::vector<int64_t> workspace_offsets;  // in bytes
  int64_t workspace_bytes = 0;
  double cycles = 0;
};

/// Chooses the tiles and threads of one group from its sizes and the caches.
class Tiler {
 public:
  Tiler(const Group& group, const Target& target);
  /// `case_sizes` are the size variables of the group's case.
  void plan(std::span<const int64_t> case_sizes, int threads, int tile_shift, Launch& launch) const;

 private:
  class Search;

  const Group& group_;
  const Target& target_;
  sym::Program extents_program_;
  std::vector<int> extent_registers_;  // by axis id: the whole extent
  std::vector<int> grid_position_;     // by axis id: the grid axis that it is the inside of, or -1
  std::vector<int> grid_extent_registers_;
  int stores_register_ = 0;  // how many of the stores write anything
  sym::Program scratch_program_;
  int scratch_register_ = 0;
};

/// Picks the case and its tiles for each run. It refers to the schedule, which must outlive it.
class CostModel {
 public:
  CostModel(const Schedule& schedule, const Target& target);
  CostModel(const CostModel&) = delete;
  CostModel& operator=(const CostModel&) = delete;

  Plan plan(std::span<const int64_t> sizes, int threads, Candidate candidate = {}) const;
  Launch plan_packing(int group, int threads) const;
  /// Such as "resident: 12 tasks on 2 threads, tiles [4]".
  std::string describe(const Plan& plan) const;

 private:
  struct CaseModel {
    sym::Program chunk_program;
    std::vector<std::pair<int, int>> chunk_registers;  // extent, and elements in a step
    sym::Program workspace_program;
    std::vector<int> workspace_registers;
    std::vector<Tiler> tilers;
  };

  Plan plan_case(int index, std::span<const int64_t> sizes, int threads, int tile_shift) const;

  const Schedule& schedule_;
  Target target_;
  std::vector<CaseModel> cases_;
  std::vector<Tiler> packing_;
};

}  // namespace symfuse::schedule
