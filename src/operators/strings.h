#pragma once

#include <optional>

#include "operators/registry.h"

namespace symfuse::ops {

/// Kernels cannot hold strings. So an operator that moves or compares them is lowered on integers that stand for them,
/// and a cast from or to them is a library step. Gives nothing if the node is no such case.
std::optional<Values> lower_on_strings(const Operator& entry, Context& c);

}  // namespace symfuse::ops
