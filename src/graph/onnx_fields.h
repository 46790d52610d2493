#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "base/protobuf.h"

/// The numbers that onnx.proto gives the fields that we read.
namespace symfuse::graph::onnx_field {

namespace model {
constexpr uint32_t kIrVersion = 1, kProducerName = 2, kDomain = 4, kModelVersion = 5, kDocString = 6, kGraph = 7,
                   kOpsetImport = 8, kMetadataProps = 14, kFunctions = 25;
}
namespace opset {
constexpr uint32_t kDomain = 1, kVersion = 2;
}
namespace function {
constexpr uint32_t kName = 1, kInput = 4, kOutput = 5, kNode = 7, kOpsetImport = 9, kDomain = 10, kAttributeProto = 11,
                   kOverload = 13;
}
namespace graph {
constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kDocString = 10, kInput = 11, kOutput = 12, kValueInfo = 13,
                   kSparseInitializer = 15;
}
namespace node {
constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7, kOverload = 8;
}
namespace attribute {
constexpr uint32_t kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7, kInts = 8,
                   kStrings = 9, kTensors = 10, kTypeProto = 14, kType = 20, kRefAttrName = 21, kSparseTensor = 22;
}
namespace value_info {
constexpr uint32_t kName = 1, kType = 2;
}
namespace type {
constexpr uint32_t kTensor = 1, kSequence = 4, kOptional = 9;
constexpr uint32_t kElemType = 1, kShape = 2;  // of the three above
constexpr uint32_t kMap = 5, kKeyType = 1, kValueType = 2;
constexpr uint32_t kDim = 1, kDimValue = 1, kDimParam = 2, kDimDenotation = 3;
}  // namespace type
namespace tensor {
constexpr uint32_t kDims = 1, kDataType = 2, kSegment = 3, kFloatData = 4, kInt32Data = 5, kStringData = 6,
                   kInt64Data = 7, kName = 8, kRawData = 9, kDoubleData = 10, kUInt64Data = 11, kExternalData = 13,
                   kDataLocation = 14;
}
namespace sparse_tensor {
constexpr uint32_t kValues = 1, kIndices = 2, kDims = 3;
}

/// The key and value of a StringStringEntryProto.
inline std::pair<std::string_view, std::string_view> read_string_pair(std::string_view message) {
  std::pair<std::string_view, std::string_view> pair;
  for (FieldReader fields(message); fields.next();) {
    if (fields.tag() <= 2) (fields.tag() == 1 ? pair.first : pair.second) = fields.bytes();
  }
  return pair;
}

}  // namespace symfuse::graph::onnx_field
