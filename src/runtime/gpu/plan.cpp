#include "runtime/gpu/plan.h"

#include <array>
#include <bit>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::runtime::gpu {
namespace {

/// A large device runs about this many blocks at once. With under a quarter of them it starves.
constexpr int64_t kFullDevice = 1024;
constexpr int64_t kStarved = kFullDevice / 4;
/// A longer sum in one thread would lose accuracy.
constexpr int64_t kMostSerialSteps = 1024;

class LaunchPlanner {
 public:
  LaunchPlanner(const GroupModel& group, std::span<const int64_t> sizes)
      : group_(group), registers_(group.extents.evaluate(sizes)), positions_(count(group.outer)) {
    const auto fits = [&](int size) { return registers_[size] % kVector == 0; };
    if (group.has_vectors && all_of(group.multiples, fits)) width_ = kVector;
    for (const auto& axes : group.inner) longest_ = std::max(longest_, count(axes));
  }

  int64_t longest_loop() const { return longest_; }
  std::optional<Convolution> convolution() const {
    return group_.gemm ? plan_convolution(*group_.gemm, registers_) : std::nullopt;
  }

  Launch choose() const {
    if (positions_ == 0) return {group_.variants.front()};
    if (group_.column_tile > 0) return by_queries();
    if (group_.variants.front().form == Form::Scan) return by_stretches();
    if (group_.kept_ranks >= 0) return by_ranks();
    if (auto launch = by_tiles()) return *launch;
    if (auto launch = by_strips()) return *launch;
    if (auto launch = by_rows()) return *launch;
    const int across = group_.inner_is_dense ? 1 : width_;  // positions in a thread
    const int lanes = group_.is_ordered ? 1 : group_.inner_is_dense ? lanes_along() : lanes_across();
    if (lanes > 1) return {variant(Form::Team, width_), ceil_div(positions_ / across, kBlock / lanes), lanes};
    const Variant& lane = variant(Form::Lane, across);
    return {lane, ceil_div(positions_, int64_t{kBlock} * across * lane.steps)};
  }

 private:
  int64_t count(const std::vector<int>& loops) const {
    int64_t total = 1;
    for (const int length : loops) {
      const int64_t extent = std::max<int64_t>(registers_[length], 0);
      if (__builtin_mul_overflow(total, extent, &total) || total > kMostSize) total = kMostSize;
    }
    return total;
  }

  const Variant& variant(Form form, int width) const {
    const auto found = std::ranges::find_if(
        group_.variants, [&](const Variant& each) { return each.form == form && each.width == width; });
    ensure(found != group_.variants.end(), "a group has a variant for every size");
    return *found;
  }

  /// Tall tiles load less for each sum, but waste their work on few rows, and may be too few to fill the device.
  Launch by_queries() const {
    const int64_t rows = count(group_.rows);
    const auto with = [&](const Variant& tile) {
      const int64_t across = std::max<int64_t>(ceil_div(count(group_.columns), group_.column_tile), 1);
      const int64_t down = count(group_.batch) * ceil_div(rows, int64_t{kTileThreads} * tile.steps);
      return Launch{tile, std::min<int64_t>(down, INT32_MAX + int64_t{1}) * std::min<int64_t>(across, INT32_MAX)};
    };
    const Launch tall = with(group_.variants.back());
    return rows > int64_t{2} * kTileThreads && tall.blocks >= kStarved / 2 ? tall : with(group_.variants.front());
  }

  /// Where rows are neighbours in memory, a team only makes up for too few of them.
  Launch by_stretches() const {
    constexpr int64_t kShortestStretch = 8;
    const int64_t rows = count(group_.batch);
    int lanes = 1;
    while (lanes < kBlock && longest_ / lanes > kShortestStretch &&
           (group_.inner_is_dense || rows < kStarved * kBlock / lanes)) {
      lanes *= 2;
    }
    return {group_.variants.front(), ceil_div(rows, kBlock / lanes), lanes};
  }

  Launch by_ranks() const {
    if (longest_ <= kShortRanking) return {variant(Form::Lane, 1), ceil_div(positions_, kBlock)};
    if (longest_ > INT32_MAX) fail(ErrorCode::OutOfMemory, "a row has too many elements to be ranked on the device");
    const int64_t kept = std::clamp<int64_t>(registers_[group_.kept_ranks], 0, longest_);
    return {variant(Form::Select, 1), count(group_.batch) * ceil_div(kept, kBlock)};
  }

  std::optional<Launch> by_tiles() const {
    constexpr int64_t kFewestInTile = 8;
    if (!group_.has_tiles) return std::nullopt;
    if (auto gemm = group_.gemm ? plan_gemm(*group_.gemm, registers_) : std::nullopt) {
      return Launch{.variant = {Form::Library}, .blocks = 1, .gemm = gemm};
    }
    const int64_t rows = count(group_.rows);
    const int64_t columns = count(group_.columns);
    if (std::min(rows, columns) < kFewestInTile || positions_ == kMostSize) return std::nullopt;
    const bool multiplies = !group_.inner.empty();
    const int64_t tile = multiplies ? kProductTile : kTransposeTile;
    return Launch{{multiplies ? Form::Product : Form::Transpose},
                  count(group_.batch) * ceil_div(rows, tile) * ceil_div(columns, tile)};
  }

  std::optional<Launch> by_strips() const {
    for (const Variant& strip : group_.variants) {
      if (strip.form != Form::Strip || strip.width != width_ || count(group_.rows) < strip.steps) continue;
      const int64_t threads = positions_ / count(group_.rows) / width_ * ceil_div(count(group_.rows), strip.steps);
      if (threads >= kStarved * kBlock) return Launch{strip, ceil_div(threads, kBlock)};
    }
    return std::nullopt;
  }

  std::optional<Launch> by_rows() const {
    for (const Variant& row : group_.variants) {
      if (row.form != Form::Row || row.width != width_ || longest_ <= kShortLoop) continue;
      const int64_t lanes = row.lanes > 0 ? row.lanes : row_lanes(longest_, row.width * row.steps);
      if (lanes > (row.spans_blocks ? group_.most_lanes : kBlock)) continue;
      const int64_t blocks = lanes > kBlock ? positions_ * (lanes / kBlock) : ceil_div(positions_, kBlock / lanes);
      return Launch{row, blocks, static_cast<int>(lanes)};
    }
    return std::nullopt;
  }

  int lanes_along() const {
    if (longest_ <= kShortLoop) return 1;
    return static_cast<int>(std::min<int64_t>(row_lanes(longest_, width_ == 1 ? 8 : 16), kBlock));
  }

  /// Where positions are neighbours in memory, a team only makes up for too few of them, and leaves fewer neighbours in
  /// a block.
  int lanes_across() const {
    constexpr int64_t kLineElements = 32;
    constexpr int64_t kSectorElements = 8;
    const int64_t neighbours = group_.outer.empty() ? 1 : count({group_.outer.back()});
    int lanes = 1;
    for (; lanes < kBlock && longest_ > kShortLoop && longest_ / lanes >= kShortLoop; lanes *= 2) {
      const int64_t blocks = positions_ / width_ / (kBlock / lanes);
      const int64_t wanted = std::min(neighbours, blocks < kStarved ? kSectorElements : kLineElements);
      const bool helps = blocks < kFullDevice && int64_t{kBlock} / (int64_t{2} * lanes) * width_ >= wanted;
      if (!helps && longest_ / lanes <= kMostSerialSteps) break;
    }
    return lanes;
  }

  const GroupModel& group_;
  std::vector<int64_t> registers_;
  int64_t positions_;
  int64_t longest_ = 0;
  int width_ = 1;
};

Plan plan_case(const LaunchModel& model, int index, const std::vector<int64_t>& sizes) {
  const CaseModel& chosen = model.cases[index];
  const auto registers = chosen.workspaces.evaluate(sizes);
  return {index, mapped(chosen.workspace_bytes, [&](int at) { return registers[at]; }),
          mapped(chosen.groups,
                 [&](const GroupModel& group) {
                   return plan_launch(group, mapped(group.sizes, [&](int size) { return sizes[size]; }));
                 }),
          !chosen.chunkings.empty()};
}

Plan plan_two_phases(const LaunchModel& model, std::vector<int64_t> sizes) {
  constexpr int64_t kChunkElements = 8192;
  constexpr int64_t kMostChunks = 4096;
  // Down columns, each chunk leaves a whole row of partial results.
  const bool has_columns = any_of(
      model.cases[0].groups, [](const GroupModel& group) { return !group.inner.empty() && !group.inner_is_dense; });
  const CaseModel& chosen = model.cases[1];
  const auto chunked = chosen.chunks.evaluate(sizes);
  for (const CaseModel::Chunking& chunking : chosen.chunkings) {
    const int64_t extent = std::max<int64_t>(chunked[chunking.extent], 1);
    const int64_t steps = std::max({kChunkElements / std::max<int64_t>(chunked[chunking.step_elements], 1),
                                    ceil_div(extent, kMostChunks), int64_t{has_columns ? kBlock : 1}});
    sizes.push_back(std::min(extent, round_up(steps, kVector)));
  }
  return plan_case(model, 1, sizes);
}

/// The position of the group, or -1.
int find_attention(const CaseModel& model) {
  return index_of(mapped(model.groups, [](const GroupModel& group) { return group.column_tile > 0; }), true);
}

/// Few queries leave most of the device idle, unless blocks share their keys. The length of a share is one more size.
Plan plan_shared_keys(const LaunchModel& model, std::vector<int64_t> sizes) {
  constexpr int64_t kMostShares = 64;
  Plan whole = plan_case(model, 0, sizes);
  const Launch& launch = whole.launches.at(find_attention(model.cases[0]));
  if (launch.blocks == 0 || launch.blocks >= kStarved || launch.variant.steps > 1 || launch.longest_loop <= kFewKeys)
    return whole;
  const int64_t shares = std::min(ceil_div(2 * kStarved, launch.blocks), kMostShares);
  sizes.push_back(round_up(std::max(ceil_div(launch.longest_loop, shares), kFewKeys / 2), kKeyTile));
  return plan_case(model, 1, sizes);
}

Plan plan_stored_scores(const LaunchModel& model, const std::vector<int64_t>& sizes) {
  constexpr int64_t kManyScores = 1 << 24;
  Plan unstored = plan_case(model, 1, sizes);
  const Launch& launch = unstored.launches.at(find_attention(model.cases[1]));
  const int64_t queries = launch.blocks * launch.variant.steps * kTileThreads;
  const bool are_many = launch.longest_loop > kManyKeys && queries >= kManyScores / launch.longest_loop;
  return are_many ? unstored : plan_case(model, 0, sizes);
}

bool wants_two_phases(const GroupModel& group, const Launch& launch) {
  constexpr int64_t kMostStarvedSteps = 32;
  if (launch.blocks == 0 || launch.variant.form == Form::Row || group.is_ordered) return false;
  const int64_t elements = launch.longest_loop / launch.lanes;
  const int64_t steps = elements / (group.inner_is_dense ? launch.variant.width : 1);
  return elements > kMostSerialSteps || (launch.blocks < kStarved && steps > kMostStarvedSteps);
}

}  // namespace

std::string_view name_of(const Variant& variant) {
  constexpr std::array kScalar = {"lane",    "strip",     "team", "row",    "transpose",
                                  "product", "attention", "scan", "select", "library"};
  constexpr std::array kVectors = {"vector", "vector_strip", "vector_team", "vector_row"};
  const auto form = static_cast<size_t>(variant.form);
  return variant.width == 1 ? kScalar.at(form) : kVectors.at(form);
}

int64_t row_lanes(int64_t length, int elements_in_lane) {
  const int64_t lanes = std::max<int64_t>(ceil_div(length, elements_in_lane), 2);
  return lanes > kBlock ? round_up(lanes, kBlock) : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(lanes)));
}

Launch plan_launch(const GroupModel& group, std::vector<int64_t> sizes) {
  const LaunchPlanner planner(group, sizes);
  Launch launch = planner.choose();
  launch.longest_loop = planner.longest_loop();
  launch.convolution = planner.convolution();
  if (launch.blocks > INT32_MAX) fail(ErrorCode::OutOfMemory, "a kernel has too many elements for the device");
  launch.sizes = std::move(sizes);
  return launch;
}

Plan make_plan(const LaunchModel& model, std::span<const int64_t> given_sizes) {
  const std::vector<int64_t> sizes(given_sizes.begin(), given_sizes.end());
  if (model.cases.size() > 1 && find_attention(model.cases[1]) >= 0)
    return model.cases[1].chunkings.empty() ? plan_stored_scores(model, sizes) : plan_shared_keys(model, sizes);
  Plan plan = plan_case(model, 0, sizes);
  for (size_t k = 0; k < plan.launches.size() && model.cases.size() > 1; ++k) {
    if (wants_two_phases(model.cases[0].groups[k], plan.launches[k])) return plan_two_phases(model, sizes);
  }
  return plan;
}

std::string describe(const Plan& plan) {
  return (plan.is_split ? "split: " : "") + join(plan.launches, ", ", [](const Launch& launch) {
           if (launch.variant.form == Form::Attention)
             return format("attention of {} rows in {} blocks", kTileThreads * launch.variant.steps, launch.blocks);
           if (launch.convolution) return std::string("library convolution");
           if (const auto& gemm = launch.gemm)
             return format("library of {}x{}x{}x{}", gemm->batch, gemm->m, gemm->n, gemm->k);
           return format("{}{} in {} blocks", name_of(launch.variant),
                         launch.lanes > 1 ? format(" of {}", launch.lanes) : "", launch.blocks);
         });
}

}  // namespace symfuse::runtime::gpu
