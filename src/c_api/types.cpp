// The types and shapes of values, and those that a model declares.
#include "c_api/types.h"

#include <algorithm>
#include <memory>

#include "base/algorithm.h"
#include "base/memory.h"
#include "c_api/value.h"

struct OrtTensorTypeAndShapeInfo {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  std::vector<symfuse::DimensionInfo> shape;
  bool has_shape = true;
};

// Each is the type that contains another, seen as its kind.
struct OrtSequenceTypeInfo {};
struct OrtMapTypeInfo {};
struct OrtOptionalTypeInfo {};

struct OrtTypeInfo : OrtSequenceTypeInfo, OrtMapTypeInfo, OrtOptionalTypeInfo {
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  OrtTensorTypeAndShapeInfo tensor;  // for a map, the type of its keys
  std::shared_ptr<const OrtTypeInfo> contents;
};

namespace symfuse::c_api {
namespace {

OrtTypeInfo containing(ONNXType kind, OrtTypeInfo contents, DType keys = DType::Undefined) {
  return {
      .kind = kind, .tensor = {to_element_type(keys)}, .contents = std::make_shared<OrtTypeInfo>(std::move(contents))};
}

OrtTypeInfo unshaped(DType dtype) { return {.kind = ONNX_TYPE_TENSOR, .tensor = {to_element_type(dtype), {}, false}}; }

OrtTensorTypeAndShapeInfo type_and_shape(const Tensor& tensor) {
  return {to_element_type(tensor.dtype()), mapped(tensor.shape(), [](int64_t size) { return DimensionInfo{size}; })};
}

OrtTypeInfo type_of(const OrtValue& value) {
  if (value.kind == ONNX_TYPE_TENSOR) return {.kind = value.kind, .tensor = type_and_shape(value.tensor)};
  if (value.kind == ONNX_TYPE_MAP) {
    return containing(value.kind, unshaped(value.items[1].tensor.dtype()), value.items[0].tensor.dtype());
  }
  if (value.kind != ONNX_TYPE_SEQUENCE) return {};
  if (value.items.empty()) return containing(value.kind, unshaped(value.element));
  const OrtValue& first = value.items[0];
  return containing(value.kind, first.kind == ONNX_TYPE_MAP ? type_of(first) : unshaped(first.tensor.dtype()));
}

template <typename Container>
OrtTypeInfo* new_contents(const Container& container) {
  return new OrtTypeInfo(*static_cast<const OrtTypeInfo&>(container).contents);
}

const OrtTypeInfo* if_of_kind(ONNXType kind, const OrtTypeInfo& type) { return type.kind == kind ? &type : nullptr; }

void define_shapes(Table& api) {
  using Shape = OrtTensorTypeAndShapeInfo;
  api.define(&OrtApi::CreateTensorTypeAndShapeInfo, [](Shape*& out) { out = new Shape; });
  api.release(&OrtApi::ReleaseTensorTypeAndShapeInfo);
  api.define(&OrtApi::GetTensorTypeAndShape,
             [](const OrtValue& value, Shape*& out) { out = new Shape(type_and_shape(tensor_of(value))); });
  api.define(&OrtApi::GetTensorElementTypeAndShapeDataReference,
             [](const OrtValue& value, ONNXTensorElementDataType& type, const int64_t*& sizes, size_t& rank) {
               type = to_element_type(tensor_of(value).dtype());
               rank = value.tensor.shape().size();
               sizes = rank > 0 ? value.tensor.shape().data() : nullptr;
             });
  api.define(&OrtApi::SetTensorElementType, [](Shape& info, ONNXTensorElementDataType type) { info.type = type; });
  api.define(&OrtApi::GetTensorElementType, [](const Shape& info, ONNXTensorElementDataType& out) { out = info.type; });
  api.define(&OrtApi::TensorTypeAndShape_HasShape, [](const Shape& info) { return info.has_shape; });
  api.define(&OrtApi::GetDimensionsCount, [](const Shape& info, size_t& out) { out = info.shape.size(); });
  api.define(&OrtApi::SetDimensions, [](Shape& info, const int64_t* sizes, size_t rank) {
    info.shape.resize(array_of(sizes, rank, "sizes").size());
    for (size_t k = 0; k < rank; ++k) info.shape[k].size = sizes[k];
    info.has_shape = true;
  });
  api.define(&OrtApi::SetSymbolicDimensions, [](Shape& info, const char** names, size_t rank) {
    info.shape.resize(std::max(info.shape.size(), filled_array_of(names, rank, "names").size()));
    for (size_t k = 0; k < rank; ++k) info.shape[k].name = names[k];
    info.has_shape = true;
  });
  api.define(&OrtApi::GetDimensions, [](const Shape& info, int64_t* sizes, size_t count) {
    auto next = room_for(info.shape.size(), sizes, count, "sizes").begin();
    for (const DimensionInfo& dimension : info.shape) *next++ = std::max<int64_t>(dimension.size, -1);
  });
  api.define(&OrtApi::GetSymbolicDimensions, [](const Shape& info, const char** names, size_t count) {
    auto next = room_for(info.shape.size(), names, count, "names").begin();
    for (const DimensionInfo& dimension : info.shape) *next++ = dimension.name.c_str();
  });
  api.define(&OrtApi::GetTensorShapeElementCount, [](const Shape& info, size_t& out) {
    const auto sizes = mapped(info.shape, [](const DimensionInfo& dimension) { return dimension.size; });
    out = any_of(sizes, [](int64_t size) { return size < 0; }) ? -1 : checked_element_count(sizes);
  });
}

}  // namespace

OrtTypeInfo* new_type_info(const ValueInfo& declared) {
  OrtTypeInfo type = unshaped(declared.dtype);
  if (declared.shape) type.tensor = {type.tensor.type, *declared.shape};
  if (declared.map_key != DType::Undefined) type = containing(ONNX_TYPE_MAP, type, declared.map_key);
  if (declared.sequence) type = containing(ONNX_TYPE_SEQUENCE, type);
  if (declared.optional) type = containing(ONNX_TYPE_OPTIONAL, type);
  return new OrtTypeInfo(std::move(type));
}

void define_types(Table& api) {
  using Info = const OrtTypeInfo&;
  define_shapes(api);
  api.define(&OrtApi::GetTypeInfo, [](const OrtValue& value, OrtTypeInfo*& out) {
    out = value.kind != ONNX_TYPE_UNKNOWN ? new OrtTypeInfo(type_of(value)) : nullptr;
  });
  api.release(&OrtApi::ReleaseTypeInfo);
  api.define(&OrtApi::GetOnnxTypeFromTypeInfo, [](Info type, ONNXType& out) { out = type.kind; });
  api.define(&OrtApi::CastTypeInfoToTensorInfo, [](Info type, const OrtTensorTypeAndShapeInfo*& out) {
    out = type.kind == ONNX_TYPE_TENSOR ? &type.tensor : nullptr;
  });
  api.define(&OrtApi::CastTypeInfoToSequenceTypeInfo,
             [](Info type, const OrtSequenceTypeInfo*& out) { out = if_of_kind(ONNX_TYPE_SEQUENCE, type); });
  api.define(&OrtApi::CastTypeInfoToMapTypeInfo,
             [](Info type, const OrtMapTypeInfo*& out) { out = if_of_kind(ONNX_TYPE_MAP, type); });
  api.define(&OrtApi::CastTypeInfoToOptionalTypeInfo,
             [](Info type, const OrtOptionalTypeInfo*& out) { out = if_of_kind(ONNX_TYPE_OPTIONAL, type); });
  api.define(&OrtApi::GetSequenceElementType,
             [](const OrtSequenceTypeInfo& sequence, OrtTypeInfo*& out) { out = new_contents(sequence); });
  api.define(&OrtApi::GetMapValueType, [](const OrtMapTypeInfo& map, OrtTypeInfo*& out) { out = new_contents(map); });
  api.define(&OrtApi::GetMapKeyType, [](const OrtMapTypeInfo& map, ONNXTensorElementDataType& out) {
    out = static_cast<Info>(map).tensor.type;
  });
  api.define(&OrtApi::GetOptionalContainedTypeInfo,
             [](const OrtOptionalTypeInfo& optional, OrtTypeInfo*& out) { out = new_contents(optional); });
}

}  // namespace symfuse::c_api
