#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "symfuse/export.h"

namespace symfuse {

/// Element types, numbered as in ONNX. In memory, types narrower than a byte take the low bits of one byte each,
/// Bool is one byte, and String is a std::string.
enum class DType : uint8_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  Complex64 = 14,
  Complex128 = 15,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
  Float6E2M3 = 27,
  Float6E3M2 = 28,
};

/// The name that NumPy or ml_dtypes gives the type, such as "float32".
SYMFUSE_API std::string_view to_string(DType type);

/// Bytes that one element takes in memory.
SYMFUSE_API size_t element_size(DType type);

}  // namespace symfuse
