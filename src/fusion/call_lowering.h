#pragma once

#include <vector>

#include "fusion/fusion.h"

namespace symfuse::fusion {

/// Makes kernels of the library's running totals and of top_k. Their hint graphs compare each element of a row with all
/// others, so this is only for a scheduler that has better forms for those, as that of the GPUs has.
/// Without float64, totals are kept in float32, and calls on float64 stay calls.
void lower_calls(std::vector<KernelOrCall>& steps, const prim::Graph& graph, bool has_float64);

}  // namespace symfuse::fusion
