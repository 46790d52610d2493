#pragma once

#include "primitives/graph.h"

namespace symfuse::prim {

/// Makes one product of three or four that multiply the same rows with constant matrices of unequal widths, as the
/// queries, keys and values of grouped attention do. The matrices are laid side by side when they are packed. Products
/// of one width need no pass: fusion gives them one kernel, and keeps their epilogues.
Graph join_sibling_products(const Graph& graph);

}  // namespace symfuse::prim
