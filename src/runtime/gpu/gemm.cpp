#include "runtime/gpu/gemm.h"

#include <utility>

#include "base/algorithm.h"

namespace symfuse::runtime::gpu {
namespace {

struct Loop {
  int64_t extent = 1;
  std::array<int64_t, 3> strides{};
};

/// Joins the loops that follow each other in all three arrays.
std::vector<Loop> joined(std::vector<Loop> loops) {
  for (size_t outer = 0; outer < loops.size();) {
    const auto inner = std::ranges::find_if(loops, [&](const Loop& loop) {
      return &loop != &loops[outer] && std::ranges::equal(loops[outer].strides, loop.strides, {}, {},
                                                          [&](int64_t stride) { return stride * loop.extent; });
    });
    if (inner == loops.end()) {
      ++outer;
      continue;
    }
    inner->extent *= loops[outer].extent;
    loops.erase(loops.begin() + static_cast<ptrdiff_t>(std::exchange(outer, 0)));
  }
  return loops;
}

/// Takes out the loop that is densest in the result.
Loop take_densest(std::vector<Loop>& loops) {
  if (loops.empty()) return {};
  const auto densest = std::ranges::min_element(loops, {}, [](const Loop& loop) { return loop.strides[2]; });
  const Loop taken = *densest;
  loops.erase(densest);
  return taken;
}

/// The distance between columns, if the elements down a column are neighbours.
std::optional<int64_t> leading_dimension(const Loop& down, const Loop& across, int array) {
  const int64_t leading = across.extent == 1 ? down.extent : across.strides[array];
  const bool is_dense = down.extent == 1 || down.strides[array] == 1;
  return is_dense && leading >= down.extent && leading <= INT32_MAX ? std::optional(leading) : std::nullopt;
}

}  // namespace

std::optional<Gemm> plan_gemm(const GemmModel& model, std::span<const int64_t> registers) {
  const auto value = [&](int at) { return registers[at]; };
  if (model.is_convolution) return std::nullopt;
  if (any_of(model.loops, [&](const GemmModel::Loop& each) { return value(each.extent) <= 0; })) return std::nullopt;
  const auto loops_of = [&](GemmAxis axis) {
    std::vector<Loop> loops;
    for (const auto& [its_axis, extent, strides] : model.loops) {
      if (its_axis != axis || value(extent) == 1) continue;
      loops.push_back({value(extent), {value(strides[0]), value(strides[1]), value(strides[2])}});
    }
    return joined(std::move(loops));
  };
  std::vector<Loop> rest = loops_of(GemmAxis::Batch);
  const auto matrix_side = [&](GemmAxis axis) {
    std::vector<Loop> loops = loops_of(axis);
    const Loop side = take_densest(loops);
    append(rest, loops);
    return side;
  };
  Loop rows = matrix_side(GemmAxis::Row);
  Loop columns = matrix_side(GemmAxis::Column);
  const Loop depth = matrix_side(GemmAxis::Depth);
  rest = joined(std::move(rest));
  const Loop batch = take_densest(rest);
  if (!rest.empty() || std::ranges::min(batch.strides) < 0) return std::nullopt;
  if (std::max({rows.extent, columns.extent, depth.extent, batch.extent}) > INT32_MAX) return std::nullopt;

  // The result cannot be transposed, but the operands can change places.
  const int first = leading_dimension(rows, columns, 2) ? 0 : 1;
  if (first == 1) std::swap(rows, columns);
  const auto matrix = [&](int array, const Loop& down, const Loop& across) -> std::optional<Gemm::Matrix> {
    const auto as_is = leading_dimension(down, across, array);
    const auto leading = as_is ? as_is : leading_dimension(across, down, array);
    if (!leading) return std::nullopt;
    const GemmModel::Access& access = model.accesses[array];
    return Gemm::Matrix{access.array, access.dtype, value(access.start), !as_is, *leading, batch.strides[array]};
  };
  const auto a = matrix(first, rows, depth);
  const auto b = matrix(1 - first, depth, columns);
  const auto c = matrix(2, rows, columns);
  if (!a || !b || !c || c->transposed) return std::nullopt;
  return Gemm{*a, *b, *c, rows.extent, columns.extent, depth.extent, batch.extent};
}

}  // namespace symfuse::runtime::gpu
