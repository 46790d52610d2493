#include "schedule/winograd_screen.h"

#include <cmath>

#include "base/algorithm.h"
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

/// The axes that the convolution sums over, and its weights along them.
std::pair<std::vector<AxisId>, Edge> all_weights(const Patches& patches) {
  std::vector depth{patches.convolution.channel};
  Patches::Place tap;
  for (const Convolution::Side& side : patches.convolution.sides)
    tap.push_back(patches.graph.axis(depth.emplace_back(side.slide.tap)).index());
  return {depth, patches.weight(tap)};
}

/// Gives 0 if all filters look trained. It is computed once, with the packing.
Edge count_unfit_filters(const Patches& patches, PackedArrays& arrays) {
  Graph& graph = patches.graph;
  const Formulas f(graph, DType::Float32);
  const Convolution& convolution = patches.convolution;
  const auto [depth, weight] = all_weights(patches);
  const auto count = [&](Edge condition, const std::vector<AxisId>& over) {
    const Edge one = f.literal(1);
    return f.reduce(Reduction::Sum, f.select(condition, one, f.literal(0)), over);
  };
  const Edge zero = f.literal(0);
  const Edge size = f.apply(ScalarOp::Abs, weight);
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
  const auto& sides = patches.convolution.sides;
  const auto new_index = [&](std::vector<AxisId>& axes, const char* name, int size) {
    return graph.axis(axes.emplace_back(graph.create_axis(name, size))).index();
  };
  const auto magnitudes = [&](const Patches::Place& place, std::vector<AxisId> over) {
    over.push_back(patches.convolution.channel);
    return f.reduce(Reduction::Sum, f.apply(ScalarOp::Abs, patches.input(place)), over);
  };
  std::vector<AxisId> points;
  const auto anywhere = mapped(sides, [&](const auto& side) { return new_index(points, "point", side.points()); });
  const Edge total = magnitudes(anywhere, points);

  // What a window at an even place shares with the next speaks for both. In a square, the first of that is enough: it
  // is the window's centre, which padding does not reach.
  std::vector<AxisId> pairs;
  std::vector<AxisId> overlap;
  Patches::Place shared;
  std::vector<Expr> is_output;
  for (int k = 0; k < count_of(sides); ++k) {
    const Expr window = sides[k].outputs > 2 ? 2 * new_index(pairs, "pair", sides[k].outputs / 2) : 0;
    shared.push_back(window + 1 + (sides.size() == 1 ? new_index(overlap, "shared", sides[k].taps - 1) : 0));
    is_output.push_back(patches.outputs_after(k, window));
  }
  const Edge held = magnitudes(shared, overlap);
  const Edge counts = f.holds(is_output);
  const Edge weakest = f.reduce(Reduction::Min, f.select(counts, held, f.literal(HUGE_VAL)), pairs);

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

void add_winograd_screen(const Patches& patches, PackedArrays& arrays, bool looks_at_input) {
  const Formulas f(patches.graph, DType::Float32);
  const Edge unfit_filters = count_unfit_filters(patches, arrays);
  const Edge are_trained = f.equal(unfit_filters, f.literal(0));
  decline_if(patches, f.negation(looks_at_input ? f.both(are_trained, is_balanced(patches)) : are_trained));
}

void add_byte_winograd_screen(const Patches& patches, PackedArrays& arrays) {
  constexpr int64_t kMostWeight = WinogradTransforms::kLargestByteSum / UINT8_MAX;
  Graph& graph = patches.graph;
  const Convolution& convolution = patches.convolution;
  const auto [depth, weight] = all_weights(patches);
  if (dense_layout(graph, depth).element_count.constant_term() * -INT8_MIN <= kMostWeight) return;

  const Formulas f(graph, DType::Int32);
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
