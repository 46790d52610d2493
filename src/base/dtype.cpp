#include "base/dtype.h"

#include <array>
#include <string>

namespace symfuse {
namespace {

using enum TypeClass;
using enum FloatSpecials;

// In the order of DType.
constexpr std::array<TypeInfo, 29> kTypes = {{
    {"undefined", "undefined", Other, 0},
    {"float32", "float", Float, 32, 23, 127, InfinityAndNan},
    {"uint8", "uint8", Unsigned, 8},
    {"int8", "int8", Signed, 8},
    {"uint16", "uint16", Unsigned, 16},
    {"int16", "int16", Signed, 16},
    {"int32", "int32", Signed, 32},
    {"int64", "int64", Signed, 64},
    {"string", "string", Other, 8 * sizeof(std::string)},
    {"bool", "bool", Bool, 8},
    {"float16", "float16", Float, 16, 10, 15, InfinityAndNan},
    {"float64", "double", Float, 64, 52, 1023, InfinityAndNan},
    {"uint32", "uint32", Unsigned, 32},
    {"uint64", "uint64", Unsigned, 64},
    {"complex64", "complex64", Other, 64},
    {"complex128", "complex128", Other, 128},
    {"bfloat16", "bfloat16", Float, 16, 7, 127, InfinityAndNan},
    {"float8_e4m3fn", "float8e4m3fn", Float, 8, 3, 7, NanAtTop},
    {"float8_e4m3fnuz", "float8e4m3fnuz", Float, 8, 3, 8, NanAtMinusZero},
    {"float8_e5m2", "float8e5m2", Float, 8, 2, 15, InfinityAndNan},
    {"float8_e5m2fnuz", "float8e5m2fnuz", Float, 8, 2, 16, NanAtMinusZero},
    {"uint4", "uint4", Unsigned, 4},
    {"int4", "int4", Signed, 4},
    {"float4_e2m1fn", "float4e2m1", Float, 4, 1, 1, None},
    {"float8_e8m0fnu", "float8e8m0", Float, 8, 0, 127, NanAtTop},
    {"uint2", "uint2", Unsigned, 2},
    {"int2", "int2", Signed, 2},
    {"float6_e2m3fn", "float6e2m3", Float, 6, 3, 1, None},
    {"float6_e3m2fn", "float6e3m2", Float, 6, 2, 3, None},
}};

}  // namespace

const TypeInfo& info(DType type) {
  const auto index = static_cast<size_t>(type);
  return kTypes[index < kTypes.size() ? index : 0];
}

std::string_view to_string(DType type) { return info(type).name; }

size_t element_size(DType type) { return (info(type).bits + 7) / 8; }

std::optional<DType> dtype_from_name(std::string_view name) {
  for (size_t index = 1; index < kTypes.size(); ++index) {
    if (kTypes[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

std::optional<DType> dtype_from_onnx(int64_t number) {
  if (number < 1 || number >= static_cast<int64_t>(kTypes.size())) return std::nullopt;
  return static_cast<DType>(number);
}

DType compute_type(DType type) {
  const int bits = info(type).bits;
  if (is_float(type) && bits < 32) return DType::Float32;
  if (is_integer(type) && bits < 8) return is_signed(type) ? DType::Int8 : DType::UInt8;
  return type;
}

}  // namespace symfuse
