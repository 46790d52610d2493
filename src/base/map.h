#pragma once

#include "symfuse/map.h"

/// Inside its Sequence, a map is its values followed by its keys. A sequence of maps is any number of such pairs whose
/// values are matrices, with a row for each map that has those keys.
namespace symfuse {

/// Whether the value is well formed as one map, or else as a sequence of them.
bool is_map(const Datum& value);
bool is_map_sequence(const Datum& value);

}  // namespace symfuse
