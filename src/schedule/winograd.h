#pragma once

#include <optional>

#include "base/target.h"
#include "schedule/chunk_loop.h"
#include "schedule/packed_arrays.h"

namespace symfuse::schedule {

/// Whether the graph has a convolution that `use_winograd` would rewrite.
bool suits_winograd(const loop::Graph& graph, DType sums);

/// Rewrites wide 3x3 convolutions with stride 1 and constant weights in Winograd's form: a transform of the input's
/// patches, one product for each point of a patch, and a transform back. A large image is walked in bands of rows, by
/// `chunk_loop`. The case declines data that the transforms would spoil; see winograd_screen.h.
///
/// `sums` is float32, or int32 for convolutions of bytes that are not yet in words. Those become exact products of
/// int16.
loop::Graph use_winograd(const loop::Graph& graph, DType sums, const Target& target, PackedArrays& arrays,
                         std::optional<ChunkLoop>& chunk_loop);

}  // namespace symfuse::schedule
