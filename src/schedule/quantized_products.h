#pragma once

#include "schedule/packing.h"

namespace symfuse::schedule {

/// Packs weights that have a scale for each block of the depth in records, and gives their products the microkernels
/// for those. Where a product may quantize and the target multiplies bytes, an earlier group rounds its activations.
loop::Graph pack_quantized_weights(const loop::Graph& graph, const CpuOptions& options, Decoding decoding,
                                   PackedArrays& arrays);

/// Whether the decoding makes a difference to that pass.
bool has_choice_of_decoding(const loop::Graph& graph, const CpuOptions& options);

}  // namespace symfuse::schedule
