#include "schedule/cost_model.h"

#include <algorithm>
#include <cmath>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/memory.h"

namespace symfuse::schedule {
namespace {

std::vector<int64_t> evaluate(const sym::Program& program, std::span<const int64_t> sizes) {
  std::vector<int64_t> registers(program.register_count());
  program.run_checked(sizes, registers.data());
  return registers;
}

/// Chunks hold enough work to be tasks, and stay short enough for accurate sums.
int64_t chunk_size(int64_t extent, int64_t step_elements, int tile_shift) {
  const auto elements = static_cast<int64_t>(std::ldexp(8192, tile_shift));
  const int64_t steps = std::clamp<int64_t>(elements / std::max<int64_t>(step_elements, 1), 128, elements);
  return std::clamp<int64_t>(extent, 1, round_up(steps, 64));
}

}  // namespace

CostModel::CostModel(const Schedule& schedule, const Target& target) : schedule_(schedule), target_(target) {
  for (const Group& group : schedule.packing) packing_.emplace_back(group, target_);
  for (const Case& each : schedule.cases) {
    CaseModel& model = cases_.emplace_back();
    for (const Chunking& chunking : each.chunkings) {
      const int extent = model.chunk_program.add(chunking.extent);
      model.chunk_registers.emplace_back(extent, model.chunk_program.add(chunking.step_elements));
    }
    model.workspace_registers = model.workspace_program.add(each.workspace_bytes);
    for (const Group& group : each.groups) model.tilers.emplace_back(group, target_);
  }
}

Plan CostModel::plan_case(int index, std::span<const int64_t> sizes, int threads, int tile_shift) const {
  const CaseModel& model = cases_[index];
  std::vector<int64_t> case_sizes(sizes.begin(), sizes.end());
  const auto chunked = evaluate(model.chunk_program, sizes);
  for (const auto& [extent, step] : model.chunk_registers)
    case_sizes.push_back(chunk_size(chunked[extent], chunked[step], tile_shift));

  Plan plan{.case_index = index, .launches = std::vector<Launch>(model.tilers.size())};
  const auto workspaces = evaluate(model.workspace_program, case_sizes);
  for (const int bytes : model.workspace_registers) {
    plan.workspace_offsets.push_back(plan.workspace_bytes);
    if (workspaces[bytes] < 0 || workspaces[bytes] > sym::kSizeRange.high - plan.workspace_bytes) {
      fail(ErrorCode::OutOfMemory, "a workspace would need {} bytes", workspaces[bytes]);
    }
    plan.workspace_bytes += round_up(workspaces[bytes], kBufferAlignment);
  }
  for (size_t k = 0; k < model.tilers.size(); ++k) {
    model.tilers[k].plan(case_sizes, threads, tile_shift, plan.launches[k]);
    plan.cycles += plan.launches[k].cycles;
  }
  return plan;
}

Plan CostModel::plan(std::span<const int64_t> sizes, int threads, Candidate candidate) const {
  Plan best = plan_case(std::max(candidate.case_index, 0), sizes, threads, candidate.tile_shift);
  for (int index = 1; candidate.case_index < 0 && index < count_of(cases_); ++index) {
    Plan other = plan_case(index, sizes, threads, candidate.tile_shift);
    // The first case is the simplest, so another has to promise a clear gain.
    if (other.cycles * (best.case_index == 0 ? 1.03 : 1) < best.cycles) best = std::move(other);
  }
  return best;
}

Launch CostModel::plan_packing(int group, int threads) const {
  Launch launch;
  packing_[group].plan({}, threads, 0, launch);
  return launch;
}

std::string CostModel::describe(const Plan& plan) const {
  const Case& chosen = schedule_.cases[plan.case_index];
  return chosen.name + ": " + join(iota_range(0, count_of(plan.launches)), "; ", [&](int k) {
           const Launch& launch = plan.launches[k];
           return format("{} tasks on {} threads, tiles {}{}", launch.tasks, launch.threads,
                         shape_text(std::span(launch.sizes).subspan(chosen.groups[k].sizes.size())),
                         launch.streams ? ", streaming" : "");
         });
}

}  // namespace symfuse::schedule
