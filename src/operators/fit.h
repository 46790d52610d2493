#pragma once

#include "operators/part.h"

namespace symfuse::ops {

/// Refuses a part that no feed could run, because of its types, ranks, attributes or fixed sizes. It lowers the nodes
/// without compiling them. In subgraphs, and where shapes depend on a feed, only types and output counts are checked.
void check_fit(const graph::Model& model, const Part& part);

/// The declared types of the part's outputs. An element type or shape that the model leaves out is filled in, as far as
/// it holds for every feed.
std::vector<graph::DeclaredType> infer_output_types(const graph::Model& model, const Part& part);

}  // namespace symfuse::ops
