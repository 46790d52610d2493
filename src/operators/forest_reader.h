#pragma once

#include "base/forest.h"
#include "operators/context.h"

/// Reads and checks the trees in a node's attributes. `width` counts the features of the input. The forests that come
/// back have base values of zero, and sum their votes.
namespace symfuse::ops {

/// The form with ids for trees and nodes. The attributes with the votes begin with `prefix`.
Forest read_listed_forest(const Context& c, const std::string& prefix, int64_t target_count, const Expr& width);
/// TreeEnsemble's form, in which nodes and leaves go by their positions.
Forest read_indexed_forest(const Context& c, int64_t target_count, const Expr& width);

/// The list of floats NAME, or else the tensor NAME_as_tensor.
std::vector<double> floats_or_tensor(const Context& c, const std::string& name);

}  // namespace symfuse::ops
