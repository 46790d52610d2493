#pragma once

#include <vector>

#include "operators/registry.h"

/// Each file of operators ends with its table, which is declared here and listed in registry.cpp.
namespace symfuse::ops {

using Table = std::vector<Operator>;

}  // namespace symfuse::ops
