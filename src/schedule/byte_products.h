#pragma once

#include "loop/graph.h"

namespace symfuse::schedule {

/// Turns each int32 contraction of unsigned with signed bytes into one of words, which hold four steps of its depth.
/// Such a contraction exists only in scheduled groups: its first operand is uint32, and it sums the products of the
/// words' bytes.
loop::Graph pack_bytes_in_words(const loop::Graph& graph);

inline bool multiplies_bytes(const loop::Graph& graph, const loop::Node& contraction) {
  return contraction.dtype == DType::Int32 && graph.type_of(contraction.inputs[0]) == DType::UInt32;
}

}  // namespace symfuse::schedule
