#pragma once

#include <vector>

#include "fusion/fusion.h"

namespace symfuse::fusion {

/// Makes one kernel of many that differ only in where they start to read their inputs, such as the steps of an
/// unrolled recurrence. Those starts become size variables.
void share_across_starts(std::vector<KernelOrCall>& steps);

}  // namespace symfuse::fusion
