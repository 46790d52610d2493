#pragma once

#include <vector>

#include "c_api/table.h"
#include "symfuse/graph_info.h"
#include "symfuse/tensor.h"

/// Copies share their elements.
struct OrtValue {
  ONNXType kind = ONNX_TYPE_UNKNOWN;  // which stands for an empty optional
  /// Elements narrower than a byte are packed, as the C API has them, so `byte_size()` is too large for those.
  symfuse::Tensor tensor;
  std::vector<OrtValue> items;  // of a sequence; or a map's sorted keys, and its values
  /// What a sequence holds, if it is empty.
  symfuse::DType element = symfuse::DType::Undefined;
};

namespace symfuse::c_api {

/// UNDEFINED for a type that the C API has no number for.
ONNXTensorElementDataType to_element_type(DType dtype);
DType from_element_type(ONNXTensorElementDataType type);

/// Whether several elements share a byte in the C API, where the core gives each its own.
bool is_packed(DType dtype);
/// For strings, and for packed elements.
[[noreturn]] void refuse_on_device(DType dtype);
size_t stored_bytes(DType dtype, int64_t count);

/// Refuses a value of another kind.
const Tensor& tensor_of(const OrtValue& value);
/// Refuses a tensor on a device too.
const Tensor& host_tensor_of(const OrtValue& value);
/// From two vectors of one length, whose elements are copied.
OrtValue make_map(const Tensor& keys, const Tensor& values);
/// Lies on the host, and shares no memory with the original.
OrtValue deep_copy(const OrtValue& value);
/// Refuses tensors that differ in type or shape.
void copy_elements(const Tensor& from, const Tensor& to);

/// Shares the elements, unless they are packed or misaligned.
Datum to_datum(const OrtValue& value);
/// `declared` is null for a value that is no output of the graph.
OrtValue from_datum(Datum datum, const ValueInfo* declared);

}  // namespace symfuse::c_api
