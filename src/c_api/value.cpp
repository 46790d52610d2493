// Between the C API's values and the core's.
#include "c_api/value.h"

#include <algorithm>
#include <cstring>

#include "base/algorithm.h"
#include "base/dtype.h"
#include "symfuse/device.h"
#include "symfuse/map.h"

namespace symfuse::c_api {
namespace {

Tensor unpacked(const Tensor& packed) {
  const int bits = info(packed.dtype()).bits;
  const auto* from = static_cast<const uint8_t*>(packed.data());
  Tensor result(packed.dtype(), packed.shape());
  int64_t at = 0;
  for (uint8_t& element : result.elements<uint8_t>()) {
    element = (from[at / 8] >> at % 8) & ((1 << bits) - 1);
    at += bits;
  }
  return result;
}

Tensor packed(const Tensor& tensor) {
  const int bits = info(tensor.dtype()).bits;
  Tensor result(tensor.dtype(), tensor.shape());
  const auto bytes = result.elements<uint8_t>();
  std::ranges::fill(bytes, 0);
  int64_t at = 0;
  for (const uint8_t element : tensor.elements<uint8_t>()) {
    bytes[at / 8] |= (element & ((1 << bits) - 1)) << at % 8;
    at += bits;
  }
  return result;
}

Tensor to_core_tensor(const OrtValue& value) {
  const Tensor& tensor = tensor_of(value);
  if (tensor.placement() != Placement::Host) return tensor;
  if (is_packed(tensor.dtype())) return unpacked(tensor);
  const size_t alignment = std::min(element_size(tensor.dtype()), alignof(int64_t));
  return reinterpret_cast<uintptr_t>(tensor.data()) % alignment == 0 ? tensor : Tensor::copy_of(tensor.view());
}

Map to_core_map(const OrtValue& map) { return {map.items[0].tensor, map.items[1].tensor}; }

OrtValue from_core_tensor(Tensor tensor) {
  if (to_element_type(tensor.dtype()) == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED) {
    fail(ErrorCode::Unsupported, "the C API has no tensors of {}", to_string(tensor.dtype()));
  }
  if (!is_packed(tensor.dtype())) return {ONNX_TYPE_TENSOR, std::move(tensor)};
  if (tensor.placement() != Placement::Host) refuse_on_device(tensor.dtype());
  return {ONNX_TYPE_TENSOR, packed(tensor)};
}

/// The positions of the keys in rising order, without those that repeat an earlier one.
template <typename Key>
std::vector<int> sorted_positions(const Tensor& tensor) {
  const auto keys = tensor.elements<Key>();
  std::vector<int> order = iota_range(0, count_of(keys));
  std::sort(order.begin(), order.end(), [&](int a, int b) { return std::tie(keys[a], a) < std::tie(keys[b], b); });
  order.erase(std::unique(order.begin(), order.end(), [&](int a, int b) { return keys[a] == keys[b]; }), order.end());
  return order;
}

OrtValue gathered(const Tensor& tensor, const std::vector<int>& positions) {
  Tensor result(tensor.dtype(), {std::ssize(positions)});
  const size_t size = element_size(tensor.dtype());
  for (size_t k = 0; k < positions.size(); ++k) {
    if (tensor.dtype() == DType::String) {
      result.elements<std::string>()[k] = tensor.elements<std::string>()[positions[k]];
    } else {
      std::memcpy(static_cast<char*>(result.data()) + k * size, static_cast<char*>(tensor.data()) + positions[k] * size,
                  size);
    }
  }
  return {ONNX_TYPE_TENSOR, std::move(result)};
}

}  // namespace

// The C API numbers the types as ONNX does, up to the 2-bit ones.
ONNXTensorElementDataType to_element_type(DType dtype) {
  if (dtype == DType::UInt2) return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2;
  if (dtype == DType::Int2) return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2;
  return static_cast<ONNXTensorElementDataType>(dtype <= DType::Float4E2M1 ? dtype : DType::Undefined);
}

DType from_element_type(ONNXTensorElementDataType type) {
  const auto number = static_cast<int>(type);
  if (number == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::UInt2;
  if (number == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::Int2;
  if (number > 0 && number <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1) return static_cast<DType>(number);
  fail(ErrorCode::InvalidArgument, "{} is no element type that is known here", number);
}

bool is_packed(DType dtype) {
  return contains(std::array{DType::Int4, DType::UInt4, DType::Float4E2M1, DType::Int2, DType::UInt2}, dtype);
}

size_t stored_bytes(DType dtype, int64_t count) {
  return is_packed(dtype) ? ceil_div(count, 8 / info(dtype).bits) : count * element_size(dtype);
}

const Tensor& tensor_of(const OrtValue& value) {
  if (value.kind == ONNX_TYPE_TENSOR) return value.tensor;
  const char* found = value.kind == ONNX_TYPE_MAP ? "a map" : "a sequence";
  fail(ErrorCode::InvalidArgument, "expected a tensor, but got {}",
       value.kind == ONNX_TYPE_UNKNOWN ? "nothing" : found);
}

const Tensor& host_tensor_of(const OrtValue& value) {
  if (tensor_of(value).placement() == Placement::Host) return value.tensor;
  fail(ErrorCode::InvalidArgument, "expected a tensor on the CPU, but it is on a device");
}

void refuse_on_device(DType dtype) {
  fail(ErrorCode::Unsupported, "the C API has no tensors of {} on a device", to_string(dtype));
}

OrtValue make_map(const Tensor& keys, const Tensor& values) {
  if ((keys.dtype() != DType::Int64 && keys.dtype() != DType::String) || is_packed(values.dtype()) || keys.rank() > 1 ||
      values.rank() > 1 || keys.element_count() != values.element_count()) {
    fail(ErrorCode::InvalidArgument,
         "expected a vector of int64 or string keys and as many values, but got {}{} and {}{}", to_string(keys.dtype()),
         shape_text(keys.shape()), to_string(values.dtype()), shape_text(values.shape()));
  }
  const auto order =
      keys.dtype() == DType::Int64 ? sorted_positions<int64_t>(keys) : sorted_positions<std::string>(keys);
  return {.kind = ONNX_TYPE_MAP, .items = {gathered(keys, order), gathered(values, order)}};
}

OrtValue deep_copy(const OrtValue& value) {
  OrtValue copy{.kind = value.kind, .items = mapped(value.items, deep_copy), .element = value.element};
  if (value.kind == ONNX_TYPE_TENSOR) {
    copy.tensor = Tensor(value.tensor.dtype(), value.tensor.shape());
    copy_elements(value.tensor, copy.tensor);
  }
  return copy;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
    fail(ErrorCode::InvalidArgument, "it is {}{}, but its buffer is {}{}", to_string(from.dtype()),
         shape_text(from.shape()), to_string(to.dtype()), shape_text(to.shape()));
  }
  if (from.placement() != Placement::Host || to.placement() != Placement::Host) return copy_tensor(from, to);
  if (from.element_count() == 0 || from.data() == to.data()) return;
  if (from.dtype() == DType::String) {
    std::ranges::copy(from.elements<std::string>(), to.elements<std::string>().begin());
  } else {
    std::memmove(to.data(), from.data(), stored_bytes(from.dtype(), from.element_count()));
  }
}

Datum to_datum(const OrtValue& value) {
  if (value.kind == ONNX_TYPE_TENSOR) return to_core_tensor(value);
  if (value.kind == ONNX_TYPE_MAP) return from_map(to_core_map(value));
  if (value.kind != ONNX_TYPE_SEQUENCE) return {};
  const bool has_maps = !value.items.empty() && value.items[0].kind == ONNX_TYPE_MAP;
  return has_maps ? from_maps(mapped(value.items, to_core_map)) : Datum(mapped(value.items, to_core_tensor));
}

OrtValue from_datum(Datum datum, const ValueInfo* declared) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) return from_core_tensor(std::move(*tensor));
  const auto* sequence = std::get_if<Sequence>(&datum);
  if (sequence == nullptr) return {};
  const auto from_core_map = [](const Map& map) { return make_map(map.keys, map.values); };
  const bool has_maps = holds_maps(datum);
  if (has_maps && sequence->front().rank() == 1) return from_core_map(to_map(datum));
  return {.kind = ONNX_TYPE_SEQUENCE,
          .items = has_maps ? mapped(to_maps(datum), from_core_map) : mapped(*sequence, from_core_tensor),
          .element = declared != nullptr ? declared->dtype : DType::Undefined};
}

}  // namespace symfuse::c_api
