// The scheduler has merged and dropped loops, so a convolution is found by trying each role for each loop.
#include "runtime/gpu/convolution.h"

#include <cstring>

#include "base/algorithm.h"

namespace symfuse::runtime::gpu {
namespace {

enum Array : uint8_t { kInput, kFilters, kOutput };

/// A role that no loop has is one with a single step.
struct Walk {
  int64_t extent = 1;
  std::array<int64_t, 3> strides{};
  std::vector<int64_t> factors;  // by condition

  bool steps(Array array, int64_t stride) const { return extent == 1 || strides[array] == stride; }
  int64_t factor(size_t condition) const { return extent == 1 ? 0 : factors[condition]; }
};

/// The batch or the channels, and then the two axes.
using Roles = std::array<Walk, 3>;

/// Each way to give the roles to the loops in the order of their strides.
std::vector<Roles> assignments(std::vector<Walk> walks, Array array) {
  std::ranges::sort(walks, std::greater(), [&](const Walk& walk) { return walk.strides[array]; });
  std::vector<Roles> all;
  for (unsigned taken = 0; taken < 8; ++taken) {
    if (__builtin_popcount(taken) != count_of(walks)) continue;
    Roles& roles = all.emplace_back();
    for (int role = 0, next = 0; role < 3; ++role) {
      if ((taken >> role & 1) != 0) roles[role] = walks[next++];
    }
  }
  // A batch or channels that could pass for an axis keep their own role.
  std::ranges::stable_sort(all, {}, [](const Roles& roles) { return roles[0].extent == 1; });
  return all;
}

class ConvolutionFinder {
 public:
  ConvolutionFinder(const GemmModel& model, std::span<const int64_t> registers) : model_(model), registers_(registers) {
    for (const GemmModel::Condition& condition : model.conditions) {
      int64_t least = value(condition.start);
      for (size_t k = 0; k < model.loops.size(); ++k) {
        least += std::min<int64_t>(value(condition.factors[k]) * (value(model.loops[k].extent) - 1), 0);
      }
      if (least < 0) binding_.push_back(&condition);
    }
  }

  std::optional<Convolution> find() {
    const auto columns = walks(GemmAxis::Column);
    const auto batches = walks(GemmAxis::Batch);
    if (columns.size() > 1 || batches.size() > 1 || start(kFilters) != 0 || start(kOutput) != 0) return std::nullopt;
    filter_ = columns.empty() ? Walk() : columns[0];
    group_ = batches.empty() ? Walk() : batches[0];
    for (const Roles& positions : assignments(walks(GemmAxis::Row), kOutput)) {
      for (const Roles& taps : assignments(walks(GemmAxis::Depth), kFilters)) {
        positions_ = positions;
        for (const bool channels_last : {false, true}) {
          taps_ = channels_last ? Roles{taps[2], taps[0], taps[1]} : taps;
          if (!is_dense({&group_, &filter_, taps.data(), &taps[1], &taps[2]}, kFilters)) continue;
          if (auto found = with_these_roles(channels_last)) return found;
        }
      }
    }
    return std::nullopt;
  }

 private:
  int64_t value(int at) const { return registers_[at]; }
  int64_t start(Array array) const { return value(model_.accesses[array].start); }

  std::vector<Walk> walks(GemmAxis axis) const {
    std::vector<Walk> found;
    for (size_t k = 0; k < model_.loops.size(); ++k) {
      const auto& [its_axis, extent, strides] = model_.loops[k];
      if (its_axis != axis || value(extent) == 1) continue;
      found.push_back({value(extent),
                       {value(strides[0]), value(strides[1]), value(strides[2])},
                       mapped(binding_, [&](const GemmModel::Condition* each) { return value(each->factors[k]); })});
    }
    return found;
  }

  /// Whether the loops, outermost first, walk all of a dense array.
  static bool is_dense(std::initializer_list<const Walk*> order, Array array) {
    int64_t stride = 1;
    for (auto walk = std::rbegin(order); walk != std::rend(order); ++walk) {
      if (!(*walk)->steps(array, stride) || (stride *= (*walk)->extent) > INT32_MAX) return false;
    }
    return true;
  }

  std::optional<Convolution> with_these_roles(bool filters_are_channels_last) const {
    const auto& [image, row, column] = positions_;
    const auto& [channel, tap_row, tap_column] = taps_;
    const bool stores_channels_last = is_dense({&image, &row, &column, &group_, &filter_}, kOutput);
    if (!stores_channels_last && !is_dense({&image, &group_, &filter_, &row, &column}, kOutput)) return std::nullopt;
    const int64_t channels = group_.extent * channel.extent;
    for (const bool is_last : {true, false}) {
      const int64_t pixel = is_last ? channels : 1;
      for (const Convolution::Axis& across : axes_for(2, pixel)) {
        for (const Convolution::Axis& down : axes_for(1, pixel * across.input)) {
          const int64_t plane = int64_t{down.input} * across.input;
          const int64_t next_channel = is_last ? 1 : plane;
          if (plane <= INT32_MAX / (channels * image.extent) && image.steps(kInput, plane * channels) &&
              channel.steps(kInput, next_channel) && group_.steps(kInput, next_channel * channel.extent) &&
              start(kInput) == -(int64_t{down.pad} * across.input + across.pad) * pixel && pads_as({down, across})) {
            return Convolution{model_.accesses[kInput].dtype,
                               static_cast<int>(image.extent),
                               static_cast<int>(group_.extent),
                               static_cast<int>(channel.extent),
                               static_cast<int>(filter_.extent),
                               {down, across},
                               is_last,
                               filters_are_channels_last,
                               stores_channels_last};
          }
        }
      }
    }
    return std::nullopt;
  }

  /// Whether the condition is that the position along an axis, times `sign`, is at least some number.
  bool bounds(size_t condition, int role, const Convolution::Axis& axis, int64_t sign) const {
    bool does = filter_.factor(condition) == 0 && group_.factor(condition) == 0;
    for (int k = 0; k < 3; ++k) {
      const auto follows = [&](const Walk& walk, int step) {
        return walk.extent == 1 || walk.factor(condition) == (k == role ? sign * step : 0);
      };
      does = does && follows(positions_[k], axis.stride) && follows(taps_[k], axis.dilation);
    }
    return does;
  }

  /// Those with these loops whose neighbours lie `unit` apart. The last window may leave some of the input unread.
  std::vector<Convolution::Axis> axes_for(int role, int64_t unit) const {
    constexpr int64_t kMostUnread = 64;
    const Walk& position = positions_[role];
    const Walk& tap = taps_[role];
    const auto step = [&](const Walk& walk) {
      const int64_t stride = walk.strides[kInput];
      return walk.extent == 1 ? 1 : stride % unit == 0 && stride <= INT32_MAX ? static_cast<int>(stride / unit) : 0;
    };
    Convolution::Axis axis{.taps = static_cast<int>(tap.extent),
                           .output = static_cast<int>(position.extent),
                           .stride = step(position),
                           .dilation = step(tap)};
    if (axis.stride < 1 || axis.dilation < 1) return {};
    for (size_t k = 0; k < binding_.size(); ++k) {
      if (bounds(k, role, axis, 1))
        axis.pad = static_cast<int>(std::clamp<int64_t>(-value(binding_[k]->start), 0, INT32_MAX));
    }
    const int64_t least = (position.extent - 1) * axis.stride + (tap.extent - 1) * axis.dilation + 1 - 2L * axis.pad;
    const int64_t spare = position.extent == 1 ? kMostUnread : std::min<int64_t>(axis.stride, kMostUnread);
    std::vector<Convolution::Axis> axes;
    for (int64_t input = std::max<int64_t>(least, 1); input < least + spare && input <= INT32_MAX; ++input) {
      axis.input = static_cast<int>(input);
      if (position.extent == 1) axis.stride = static_cast<int>(input - least + 1);
      axes.push_back(axis);
    }
    return axes;
  }

  /// Whether the conditions leave out exactly what lies outside the input.
  bool pads_as(const std::array<Convolution::Axis, 2>& axes) const {
    std::vector<bool> is_explained(binding_.size());
    for (int role = 1; role <= 2; ++role) {
      const Convolution::Axis& axis = axes[role - 1];
      const auto has_condition = [&](int64_t sign, int64_t start) {
        bool found = false;
        for (size_t k = 0; k < binding_.size(); ++k) {
          if (bounds(k, role, axis, sign) && value(binding_[k]->start) == start) is_explained[k] = found = true;
        }
        return found;
      };
      const int64_t last = int64_t{axis.input} - 1 + axis.pad;
      const bool overhangs = (axis.output - 1L) * axis.stride + (axis.taps - 1L) * axis.dilation > last;
      if ((axis.pad > 0 && !has_condition(1, -axis.pad)) || (overhangs && !has_condition(-1, last))) return false;
    }
    return !contains(is_explained, false);
  }

  const GemmModel& model_;
  std::span<const int64_t> registers_;
  std::vector<const GemmModel::Condition*> binding_;  // those that fail somewhere
  Walk filter_;
  Walk group_;
  Roles positions_;
  Roles taps_;
};

}  // namespace

std::optional<Convolution> plan_convolution(const GemmModel& model, std::span<const int64_t> registers) {
  const auto is_odd = [&](const GemmModel::Loop& loop) {
    return registers[loop.extent] <= 0 || registers[loop.extent] > INT32_MAX;
  };
  return !model.is_convolution || any_of(model.loops, is_odd) ? std::nullopt
                                                              : ConvolutionFinder(model, registers).find();
}

std::vector<std::byte> transposed(const void* elements, size_t bytes, const Matrices& shape) {
  const size_t size = bytes / shape.count / shape.rows / shape.columns;
  std::vector<std::byte> result(bytes);
  const auto* next = static_cast<const std::byte*>(elements);
  for (int64_t matrix = 0; matrix < shape.count; ++matrix) {
    for (int row = 0; row < shape.rows; ++row) {
      for (int column = 0; column < shape.columns; ++column, next += size) {
        std::memcpy(&result[((matrix * shape.columns + column) * shape.rows + row) * size], next, size);
      }
    }
  }
  return result;
}

}  // namespace symfuse::runtime::gpu
