#include <algorithm>
#include <cmath>

#include "base/algorithm.h"
#include "runtime/cpu/cost_model.h"
#include "runtime/kernel_abi.h"

namespace symfuse::runtime::cpu {
namespace {

/// Past this many additions into one lane a float32 sum starts to lose accuracy, so other cases are preferred.
constexpr double kLongestAccurateSum = 16384;

constexpr double kStreamedTileScale = 8;

using Stage = StageModel;
using GridKind = GridAxisModel::Kind;

/// The state of one call of `plan_launch`.
class TileSearch {
 public:
  TileSearch(const GroupModel& group, const Target& target, std::span<const int64_t> registers)
      : group_(group),
        grid_(group.grid),
        stages_(group.stages),
        target_(target),
        registers_(registers),
        extents_(mapped(grid_, [&](const GridAxisModel& axis) { return registers[axis.extent]; })),
        tiles_(grid_.size(), 1) {}

  void run(int most_threads, int tile_shift, Launch& launch) {
    const bool empty =
        registers_[group_.live_stores] == 0 || any_of(extents_, [](int64_t extent) { return extent <= 0; });
    if (!empty) {
      const bool multiplies = any_of(stages_, [](const Stage& stage) { return stage.kind == Stage::Kind::Gemm; });
      const double scale = std::ldexp(1, tile_shift);
      multiplies ? size_product_tiles(scale) : size_loop_tiles(scale);
      launch.threads = static_cast<int>(
          std::clamp(serial_cycles() / target_.cycles.worth_a_thread, 1.0, static_cast<double>(most_threads)));
      if (launch.threads > 1) multiplies ? spread_products(launch.threads) : spread_loops(launch.threads);
      launch.tasks = task_count();
      launch.threads = static_cast<int>(std::min<int64_t>(launch.threads, launch.tasks));
      launch.cycles = parallel_cycles(launch.threads) * accuracy_penalty();
      launch.streams = group_.may_stream && 8 * total_bytes(&Stage::bytes_written) > footprint() &&
                       footprint() > 0.5 * static_cast<double>(target_.l3_bytes);
    }
    for (size_t k = 0; k < grid_.size(); ++k) {
      if (grid_[k].tile_variable >= 0) launch.sizes[grid_[k].tile_variable] = tiles_[k];
    }
  }

 private:
  bool is_tiled(size_t k) const { return grid_[k].tile_variable >= 0; }
  int64_t tile_count(size_t k) const { return ceil_div(extents_[k], tiles_[k]); }

  int64_t task_count() const {
    int64_t count = 1;
    for (size_t k = 0; k < grid_.size(); ++k) count *= tile_count(k);
    return count;
  }

  /// Sets the tile to about `size`, so that all tiles are nearly equal.
  void set_tile(size_t k, double size, int64_t granule = 0) {
    granule = std::max(granule, grid_[k].granule);
    const auto wanted = static_cast<int64_t>(std::clamp(size, 1.0, static_cast<double>(extents_[k])));
    const int64_t even = ceil_div(extents_[k], ceil_div(extents_[k], round_up(wanted, granule)));
    tiles_[k] = std::min(round_up(even, granule), extents_[k]);
  }

  /// The average length of a loop inside a tile.
  double length(int axis) const {
    const int k = group_.axes[axis].grid_position;
    if (k < 0) return static_cast<double>(registers_[group_.axes[axis].extent]);
    return static_cast<double>(extents_[k]) / static_cast<double>(tile_count(k));
  }

  double volume(const Stage& stage) const {
    double elements = 1;
    for (const int axis : stage.loops) elements *= length(axis);
    for (const int axis : stage.inner_axes) elements *= length(axis);
    return elements;
  }

  double largest_volume() const {
    double largest = 1;
    for (const Stage& stage : stages_) largest = std::max(largest, volume(stage));
    return largest;
  }

  /// How often the stage runs.
  double runs(const Stage& stage) const {
    double count = 1;
    double repeats = 1;
    for (size_t k = 0; k < grid_.size(); ++k) {
      repeats *= static_cast<double>(tile_count(k));
      if (tile_count(k) > 1 && !contains(stage.kept_along, static_cast<int>(k))) count = repeats;
    }
    return count;
  }

  double total_bytes(double Stage::* per_element) const {
    double bytes = 0;
    for (const Stage& stage : stages_) bytes = std::max(bytes, stage.*per_element * volume(stage) * runs(stage));
    return bytes;
  }

  double footprint() const { return total_bytes(&Stage::bytes_read) + total_bytes(&Stage::bytes_written); }

  /// For one core, from the level that holds this many bytes.
  double bytes_per_cycle(double bytes) const {
    const BytesPerCycle& rate = target_.bytes_per_cycle;
    if (bytes <= static_cast<double>(target_.l1_bytes)) return rate.l1;
    if (bytes <= static_cast<double>(target_.l2_bytes)) return rate.l2;
    // The last cache is shared, so it holds less the fuller it gets.
    const double missed = std::clamp(bytes / static_cast<double>(target_.l3_bytes) - 0.25, 0.0, 1.0);
    return 1 / ((1 - missed) / rate.l3 + missed / rate.memory);
  }

  double compute_cycles(const Stage& stage) const {
    if (stage.vector_axis < 0) return volume(stage) * stage.cycles_per_row;
    const double lanes = target_.float_lanes();
    const double row = length(stage.vector_axis);
    constexpr double kSmallestSquare = 4;  // a narrower transpose moves an element a cycle
    if (stage.kind == Stage::Kind::Transpose && std::min(row, length(stage.inner_axes[0])) < kSmallestSquare)
      return volume(stage);
    double rows = 1;
    for (const int axis : stage.loops) rows *= axis == stage.vector_axis ? 1 : length(axis);
    for (const int axis : stage.inner_axes) {
      // A transpose works in square blocks.
      const double steps = stage.kind == Stage::Kind::Transpose
                               ? std::ceil(length(axis) / lanes) * lanes * 0.6 + length(axis) * 0.4
                               : length(axis);
      rows *= axis == stage.vector_axis ? 1 : steps;
    }
    const bool innermost = stage.kind != Stage::Kind::Loops || stage.loops.back() == stage.vector_axis;
    const double partial_vector =
        std::fmod(row, lanes) > 0 && !target_.has_cheap_masks ? target_.cycles.partial_vector : 0;
    return rows *
           (std::ceil(row / lanes) * stage.cycles_per_vector + (innermost ? stage.cycles_per_row + partial_vector : 1));
  }

  /// How much slower memory is when a tile takes only a piece of each row.
  double scatter_factor(const Stage& stage) const {
    const int k = stage.vector_axis < 0 ? -1 : group_.axes[stage.vector_axis].grid_position;
    if (k < 0 || tile_count(k) == 1 || group_.vector_across_rows) return 1;
    const double run = length(stage.vector_axis);
    return volume(stage) > 16 * run ? 1.1 + target_.tiles.scattered_run / run : 1;
  }

  /// For each element. Its rows are far apart, which the hardware's prefetcher likes less than one stream.
  double rereading_cycles(const Stage& stage) const {
    if (stage.reread_bytes == 0 || stage.loops.size() < 2) return 0;
    const auto extent = [&](int axis) { return static_cast<double>(registers_[group_.axes[axis].extent]); };
    const double bytes = stage.reread_bytes * extent(stage.loops.end()[-2]) * extent(stage.loops.back());
    return 1.4 * stage.reread_bytes / bytes_per_cycle(bytes);
  }

  double serial_cycles() const {
    const double first_touch = bytes_per_cycle(footprint());
    double tile_bytes = 0;
    for (const Stage& stage : stages_) {
      tile_bytes = std::max(tile_bytes, volume(stage) * (stage.bytes_read + stage.bytes_written + stage.scratch_bytes));
    }
    // A later stage finds what an earlier one read, and the scratch in between, wherever a tile fits.
    const double again = bytes_per_cycle(tile_bytes);
    // Scratch beyond the second cache is fetched even to be written, and written back, and no stage prefetches it.
    const bool spills = tile_bytes > static_cast<double>(target_.l2_bytes) &&
                        all_of(stages_, [](const Stage& stage) { return stage.kind != Stage::Kind::Gemm; });
    double cycles = target_.cycles.task * static_cast<double>(task_count());
    bool has_read = false;
    for (const Stage& stage : stages_) {
      const double arrays = stage.bytes_read / (has_read ? again : first_touch) + stage.bytes_written / first_touch +
                            rereading_cycles(stage);
      const double memory = stage.kind == Stage::Kind::Gemm
                                ? weight_cycles(stage)
                                : volume(stage) * (arrays * scatter_factor(stage) + stage.scratch_bytes / again);
      has_read = has_read || stage.bytes_read > 0;
      const double compute = compute_cycles(stage);
      cycles += runs(stage) * (std::max(compute, memory) + 0.3 * std::min(compute, memory));
      if (spills) cycles += runs(stage) * volume(stage) * 2 * stage.scratch_bytes / again;
    }
    return cycles;
  }

  double depth_of(const Stage& product) const {
    double depth = 1;
    for (const int axis : product.depth_axes) depth *= length(axis);
    return depth;
  }

  double weight_cycles(const Stage& product) const {
    return depth_of(product) * product.column_words * length(product.vector_axis) * sizeof(Word) /
           target_.bytes_per_cycle.packed_weights;
  }

  double parallel_cycles(int threads) const {
    const auto tasks = static_cast<double>(task_count());
    return target_.cycles.launch + (threads > 1 ? target_.cycles.dispatch : 0) +
           serial_cycles() * std::ceil(tasks / threads) / tasks;
  }

  double accuracy_penalty() const {
    for (const Stage& stage : stages_) {
      for (const std::vector<int>& summed : stage.float_sums) {
        double additions = 1.0 / std::max(stage.reduction_block, 1);
        for (const int axis : summed) {
          additions *= length(axis) / (axis == stage.vector_axis ? stage.unroll * target_.float_lanes() : 1);
        }
        if (additions > kLongestAccurateSum) return 8;
      }
    }
    return 1;
  }

  /// Grows tiles from the innermost axis outward, until what the stages pass on fills a part of the first cache.
  void size_loop_tiles(double scale) {
    const double budget = scale * static_cast<double>(target_.l1_bytes) / (stages_.size() > 1 ? 16 : 4);
    for (size_t k = 0; k < grid_.size(); ++k) {
      if (is_tiled(k)) set_tile(k, static_cast<double>(grid_[k].preferred));
    }
    for (size_t k = grid_.size(); k-- > 0;) {
      const double room = std::floor(budget / largest_volume());
      if (is_tiled(k) && room >= 2) set_tile(k, static_cast<double>(tiles_[k]) * room);
    }
  }

  bool halve_tile(size_t k, int64_t floor) {
    const int64_t before = tiles_[k];
    if (is_tiled(k) && before > floor) set_tile(k, static_cast<double>(std::max(ceil_div(before, 2), floor)));
    return tiles_[k] < before;
  }

  void spread_loops(int threads) {
    for (size_t k = 0; k < grid_.size(); ++k) {
      while (task_count() < 8LL * threads && halve_tile(k, grid_[k].preferred)) {
      }
    }
    const auto is_even = [&] { return task_count() % threads == 0 || task_count() >= 4LL * threads; };
    for (size_t k = 0; k < grid_.size(); ++k) {
      while (!is_even() && halve_tile(k, 1)) {
      }
    }
  }

  /// Rows are whole from the last axis outward, up to one axis that is divided.
  void set_rows(double rows) {
    bool whole = true;
    for (size_t k = grid_.size(); k-- > 0;) {
      if (grid_[k].kind != GridKind::Row) continue;
      tiles_[k] = 1;
      if (whole) set_tile(k, rows, row_count() == 1 && rows >= 2 * group_.block_rows ? group_.block_rows : 1);
      whole = whole && tiles_[k] == extents_[k];
      rows = std::floor(rows / static_cast<double>(extents_[k]));
    }
  }

  double row_count() const {
    double rows = 1;
    for (size_t k = 0; k < grid_.size(); ++k)
      rows *= grid_[k].kind == GridKind::Row ? static_cast<double>(tiles_[k]) : 1;
    return rows;
  }

  /// Whether each tile first expands its columns' weights, which more rows make cheaper.
  bool decodes_weights() const {
    const auto is = [&](GridKind kind) { return [this, kind](int k) { return grid_[k].kind == kind; }; };
    return any_of(stages_, [&](const Stage& stage) {
      return stage.loops.size() > 1 && any_of(stage.kept_along, is(GridKind::Row)) &&
             !any_of(stage.kept_along, is(GridKind::Column)) &&
             any_of(iota_range(0, count_of(grid_)), is(GridKind::Column));
    });
  }

  void size_product_tiles(double scale) {
    double row_words = 1;
    double column_words = 1;
    for (const Stage& stage : stages_) {
      if (stage.kind != Stage::Kind::Gemm) continue;
      row_words = std::max(row_words, depth_of(stage) * stage.row_words);
      column_words = std::max(column_words, depth_of(stage) * stage.column_words);
    }
    const Tiles& tiles = target_.tiles;
    const auto clamped = [](double size, std::pair<double, double> bounds) {
      return std::clamp(size, bounds.first, bounds.second);
    };
    // One or two rows only stream their weights, which goes best in long tiles.
    int64_t all_rows = 1;
    for (size_t k = 0; k < grid_.size(); ++k) all_rows *= grid_[k].kind == GridKind::Row ? extents_[k] : 1;
    const double longest = all_rows <= 2 ? kStreamedTileScale : 1;
    double columns = 0;
    for (size_t k = 0; k < grid_.size(); ++k) {
      if (grid_[k].kind != GridKind::Column) continue;
      // Short products take more columns, so that a tile is worth its epilogue and writes long runs.
      set_tile(k, longest * clamped(tiles.gemm_weights / column_words, tiles.gemm_columns));
      columns = static_cast<double>(tiles_[k]);
    }
    // Rows of the first operand stay in the second cache while the columns pass by. Without column tiles the product
    // feeds further stages, whose scratch should stay closer.
    const double row_bytes = row_words * sizeof(Word);
    // More rows would share the copy of the keys, but a causal mask would hide less from all of them.
    if (group_.skips_keys) return set_rows(tiles.gemm_rows.second / 2 * scale);
    const double rows =
        columns > 0
            ? clamped(std::min(static_cast<double>(target_.l2_bytes) / 2 / row_bytes, tiles.gemm_sums / columns),
                      tiles.gemm_rows)
            : clamped(2 * static_cast<double>(target_.l1_bytes) / row_bytes, tiles.gemm_rows) / 2;
    set_rows(std::max((decodes_weights() ? tiles.gemm_rows.second : rows) * scale, 1.0));
  }

  void spread_products(int threads) {
    const auto is_even = [&] { return task_count() % threads == 0 || task_count() >= 6LL * threads; };
    for (size_t k = 0; k < grid_.size(); ++k) {
      const auto shorten = [&] {
        const int64_t before = tiles_[k];
        if (row_count() > group_.block_rows) return halve_tile(k, 1);
        set_tile(k, static_cast<double>(round_up(before, grid_[k].granule) - grid_[k].granule));
        return tiles_[k] < before;
      };
      while (grid_[k].kind == GridKind::Column && !is_even() && shorten()) {
      }
    }
    for (double rows = row_count(); !is_even() && rows >= 4 * group_.block_rows;) {
      rows = std::ceil(rows / 2);
      set_rows(rows);
    }
  }

  const GroupModel& group_;
  const std::vector<GridAxisModel>& grid_;
  const std::vector<Stage>& stages_;
  const Target& target_;
  std::span<const int64_t> registers_;
  std::vector<int64_t> extents_;
  std::vector<int64_t> tiles_;
};

}  // namespace

Launch plan_launch(const GroupModel& group, const Target& target, std::span<const int64_t> case_sizes, int threads,
                   int tile_shift) {
  Launch launch{.sizes = std::vector<int64_t>(group.size_count, 1)};
  for (size_t k = 0; k < group.sizes.size(); ++k) launch.sizes[k] = case_sizes[group.sizes[k]];
  std::vector<int64_t> registers(std::max(group.extents.register_count(), group.scratch.register_count()));
  group.extents.run_checked(launch.sizes, registers.data());
  TileSearch(group, target, registers).run(threads, tile_shift, launch);
  group.scratch.run_checked(launch.sizes, registers.data());
  launch.scratch_bytes = launch.tasks > 0 ? registers[group.scratch_bytes] : 0;
  return launch;
}

}  // namespace symfuse::runtime::cpu
