// Steps that make and read maps.
#include <cstring>
#include <map>
#include <string>
#include <unordered_map>

#include "base/algorithm.h"
#include "base/map.h"
#include "base/scalar.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

using Key = std::variant<int64_t, std::string>;

Key key_at(const Tensor& keys, int64_t k) {
  if (keys.dtype() == DType::String) return keys.elements<std::string>()[k];
  return load_scalar(keys.data(), k, DType::Int64);
}

Map map_operand(Operands operands, DType key_type) {
  Map map = to_map(operands[0]);
  if (map.keys.dtype() != key_type) {
    fail(ErrorCode::InvalidArgument, "expected a map with {} keys, but got {}", to_string(key_type),
         to_string(map.keys.dtype()));
  }
  return map;
}

/// Of zeros, or of empty strings.
Tensor blank_row(DType dtype, int64_t width, const RunContext& context) {
  Tensor row = context.allocate(dtype, {1, width});
  if (dtype != DType::String && width > 0) std::memset(row.data(), 0, row.byte_size());
  return row;
}

Results zip_maps(Operands operands, const RunContext& /*context*/) {
  Results results;
  results.emplace_back(Sequence{tensor_at(operands, 0).owned(), tensor_at(operands, 1).owned()});
  return results;
}

class ValuesForKeys {
 public:
  explicit ValuesForKeys(const Attributes& attributes) : key_type_(attributes.get<Tensor>("keys").dtype()) {
    const auto& keys = attributes.get<Tensor>("keys");
    for (int64_t k = 0; k < keys.element_count(); ++k) columns_.emplace(key_at(keys, k), k);
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Map map = map_operand(operands, key_type_);
    const Tensor row = blank_row(map.values.dtype(), std::ssize(columns_), context);
    for (int64_t k = 0; k < map.keys.element_count(); ++k) {
      for (auto [column, end] = columns_.equal_range(key_at(map.keys, k)); column != end; ++column) {
        copy_elements(row, column->second, map.values, k, 1);
      }
    }
    return {row};
  }

 private:
  DType key_type_;
  std::unordered_multimap<Key, int64_t> columns_;
};

/// The values in the order of their keys. With a width, each lies at its key.
class CastMap {
 public:
  explicit CastMap(const Attributes& attributes)
      : to_(static_cast<DType>(attributes.get<int64_t>("to"))),
        width_(attributes.get<int64_t>("width")),
        parse_(make_library_step("parse_numbers", attributes, {})) {}

  Results operator()(Operands operands, const RunContext& context) const {
    const Map map = map_operand(operands, DType::Int64);
    std::map<int64_t, int64_t> entries;
    for (int64_t k = 0; k < map.keys.element_count(); ++k) entries[std::get<int64_t>(key_at(map.keys, k))] = k;
    const Tensor values = converted(map.values, context);
    const Tensor row = blank_row(to_, width_ < 0 ? std::ssize(entries) : width_, context);
    // ONNX leaves the texts open. This is what ONNX Runtime writes.
    if (to_ == DType::String) std::ranges::fill(row.elements<std::string>(), "0.f");
    int64_t next = 0;
    for (const auto& [key, k] : entries) {
      if (width_ >= 0 && key < 0) fail(ErrorCode::InvalidArgument, "a sparse map cannot have the key {}", key);
      if (width_ < 0 || key < width_) copy_elements(row, width_ < 0 ? next++ : key, values, k, 1);
    }
    return {row};
  }

 private:
  Tensor converted(const Tensor& values, const RunContext& context) const {
    const DType from = values.dtype();
    if (from == to_) return values;
    if (from == DType::String) return std::get<Tensor>(parse_(Results{values}, context)[0]);
    if (!is_numeric(from)) fail(ErrorCode::InvalidArgument, "cannot cast a map of {}", to_string(from));
    Tensor result = context.allocate(to_, values.shape());
    for (int64_t k = 0; k < values.element_count(); ++k) {
      const Scalar value = load_scalar(values.data(), k, from);
      if (to_ == DType::String) {
        result.elements<std::string>()[k] = format("{:f}", scalar_to_double(value, from));
      } else {
        store_scalar(result.data(), k, to_, convert(value, from, to_));
      }
    }
    return result;
  }

  DType to_;
  int64_t width_;  // negative if the map is dense
  LibraryStep parse_;
};

}  // namespace

LibraryTable map_steps() {
  return {
      {"cast_map", make_step<CastMap>},
      {"values_for_keys", make_step<ValuesForKeys>},
      {"zip_maps", make_step<zip_maps>},
  };
}

}  // namespace symfuse::runtime
