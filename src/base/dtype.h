#pragma once

#include <optional>
#include <string_view>

#include "symfuse/dtype.h"

namespace symfuse {

enum class TypeClass : uint8_t { Other, Bool, Signed, Unsigned, Float };

/// Which special values a floating-point format has.
enum class FloatSpecials : uint8_t {
  InfinityAndNan,  // as in IEEE 754
  NanAtTop,        // no infinity; all magnitude bits set is NaN
  NanAtMinusZero,  // no infinity and no -0
  None,
};

struct TypeInfo {
  std::string_view name;
  std::string_view onnx_name;  // as in "tensor(float)"
  TypeClass type_class = TypeClass::Other;
  int bits = 0;
  int mantissa_bits = 0;
  int exponent_bias = 0;
  FloatSpecials specials = FloatSpecials::None;
};

const TypeInfo& info(DType type);
std::optional<DType> dtype_from_name(std::string_view name);
std::optional<DType> dtype_from_onnx(int64_t number);

inline bool is_float(DType type) { return info(type).type_class == TypeClass::Float; }
inline bool is_signed(DType type) { return info(type).type_class == TypeClass::Signed; }
inline bool is_unsigned(DType type) { return info(type).type_class == TypeClass::Unsigned; }
inline bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }
/// Bool, integers and floats: the types that kernels handle.
inline bool is_numeric(DType type) { return info(type).type_class != TypeClass::Other; }

/// The type that arithmetic on `type` is done in: float32 for narrower floats, a byte for narrower integers.
DType compute_type(DType type);

}  // namespace symfuse
