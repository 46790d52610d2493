#include "base/map.h"

#include "base/error.h"
#include "base/signature.h"

namespace symfuse {
namespace {

bool is_pair(const Tensor& values, const Tensor& keys, int rank) {
  return (keys.dtype() == DType::Int64 || keys.dtype() == DType::String) && values.dtype() != keys.dtype() &&
         keys.rank() == 1 && values.rank() == rank && values.shape().back() == keys.element_count();
}

}  // namespace

bool is_map(const Datum& value) {
  const auto* parts = std::get_if<Sequence>(&value);
  return parts != nullptr && parts->size() == 2 && is_pair(parts->front(), parts->back(), 1);
}

bool is_map_sequence(const Datum& value) {
  const auto* parts = std::get_if<Sequence>(&value);
  if (parts == nullptr || parts->size() % 2 != 0) return false;
  for (size_t k = 0; k < parts->size(); k += 2) {
    if (!is_pair((*parts)[k], (*parts)[k + 1], 2)) return false;
  }
  return true;
}

bool holds_maps(const Datum& value) {
  return is_map(value) || (is_map_sequence(value) && !std::get<Sequence>(value).empty());
}

Datum from_map(const Map& map) {
  if (!is_pair(map.values, map.keys, 1)) {
    fail(ErrorCode::InvalidArgument,
         "expected a vector of int64 or string keys and as many values of another type, but got {} and {}",
         describe(map.keys), describe(map.values));
  }
  return Sequence{map.values, map.keys};
}

Datum from_maps(const std::vector<Map>& maps) {
  Sequence parts;
  for (const Map& map : maps) {
    from_map(map);
    parts.push_back(map.values.reshaped({1, map.values.element_count()}));
    parts.push_back(map.keys);
  }
  return parts;
}

Map to_map(const Datum& value) {
  if (!is_map(value)) fail(ErrorCode::InvalidArgument, "expected a map, but got {}", describe(value));
  return {std::get<Sequence>(value)[1], std::get<Sequence>(value)[0]};
}

std::vector<Map> to_maps(const Datum& value) {
  if (!is_map_sequence(value)) {
    fail(ErrorCode::InvalidArgument, "expected a sequence of maps, but got {}", describe(value));
  }
  const auto& parts = std::get<Sequence>(value);
  std::vector<Map> maps;
  for (size_t k = 0; k < parts.size(); k += 2) {
    const Tensor& rows = parts[k];
    const int64_t width = rows.shape()[1];
    for (int64_t row = 0; row < rows.shape()[0]; ++row) {
      char* first = static_cast<char*>(rows.data()) + row * width * element_size(rows.dtype());
      maps.push_back({parts[k + 1], Tensor(rows.dtype(), {width}, first, rows.owner())});
    }
  }
  return maps;
}

}  // namespace symfuse
