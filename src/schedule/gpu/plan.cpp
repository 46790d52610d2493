// What a run chooses from its sizes: the case, and each group's form and grid.
#include <array>
#include <bit>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "loop/rewrite.h"
#include "schedule/gpu/schedule.h"

namespace symfuse::schedule::gpu {
namespace {

/// About as many threads as keep a large device busy.
constexpr int64_t kFullDevice = 1 << 16;
/// A longer sum in one thread would lose accuracy.
constexpr int64_t kMostSerialSteps = 1024;

int64_t value_of(const Expr& expr, std::span<const int64_t> sizes) {
  return sym::evaluate(expr, [&](sym::Symbol size) { return sizes[size.id]; });
}

int64_t volume(const Group& group, const std::vector<AxisId>& axes, std::span<const int64_t> sizes) {
  int64_t count = 1;
  for (const AxisId axis : axes) {
    const int64_t extent = std::max<int64_t>(value_of(loop::capacity_of(group.graph.axis(axis)), sizes), 0);
    if (__builtin_mul_overflow(count, extent, &count) || count > sym::kSizeRange.high) count = sym::kSizeRange.high;
  }
  return count;
}

int64_t longest_loop(const Group& group, std::span<const int64_t> sizes) {
  int64_t longest = 0;
  for (const auto& axes : group.inner) longest = std::max(longest, volume(group, axes, sizes));
  return longest;
}

int team_size(const Group& group, int64_t positions, int64_t steps) {
  constexpr int64_t kFewestSteps = 4;
  int lanes = 1;
  // Where positions are neighbours in memory, a team only makes up for too few of them.
  const auto wants_more = [&] {
    return group.inner_is_dense || positions < kFullDevice / lanes || steps / lanes > kMostSerialSteps;
  };
  while (lanes < kBlock && steps > 2 * kFewestSteps && steps / lanes >= 2 * kFewestSteps && wants_more()) lanes *= 2;
  return lanes;
}

Plan plan_case(const Schedule& schedule, int index, std::vector<int64_t> sizes) {
  constexpr int64_t kChunkElements = 8192;
  constexpr int64_t kMostChunks = 4096;
  const Case& chosen = schedule.cases[index];
  for (const Chunking& chunking : chosen.chunkings) {
    const int64_t extent = std::max<int64_t>(value_of(chunking.extent, sizes), 1);
    const int64_t steps = kChunkElements / std::max<int64_t>(value_of(chunking.step_elements, sizes), 1);
    sizes.push_back(std::min(extent, std::max({steps, ceil_div(extent, kMostChunks), int64_t{kWarp}})));
  }
  std::vector<int64_t> registers(chosen.workspace_sizes.register_count());
  chosen.workspace_sizes.run_checked(sizes, registers.data());
  const auto launch = [&](const Group& group) {
    return plan_launch(group, mapped(group.sizes, [&](int size) { return sizes[size]; }));
  };
  return {index, mapped(chosen.workspace_registers, [&](int at) { return registers[at]; }),
          mapped(chosen.groups, launch)};
}

}  // namespace

std::string_view to_string(Form form) {
  constexpr std::array kNames = {"lane", "vector", "team", "transpose", "product"};
  return kNames.at(static_cast<size_t>(form));
}

Launch plan_launch(const Group& group, std::vector<int64_t> sizes) {
  constexpr int64_t kFewestInTile = 8;
  const auto count = [&](const std::vector<AxisId>& axes) { return volume(group, axes, sizes); };
  const auto has = [&](Form form) { return contains(group.forms, form); };
  const int64_t positions = count(group.outer);
  Launch launch{group.forms.front(), ceil_div(positions, kBlock)};
  if (positions == 0) {
    // Nothing runs, so any form will do.
  } else if (!group.staged.empty() && std::min(count(group.rows), count(group.columns)) >= kFewestInTile) {
    launch.form = has(Form::Product) ? Form::Product : Form::Transpose;
    const int64_t tile = has(Form::Product) ? kProductTile : kTransposeTile;
    if (positions < sym::kSizeRange.high) {
      launch.blocks = count(group.batch) * ceil_div(count(group.rows), tile) * ceil_div(count(group.columns), tile);
    }
  } else if (has(Form::Vector) && count({group.outer.back()}) % kVector == 0) {
    launch = {Form::Vector, ceil_div(positions / kVector, kBlock)};
  } else if (const int lanes = team_size(group, positions, longest_loop(group, sizes)); lanes > 1) {
    launch = {Form::Team, ceil_div(positions, kBlock / lanes), lanes};
  }
  if (launch.blocks > INT32_MAX) fail(ErrorCode::OutOfMemory, "a kernel has too many elements for the device");
  launch.sizes = std::move(sizes);
  return launch;
}

Plan make_plan(const Schedule& schedule, std::span<const int64_t> sizes) {
  constexpr int64_t kLongLoop = 16384;
  Plan plan = plan_case(schedule, 0, {sizes.begin(), sizes.end()});
  for (size_t k = 0; k < plan.launches.size() && schedule.cases.size() > 1; ++k) {
    const Launch& launch = plan.launches[k];
    const int64_t steps = longest_loop(schedule.cases[0].groups[k], launch.sizes);
    const bool starves = launch.blocks < kFullDevice / kBlock && steps >= kLongLoop;
    if (launch.blocks > 0 && (starves || steps > kBlock * kMostSerialSteps)) {
      return plan_case(schedule, 1, {sizes.begin(), sizes.end()});
    }
  }
  return plan;
}

std::string describe(const Plan& plan) {
  return (plan.case_index == 0 ? "" : "split: ") + join(plan.launches, ", ", [](const Launch& launch) {
           return format("{}{} in {} blocks", to_string(launch.form),
                         launch.form == Form::Team ? format(" of {}", launch.lanes) : "", launch.blocks);
         });
}

}  // namespace symfuse::schedule::gpu
