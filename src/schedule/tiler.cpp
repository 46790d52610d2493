#include <algorithm>
#include <cmath>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/cost_model.h"

namespace symfuse::schedule {
namespace {

constexpr double kCyclesWorthAThread = 5000;
constexpr double kDispatchCycles = 1500;
constexpr double kLaunchCycles = 60;
constexpr double kTaskCycles = 40;
/// Past this many additions into one lane a float32 sum starts to lose accuracy, so other cases are preferred.
constexpr double kLongestAccurateSum = 16384;

}  // namespace

/// The state of one call of `plan`.
class Tiler::Search {
 public:
  Search(const Tiler& tiler, std::span<const int64_t> registers)
      : tiler_(tiler),
        grid_(tiler.group_.grid),
        stages_(tiler.group_.stages),
        target_(tiler.target_),
        registers_(registers),
        extents_(mapped(tiler.grid_extent_registers_, [&](int at) { return registers[at]; })),
        tiles_(grid_.size(), 1) {}

  void run(int most_threads, int tile_shift, Launch& launch) {
    const bool empty =
        registers_[tiler_.stores_register_] == 0 || any_of(extents_, [](int64_t extent) { return extent <= 0; });
    if (!empty) {
      const bool multiplies = any_of(stages_, [](const Stage& stage) { return stage.kind == Stage::Kind::Matmul; });
      const double scale = std::ldexp(1, tile_shift);
      multiplies ? size_product_tiles(scale) : size_loop_tiles(scale);
      launch.threads =
          static_cast<int>(std::clamp(serial_cycles() / kCyclesWorthAThread, 1.0, static_cast<double>(most_threads)));
      if (launch.threads > 1) multiplies ? spread_products(launch.threads) : spread_loops(launch.threads);
      launch.tasks = task_count();
      launch.threads = static_cast<int>(std::min<int64_t>(launch.threads, launch.tasks));
      launch.cycles = parallel_cycles(launch.threads) * accuracy_penalty();
      launch.streams = tiler_.group_.may_stream && 8 * total_bytes(&Stage::bytes_written) > footprint() &&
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
  double length(AxisId axis) const {
    const int k = tiler_.grid_position_[axis];
    if (k < 0) return static_cast<double>(registers_[tiler_.extent_registers_[axis]]);
    return static_cast<double>(extents_[k]) / static_cast<double>(tile_count(k));
  }

  double volume(const Stage& stage) const {
    double elements = 1;
    for (const AxisId axis : stage.loops) elements *= length(axis);
    for (const AxisId axis : stage.inner_axes) elements *= length(axis);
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
      if (tile_count(k) > 1 && (!stage.refresh_axes || contains(*stage.refresh_axes, grid_[k].axis))) count = repeats;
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
    if (bytes <= static_cast<double>(target_.l1_bytes)) return 64;
    if (bytes <= static_cast<double>(target_.l2_bytes)) return 28;
    // The last cache is shared, so it holds less the fuller it gets.
    const double missed = std::clamp(bytes / static_cast<double>(target_.l3_bytes) - 0.25, 0.0, 1.0);
    return 1 / ((1 - missed) / 18 + missed / 7);
  }

  double compute_cycles(const Stage& stage) const {
    if (stage.vector_axis == loop::kNoAxis) return stage.cycles_per_row;
    const double lanes = target_.float_lanes();
    const double row = length(stage.vector_axis);
    double rows = 1;
    for (const AxisId axis : stage.loops) rows *= axis == stage.vector_axis ? 1 : length(axis);
    for (const AxisId axis : stage.inner_axes) {
      // A transpose works in square blocks.
      const double steps = stage.kind == Stage::Kind::Transpose
                               ? std::ceil(length(axis) / lanes) * lanes * 0.6 + length(axis) * 0.4
                               : length(axis);
      rows *= axis == stage.vector_axis ? 1 : steps;
    }
    const bool innermost = stage.kind != Stage::Kind::Loops || stage.loops.back() == stage.vector_axis;
    const double partial_vector = std::fmod(row, lanes) > 0 && !target_.has_cheap_masks ? 8 : 0;
    return rows *
           (std::ceil(row / lanes) * stage.cycles_per_vector + (innermost ? stage.cycles_per_row + partial_vector : 1));
  }

  /// How much slower memory is when a tile takes only a piece of each row.
  double scatter_factor(const Stage& stage) const {
    const int k = stage.vector_axis == loop::kNoAxis ? -1 : tiler_.grid_position_[stage.vector_axis];
    if (k < 0 || tile_count(k) == 1 || tiler_.group_.style.vector_across_rows) return 1;
    const double run = length(stage.vector_axis);
    return volume(stage) > 16 * run ? 1.1 + 256 / run : 1;
  }

  double serial_cycles() const {
    const double first_touch = bytes_per_cycle(footprint());
    double tile_bytes = 0;
    for (const Stage& stage : stages_) {
      tile_bytes = std::max(tile_bytes, volume(stage) * (stage.bytes_read + stage.bytes_written + stage.scratch_bytes));
    }
    // A later stage finds what an earlier one read, and the scratch in between, wherever a tile fits.
    const double again = bytes_per_cycle(tile_bytes);
    double cycles = kTaskCycles * static_cast<double>(task_count());
    bool has_read = false;
    for (const Stage& stage : stages_) {
      const double arrays = stage.bytes_read / (has_read ? again : first_touch) + stage.bytes_written / first_touch;
      const double memory = stage.kind == Stage::Kind::Matmul
                                ? weight_cycles(stage)
                                : volume(stage) * (arrays * scatter_factor(stage) + stage.scratch_bytes / again);
      has_read = has_read || stage.bytes_read > 0;
      const double compute = compute_cycles(stage);
      cycles += runs(stage) * (std::max(compute, memory) + 0.3 * std::min(compute, memory));
    }
    return cycles;
  }

  double depth_of(const Stage& product) const {
    const loop::Graph& graph = tiler_.group_.impl;
    double depth = 1;
    for (const AxisId axis : graph[graph[product.stores[0]].inputs[0]].reduced_axes()) depth *= length(axis);
    return depth;
  }

  double weight_cycles(const Stage& product) const { return depth_of(product) * length(product.vector_axis) * 4 / 12; }

  double parallel_cycles(int threads) const {
    const auto tasks = static_cast<double>(task_count());
    return kLaunchCycles + (threads > 1 ? kDispatchCycles : 0) + serial_cycles() * std::ceil(tasks / threads) / tasks;
  }

  double accuracy_penalty() const {
    const loop::Graph& graph = tiler_.group_.impl;
    for (const Stage& stage : stages_) {
      for (const NodeId store : stage.stores) {
        const loop::Node& value = graph[graph[store].inputs[0]];
        const auto* reduce = value.as<loop::Reduce>();
        if (reduce == nullptr || reduce->kind != loop::Reduction::Sum || !is_float(value.dtype)) continue;
        double additions = 1.0 / std::max(stage.reduction_block, 1);
        for (const AxisId axis : reduce->over) {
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
      if (grid_[k].role != GridAxis::Role::Row) continue;
      tiles_[k] = 1;
      if (whole)
        set_tile(k, rows,
                 row_count() == 1 && rows >= 2 * register_block(target_).rows ? register_block(target_).rows : 1);
      whole = whole && tiles_[k] == extents_[k];
      rows = std::floor(rows / static_cast<double>(extents_[k]));
    }
  }

  double row_count() const {
    double rows = 1;
    for (size_t k = 0; k < grid_.size(); ++k)
      rows *= grid_[k].role == GridAxis::Role::Row ? static_cast<double>(tiles_[k]) : 1;
    return rows;
  }

  void size_product_tiles(double scale) {
    double depth = 1;
    for (const Stage& stage : stages_) {
      if (stage.kind == Stage::Kind::Matmul) depth = std::max(depth, depth_of(stage));
    }
    double columns = 0;
    for (size_t k = 0; k < grid_.size(); ++k) {
      if (grid_[k].role != GridAxis::Role::Column) continue;
      // Short products take more columns, so that a tile is worth its epilogue and writes long runs.
      set_tile(k, std::clamp(32768 / depth, 64.0, 256.0));
      columns = static_cast<double>(tiles_[k]);
    }
    // Rows of the first operand stay in the second cache while the columns pass by. Without column tiles the product
    // feeds further stages, whose scratch should stay closer.
    const double bytes = static_cast<double>(columns > 0 ? target_.l2_bytes / 2 : target_.l1_bytes);
    const double rows = columns > 0 ? std::clamp(std::min(bytes / (4 * depth), 12288 / columns), 48.0, 192.0)
                                    : std::clamp(bytes / (4 * depth), 24.0, 96.0);
    set_rows(std::max(rows * scale, 1.0));
  }

  void spread_products(int threads) {
    const auto is_even = [&] { return task_count() % threads == 0 || task_count() >= 6LL * threads; };
    for (size_t k = 0; k < grid_.size(); ++k) {
      while (grid_[k].role == GridAxis::Role::Column && !is_even() && halve_tile(k, 1)) {
      }
    }
    for (double rows = row_count(); !is_even() && rows >= 4 * register_block(target_).rows;) {
      rows = std::ceil(rows / 2);
      set_rows(rows);
    }
  }

  const Tiler& tiler_;
  const std::vector<GridAxis>& grid_;
  const std::vector<Stage>& stages_;
  const Target& target_;
  std::span<const int64_t> registers_;
  std::vector<int64_t> extents_;
  std::vector<int64_t> tiles_;
};

Tiler::Tiler(const Group& group, const Target& target) : group_(group), target_(target) {
  for (const loop::Axis& axis : group.impl.axes) {
    const auto position = std::find_if(group.grid.begin(), group.grid.end(),
                                       [&](const GridAxis& outer) { return outer.inner == axis.id; });
    grid_position_.push_back(position == group.grid.end() ? -1 : static_cast<int>(position - group.grid.begin()));
    extent_registers_.push_back(extents_program_.add(loop::capacity_of(axis)));
  }
  for (const GridAxis& axis : group.grid) grid_extent_registers_.push_back(extents_program_.add(axis.extent));
  Expr stores;
  for (const loop::Node& node : group.hint.nodes) {
    const auto* store = node.as<loop::Store>();
    if (store == nullptr) continue;
    stores += sym::product(
        mapped(store->axes, [&](AxisId axis) { return sym::min(loop::capacity_of(group.hint.axis(axis)), 1); }));
  }
  stores_register_ = extents_program_.add(stores);
  scratch_register_ = scratch_program_.add(group.scratch_bytes);
}

void Tiler::plan(std::span<const int64_t> case_sizes, int threads, int tile_shift, Launch& launch) const {
  launch.sizes.assign(group_.impl.sizes.size(), 1);
  for (size_t k = 0; k < group_.sizes.size(); ++k) launch.sizes[k] = case_sizes[group_.sizes[k]];
  std::vector<int64_t> registers(std::max(extents_program_.register_count(), scratch_program_.register_count()));
  extents_program_.run_checked(launch.sizes, registers.data());
  Search(*this, registers).run(threads, tile_shift, launch);
  scratch_program_.run_checked(launch.sizes, registers.data());
  launch.scratch_bytes = launch.tasks > 0 ? registers[scratch_register_] : 0;
}

}  // namespace symfuse::schedule
