#pragma once

#include <optional>

#include "schedule/chunk_loop.h"

namespace symfuse::schedule {

/// A chunk takes at least `keys` keys, and more while the scores of all queries come to fewer than `scores`.
struct SoftmaxChunk {
  int64_t keys = 0;
  int64_t scores = 0;
};

/// The first maximum of the results of a product along one axis, which is that of the keys.
std::optional<loop::NodeId> find_peak(const loop::Graph& graph);

/// Online softmax, as in FlashAttention. Where scores from a product pass through a softmax into sums over the same
/// axis, the keys, it walks those in chunks. Each query carries its largest score so far, and its sums relative to that
/// one, which shrink whenever it grows. The division by the total comes last, so no weight has to be kept.
///
/// It leaves the graph as it is, and `chunk_loop` empty, if the keys are few or something needs the weights themselves.
loop::Graph make_softmax_online(const loop::Graph& graph, SoftmaxChunk chunk, std::optional<ChunkLoop>& chunk_loop);

/// The same sums for parts of the keys that run side by side. Each part leaves its largest score and its sums in a
/// workspace, and a second group combines them. The length of a part becomes the last size variable.
std::optional<loop::Graph> split_softmax(const loop::Graph& graph);

/// The same sums over all keys at once, for a kernel that walks them in tiles of its own.
std::optional<loop::Graph> divide_last(const loop::Graph& graph);

}  // namespace symfuse::schedule
