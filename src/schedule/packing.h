#pragma once

#include "schedule/microkernel.h"
#include "schedule/packed_arrays.h"

/// Passes that lay constants out anew, once for all runs.
namespace symfuse::schedule {

/// Lays each constant second operand in the panels of its microkernel. Quantized weights are only rearranged, and are
/// expanded on each run, so that they stay small.
loop::Graph pack_weights(const loop::Graph& graph, const CpuOptions& options, PackedArrays& arrays);

/// For a graph without products: copies, in the order of the loops, the small constants that are not dense along the
/// innermost axis, such as the taps of a depthwise convolution.
loop::Graph reorder_constants(const loop::Graph& graph, PackedArrays& arrays);

}  // namespace symfuse::schedule
