#pragma once

#include <vector>

#include "primitives/graph.h"

namespace symfuse::prim {

/// A graph for each direction of a recurrence, whose cell lists the outputs of its directions in turn. None for any
/// other call. Their sizes are over symbols of their own, which the call's first operand gives.
std::vector<Graph> cells_of(const Call& call);

}  // namespace symfuse::prim
