#include "runtime/cpu/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/memory.h"

namespace symfuse::runtime::cpu {
namespace {

/// Chunks hold enough work to be tasks, and stay short enough for accurate sums.
int64_t chunk_size(int64_t extent, int64_t step_elements, int64_t step_terms, int tile_shift) {
  constexpr int64_t kMostTerms = 1 << 16;
  const auto elements = static_cast<int64_t>(std::ldexp(8192, tile_shift));
  const int64_t steps = std::clamp<int64_t>(elements / std::max<int64_t>(step_elements, 1), 128, elements);
  const int64_t accurate = kMostTerms / std::max<int64_t>(step_terms, 1);
  return std::max<int64_t>(std::min({extent, round_up(steps, 64), accurate}), 1);
}

/// Each share leaves a partial result to be combined, so there are no more than it takes to keep all threads busy.
int64_t share_size(int64_t extent, int64_t other_tasks, int64_t longest, int threads) {
  constexpr int64_t kShortestShare = 64;
  const int64_t even = other_tasks >= 4LL * threads ? 1 : threads / std::gcd<int64_t>(other_tasks, threads);
  const int64_t shares =
      round_up(std::max<int64_t>(ceil_div(extent, longest), 1), std::clamp<int64_t>(extent / kShortestShare, 1, even));
  return std::max<int64_t>(ceil_div(extent, shares), 1);
}

void lay_out_workspaces(const CaseModel& model, std::span<const int64_t> case_sizes, Plan& plan) {
  const auto workspaces = model.workspaces.evaluate(case_sizes);
  for (const int bytes : model.workspace_bytes) {
    plan.workspace_offsets.push_back(plan.workspace_bytes);
    if (workspaces[bytes] < 0 || workspaces[bytes] > kMostSize - plan.workspace_bytes) {
      fail(ErrorCode::OutOfMemory, "a workspace would need {} bytes", workspaces[bytes]);
    }
    plan.workspace_bytes += round_up(workspaces[bytes], kBufferAlignment);
  }
}

int64_t packed_bytes_read(const LaunchModel& kernel, const CaseModel& model) {
  int64_t bytes = 0;
  for (const GroupModel& group : model.groups) {
    for (const ArrayRef array : group.inputs)
      bytes += array.kind == ArrayRef::Kind::Constant ? kernel.constant_bytes[array.index] : 0;
  }
  return bytes;
}

/// Each thread takes whole bands. Where those are too few, the threads share the groups of a single one.
Plan plan_bands(const LaunchModel& kernel, int index, const BandModel& division, std::span<const int64_t> sizes,
                int threads, int tile_shift) {
  const CaseModel& model = kernel.cases[index];
  const auto sizes_of = [&](const Bands::Place& place) {
    std::vector<int64_t> case_sizes(sizes.begin(), sizes.end());
    append(case_sizes, place);
    return case_sizes;
  };
  const auto with_workspaces = [&](const Bands& bands) {
    Plan plan{.case_index = index, .bands = bands};
    lay_out_workspaces(model, sizes_of(bands.place_of(0)), plan);
    return plan;
  };
  const auto add_launches = [&](Plan& plan, const Bands::Place& place, int sharing) {
    const auto case_sizes = sizes_of(place);
    double cycles = 0;
    for (const GroupModel& group : model.groups)
      cycles += plan.launches.emplace_back(plan_launch(group, kernel.target, case_sizes, sharing, tile_shift)).cycles;
    return cycles;
  };
  const auto as_one = [&] {
    Plan plan = with_workspaces(one_band(division, sizes));
    plan.cycles = add_launches(plan, plan.bands.place_of(0), threads);
    return plan;
  };

  if (division.only_spares_memory &&
      with_workspaces(one_band(division, sizes)).workspace_bytes <= threads * kernel.target.l2_bytes)
    return as_one();

  Plan apart = with_workspaces(
      choose_bands(division, sizes, kernel.target, threads, packed_bytes_read(kernel, model),
                   [&](const Bands& bands) { return static_cast<double>(with_workspaces(bands).workspace_bytes); }));
  const int64_t count = apart.bands.count();
  if (count == 1) return as_one();
  double serial = 0;
  for (const Bands::Shape& shape : apart.bands.shapes())
    serial += add_launches(apart, shape.place, 1) * static_cast<double>(shape.count);
  const Cycles& costs = kernel.target.cycles;
  apart.band_threads = static_cast<int>(
      std::clamp(serial / costs.worth_a_thread, 1.0, static_cast<double>(std::min<int64_t>(threads, count))));
  apart.cycles = serial * static_cast<double>(ceil_div(count, apart.band_threads)) / static_cast<double>(count) +
                 (apart.band_threads > 1 ? costs.dispatch : 0);
  if (threads == 1 || count >= 6LL * threads) return apart;
  // There the workspaces pass from core to core, which the estimates of the groups leave out.
  constexpr double kCostOfSharing = 1.15;
  Plan together = as_one();
  return kCostOfSharing * together.cycles < apart.cycles ? together : apart;
}

Plan plan_case(const LaunchModel& kernel, int index, std::span<const int64_t> sizes, int threads, int tile_shift) {
  const CaseModel& model = kernel.cases[index];
  if (model.bands) return plan_bands(kernel, index, *model.bands, sizes, threads, tile_shift);
  std::vector<int64_t> case_sizes(sizes.begin(), sizes.end());
  const auto chunked = model.chunks.evaluate(sizes);
  for (const auto& [extent, elements, terms, other_tasks, longest_share] : model.chunkings) {
    case_sizes.push_back(longest_share > 0
                             ? share_size(chunked[extent], chunked[other_tasks], longest_share, threads)
                             : chunk_size(chunked[extent], chunked[elements], chunked[terms], tile_shift));
  }

  const auto chunks = model.chunk_loop ? divide_into_chunks(*model.chunk_loop, sizes) : std::vector<Chunk>();
  if (!chunks.empty()) append(case_sizes, std::array{chunks[0].start, chunks[0].length});

  Plan plan{.case_index = index};
  lay_out_workspaces(model, case_sizes, plan);
  for (size_t k = 0; k == 0 || k < chunks.size(); ++k) {
    if (k > 0) std::ranges::copy(std::array{chunks[k].start, chunks[k].length}, case_sizes.end() - 2);
    for (const GroupModel& group : model.groups)
      plan.launches.push_back(plan_launch(group, kernel.target, case_sizes, threads, tile_shift));
  }
  for (const Launch& launch : plan.launches) plan.cycles += launch.cycles;
  return plan;
}

}  // namespace

Plan make_plan(const LaunchModel& model, std::span<const int64_t> sizes, int threads, Candidate candidate) {
  Plan best = plan_case(model, std::max(candidate.case_index, 0), sizes, threads, candidate.tile_shift);
  for (int index = 1; candidate.case_index < 0 && index < count_of(model.cases); ++index) {
    Plan other = plan_case(model, index, sizes, threads, candidate.tile_shift);
    // The first case is the simplest, so another has to promise a clear gain.
    if (other.cycles * (best.case_index == 0 ? 1.03 : 1) < best.cycles) best = std::move(other);
  }
  if (model.cases[best.case_index].may_decline)
    best.fallback = std::make_shared<Plan>(plan_case(model, 0, sizes, threads, 0));
  return best;
}

std::string describe(const LaunchModel& model, const Plan& plan) {
  const CaseModel& chosen = model.cases[plan.case_index];
  const size_t chunks = plan.launches.size() / std::max<size_t>(chosen.groups.size(), 1);
  const std::string pieces = plan.bands.count() > 1
                                 ? format(" in {} bands on {} threads", plan.bands.count(), plan.band_threads)
                             : chunks > 1 ? format(" in {} chunks", chunks)
                                          : "";
  return chosen.name + pieces + ": " + join(iota_range(0, count_of(chosen.groups)), "; ", [&](int k) {
           const Launch& launch = plan.launches[k];
           return format("{} tasks on {} threads, tiles {}{}", launch.tasks, launch.threads,
                         shape_text(std::span(launch.sizes).subspan(chosen.groups[k].sizes.size())),
                         launch.streams ? ", streaming" : "");
         });
}

}  // namespace symfuse::runtime::cpu
