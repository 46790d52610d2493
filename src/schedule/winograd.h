#pragma once

#include <optional>

#include "runtime/cpu/bands.h"
#include "schedule/packed_arrays.h"

namespace symfuse::schedule {

/// Whether the graph has a convolution that `use_winograd` would rewrite.
bool suits_winograd(const loop::Graph& graph, DType sums);

/// Rewrites wide convolutions with stride 1 and constant weights in Winograd's form: a transform of the input's
/// patches, one product for each point of a patch, and a transform back. It takes 3x3 windows, and in one dimension 3
/// to 7 taps. The graph is narrowed to one of `bands`. The case declines data that the transforms would spoil; see
/// winograd_screen.h.
///
/// `sums` is float32, or int32 for convolutions of bytes that are not yet in words. Those become exact products of
/// int16.
loop::Graph use_winograd(const loop::Graph& graph, DType sums, PackedArrays& arrays,
                         std::optional<runtime::cpu::BandModel>& bands);

}  // namespace symfuse::schedule
