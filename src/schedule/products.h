#pragma once

#include "loop/queries.h"
#include "schedule/microkernel.h"

namespace symfuse::schedule {

/// Whether the microkernels gain anything on a contraction, with its second operand as the one to be vectorized.
bool suits_microkernels(const loop::Graph& graph, const loop::Node& product, const loop::Varying& varying,
                        const std::vector<bool>& constant, const std::vector<loop::AxisId>& order);

/// Only the second operand is packed, so such a contraction gains from swapping its operands.
inline bool has_weights_first(const loop::Node& product, const std::vector<bool>& constant) {
  return constant[product.inputs[0].node] && !constant[product.inputs[1].node];
}

/// Rewrites a contraction whose inputs are in `graph` as a sum of products.
void write_as_sum(loop::Node& contraction, loop::Graph& graph);

/// Leaves as contractions only those that suit a microkernel, with the operand whose own axis is to be vectorized
/// second. The others become sums of products.
loop::Graph orient_products(const loop::Graph& graph, const CpuOptions& options);

/// The axis that a product is vectorized along.
loop::AxisId column_axis(const loop::Node& product, const loop::Varying& varying,
                         const std::vector<loop::AxisId>& order);

}  // namespace symfuse::schedule
