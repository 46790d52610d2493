#pragma once

#include "base/target.h"
#include "loop/graph.h"

namespace symfuse::schedule {

/// Whether the microkernels gain anything on a contraction, with its second operand as the one to be vectorized.
bool suits_microkernels(const loop::Graph& graph, const loop::Node& product,
                        const std::vector<std::vector<loop::AxisId>>& varying, const std::vector<bool>& constant,
                        const std::vector<loop::AxisId>& order);

/// Rewrites a contraction whose inputs are in `graph` as a sum of products.
void write_as_sum(loop::Node& contraction, loop::Graph& graph);

/// Leaves as contractions only those that suit the matrix microkernels, with the operand whose own axis is to be
/// vectorized second. The others become sums of products.
loop::Graph orient_products(const loop::Graph& graph);

/// The axis that a product is vectorized along.
loop::AxisId column_axis(const loop::Node& product, const std::vector<std::vector<loop::AxisId>>& varying,
                         const std::vector<loop::AxisId>& order);

/// For a graph without products: copies once, in the order of the loops, the small constants that are not
/// dense along the innermost axis, such as the taps of a depthwise convolution.
loop::Graph reorder_constants(const loop::Graph& graph);

/// Moves the computation of each constant second operand out, into stores that lay it in panels in a workspace of
/// Constant scope. Quantized weights are only rearranged, and are expanded tile by tile on each run.
loop::Graph pack_weights(const loop::Graph& graph, const Target& target);

}  // namespace symfuse::schedule
