#pragma once

#include "schedule/schedule.h"

namespace symfuse::schedule {

/// A product with few weights takes little longer than its rows take to arrive from memory. This lets it fetch, while
/// it multiplies, what its own tile will write and read later, and the first operand of the next tile.
void prefetch_around_product(Group& group);

}  // namespace symfuse::schedule
