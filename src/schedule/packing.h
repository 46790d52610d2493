#pragma once

#include "schedule/microkernel.h"
#include "schedule/packed_arrays.h"

/// Passes that lay constants out anew, once for all runs.
namespace symfuse::schedule {

/// Where narrow weights become the floats that float32 activations are multiplied with. Both read one packed copy.
enum class Decoding : uint8_t {
  InScratch,    // once for all rows of a tile
  InRegisters,  // again for each register block, which is cheaper for few rows
};

/// Lays each constant second operand in the panels of its microkernel. Quantized weights and large ones of 16-bit
/// floats are only rearranged, and are expanded on each run, so that they stay small.
loop::Graph pack_weights(const loop::Graph& graph, const CpuOptions& options, Decoding decoding, PackedArrays& arrays);

/// Whether the decoding makes a difference to that pass.
bool has_narrow_float_weights(const loop::Graph& graph, const CpuOptions& options);

/// For a graph without products: copies, in the order of the loops, the small constants that are not dense along the
/// innermost axis, such as the taps of a depthwise convolution.
loop::Graph reorder_constants(const loop::Graph& graph, PackedArrays& arrays);

}  // namespace symfuse::schedule
