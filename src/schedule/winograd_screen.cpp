#include "schedule/winograd_screen.h"

#include <cmath>

#include "runtime/kernel_abi.h"
#include "schedule/formulas.h"
#include "schedule/winograd_transforms.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::Reduction;
using sym::Expr;

// The product of these two leaves the transforms' coefficients room below the largest float.
constexpr double kLargestWeight = 0x1p20;
constexpr double kLargestPatch = 0x1p80;
/// A window has to hold this share of the magnitudes in its patch, which keeps its noise under a thousandth of its own.
constexpr double kLeastShare = 0x1p-12;
/// Weights that are all multiples of this share of their largest give exact sums on whole numbers.
constexpr double kCoarseStep = 0x1p-12;
/// A few zeros come from storing trained weights as float16.
constexpr double kMostZeros = 1.0 / 64;
/// Training leaves some filters dead, with weights that have decayed to nothing.
constexpr double kDeadWeight = 0x1p-100;

/// Gives 0 if all filters look trained. It is computed once, with the packing.
Edge count_unfit_filters(const Patches& patches, PackedArrays& arrays) {
  Graph& graph = patches.graph;
  const Formulas f(graph, DType::Float32);
  const Convolution& convolution = patches.convolution;
  const std::vector depth{convolution.channel, convolution.taps[0], convolution.taps[1]};
  const auto count = [&](Edge condition, const std::vector<AxisId>& over) {
    const Edge one = f.literal(1);
    return f.reduce(Reduction::Sum, f.select(condition, one, f.literal(0)), over);
  };
  const Edge zero = f.literal(0);
  const Edge size = f.apply(ScalarOp::Abs, patches.weight(graph.axis(depth[1]).index(), graph.axis(depth[2]).index()));
  const Edge largest = f.reduce(Reduction::Max, size, depth);
  // Adding a number this large rounds to the coarse step.
  const Edge rounder = f.multiply(largest, f.literal(kCoarseStep * 0x1p23));
  const Edge is_coarse = f.equal(f.subtract(f.add(size, rounder), rounder), size);
  const Edge is_whole = f.equal(f.apply(ScalarOp::Floor, size), size);
  const Edge fine = count(f.negation(f.either(f.either(is_coarse, is_whole), f.equal(size, largest))), depth);
  const Edge zeros = count(f.equal(size, zero), depth);

  const auto weights = static_cast<double>(dense_layout(graph, depth).element_count.constant_term());
  const Edge is_dense = f.at_most(zeros, f.literal(weights * kMostZeros));
  const Edge is_trained = f.both(is_dense, f.negation(f.equal(fine, zero)));
  const Edge is_dead = f.at_most(largest, f.literal(kDeadWeight));
  const Edge is_moderate = f.at_most(largest, f.literal(kLargestWeight));
  const Edge unfit = count(f.negation(f.both(is_moderate, f.either(is_trained, is_dead))), {convolution.filter});
  const Edge array = arrays.add(graph, {graph.add(loop::Store{0, {}}, DType::Float32, {unfit})}, 1);
  return graph.add(loop::Load{0, {}}, DType::Float32, {array});
}

/// Whether no window of the patch is drowned by the rest.
Edge is_balanced(const Patches& patches) {
  Graph& graph = patches.graph;
  const Formulas f(graph, DType::Float32);
  const AxisId channel = patches.convolution.channel;
  const auto index = [&](AxisId axis) { return graph.axis(axis).index(); };
  const AxisId row = graph.create_axis("row", patches.points);
  const AxisId column = graph.create_axis("column", patches.points);
  const Edge magnitude = f.apply(ScalarOp::Abs, patches.input(index(row), index(column)));
  const Edge total = f.reduce(Reduction::Sum, magnitude, {row, column, channel});

  // The centre of a window at an even place lies in the next windows too, so those centres speak for all windows.
  const AxisId down = graph.create_axis("centre_row", patches.convolution.outputs / 2);
  const AxisId across = graph.create_axis("centre_column", patches.convolution.outputs / 2);
  const Edge centre = f.apply(ScalarOp::Abs, patches.input(2 * index(down) + 1, 2 * index(across) + 1));
  const Edge pixel = f.reduce(Reduction::Sum, centre, {channel});
  const Edge is_output =
      f.holds({patches.outputs_after(0, 2 * index(down)), patches.outputs_after(1, 2 * index(across))});
  const Edge weakest = f.reduce(Reduction::Min, f.select(is_output, pixel, f.literal(HUGE_VAL)), {down, across});

  const Edge is_moderate = f.at_most(total, f.literal(kLargestPatch));
  return f.both(is_moderate, f.at_most(total, f.multiply(weakest, f.literal(1 / kLeastShare))));
}

void decline_if(const Patches& patches, Edge is_unfit) {
  Graph& graph = patches.graph;
  // No index is inside an empty range, so this check fails wherever it applies.
  const Edge first = graph.add(loop::ScalarValue{0}, DType::Int64);
  const Edge check = graph.add(loop::Index{0, runtime::IndexFault::kDeclined}, DType::Int64, {first, is_unfit});
  add_idle_store(graph, check, patches.axes);
}

}  // namespace

void add_winograd_screen(const Patches& patches, PackedArrays& arrays) {
  const Formulas f(patches.graph, DType::Float32);
  const Edge unfit_filters = count_unfit_filters(patches, arrays);
  const Edge are_trained = f.equal(unfit_filters, f.literal(0));
  decline_if(patches, f.negation(f.both(are_trained, is_balanced(patches))));
}

void add_byte_winograd_screen(const Patches& patches, PackedArrays& arrays) {
  constexpr int64_t kMostWeight = WinogradTransforms::kLargestByteSum / UINT8_MAX;
  Graph& graph = patches.graph;
  const Convolution& convolution = patches.convolution;
  const std::vector depth{convolution.channel, convolution.taps[0], convolution.taps[1]};
  if (dense_layout(graph, depth).element_count.constant_term() * -INT8_MIN <= kMostWeight) return;

  const Formulas f(graph, DType::Int32);
  const Edge weight = patches.weight(graph.axis(depth[1]).index(), graph.axis(depth[2]).index());
  const Edge zero = f.literal(0);
  const Edge above = f.reduce(Reduction::Sum, f.apply(ScalarOp::Max, weight, zero), depth);
  const Edge below = f.reduce(Reduction::Sum, f.apply(ScalarOp::Min, weight, zero), depth);
  const Edge heavier = f.apply(ScalarOp::Max, above, f.apply(ScalarOp::Neg, below));
  const Edge heaviest = f.reduce(Reduction::Max, heavier, {convolution.filter});
  const Edge array = arrays.add(graph, {graph.add(loop::Store{0, {}}, DType::Int32, {heaviest})}, 1);
  const Edge found = graph.add(loop::Load{0, {}}, DType::Int32, {array});
  decline_if(patches, f.negation(f.at_most(found, f.literal(kMostWeight))));
}

}  // namespace symfuse::schedule
