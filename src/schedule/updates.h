#pragma once

#include "loop/graph.h"

namespace symfuse::schedule {

/// Sends through a workspace each reduction that an ordered store is computed from, so that it keeps the parallel axes
/// that the store may not have.
loop::Graph cut_before_ordered_stores(const loop::Graph& graph);

/// Makes it safe for an Output to be the very array that it starts as. Whatever is loaded from that array, and every
/// check of an index, goes into groups that run before any Output is written. A group that writes such an Output does
/// nothing once a check has failed, which is the code generators' part.
loop::Graph protect_updated_arrays(const loop::Graph& graph);

}  // namespace symfuse::schedule
