#pragma once

#include <vector>

#include "symfuse/export.h"
#include "symfuse/tensor.h"

/// ONNX's maps. A `Datum` carries them as a `Sequence` whose tensors differ in type, as those of no ONNX sequence do.
/// `ValueInfo::map_key` tells which inputs and outputs are maps.
namespace symfuse {

/// Two vectors of one length. The keys are int64 or strings, and the values are of another type.
struct Map {
  Tensor keys;
  Tensor values;
};

/// These share the maps' elements.
SYMFUSE_API Datum from_map(const Map& map);
SYMFUSE_API Datum from_maps(const std::vector<Map>& maps);

/// Whether the value is a map, or a sequence of maps.
SYMFUSE_API bool holds_maps(const Datum& value);

/// These share the value's elements. A value of another kind is INVALID_ARGUMENT.
SYMFUSE_API Map to_map(const Datum& value);
SYMFUSE_API std::vector<Map> to_maps(const Datum& value);

}  // namespace symfuse
