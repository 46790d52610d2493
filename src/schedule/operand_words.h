#pragma once

#include "schedule/microkernel.h"

namespace symfuse::schedule {

/// Where a contraction's microkernel takes narrow operands, gathers neighbouring steps of the depth into words, and
/// pads the last word with zeros. From here on, every operand of a microkernel has elements of one size.
loop::Graph pack_operands_in_words(const loop::Graph& graph, const CpuOptions& options);

}  // namespace symfuse::schedule
