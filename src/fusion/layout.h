#pragma once

#include <vector>

#include "fusion/roles.h"

namespace symfuse::fusion {

/// Chooses the order in memory of each value's axes, for the whole graph. A value follows its inputs, so the
/// channels-last result of a convolution stays so through the operators after it, and a transpose moves nothing.
std::vector<std::vector<int>> choose_layouts(const prim::Graph& graph, const Roles& roles);

/// The stride of each axis in this order.
sym::Shape strides_of(const sym::Shape& shape, const std::vector<int>& layout);

}  // namespace symfuse::fusion
