#include "base/scalar.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace symfuse {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A floating-point format of up to 16 bits with a sign.
class SmallFloat {
 public:
  explicit SmallFloat(DType type) : format_(info(type)), sign_(uint64_t{1} << (format_.bits - 1)) {}

  uint64_t largest() const {
    switch (format_.specials) {
      case FloatSpecials::InfinityAndNan: return sign_ - 1 - implicit_one();
      case FloatSpecials::NanAtTop: return sign_ - 2;
      default: return sign_ - 1;
    }
  }

  double decode(uint64_t stored) const {
    const uint64_t magnitude = stored & (sign_ - 1);
    const double sign = (stored & sign_) != 0 ? -1.0 : 1.0;
    if (format_.specials == FloatSpecials::NanAtMinusZero && stored == sign_) return kNan;
    if (magnitude > largest()) {
      const bool infinite = format_.specials == FloatSpecials::InfinityAndNan && magnitude == largest() + 1;
      return std::copysign(infinite ? kInfinity : kNan, sign);
    }
    const int exponent = static_cast<int>(magnitude >> format_.mantissa_bits);
    const uint64_t mantissa = (magnitude & (implicit_one() - 1)) | (exponent > 0 ? implicit_one() : 0);
    return sign * std::ldexp(static_cast<double>(mantissa),
                             std::max(exponent, 1) - format_.exponent_bias - format_.mantissa_bits);
  }

  uint64_t encode(double value) const {
    const uint64_t sign = std::signbit(value) ? sign_ : 0;
    if (std::isnan(value)) return nan(sign);
    const uint64_t magnitude = std::isinf(value) ? sign_ : rounded_magnitude(std::fabs(value));
    if (magnitude > largest()) {
      if (format_.specials == FloatSpecials::InfinityAndNan) return sign | (largest() + 1);
      return format_.specials == FloatSpecials::None ? sign | largest() : nan(sign);
    }
    return magnitude == 0 && format_.specials == FloatSpecials::NanAtMinusZero ? 0 : sign | magnitude;
  }

 private:
  uint64_t implicit_one() const { return uint64_t{1} << format_.mantissa_bits; }

  uint64_t nan(uint64_t sign) const {
    switch (format_.specials) {
      case FloatSpecials::InfinityAndNan: return sign | (largest() + 1) | (implicit_one() >> 1);
      case FloatSpecials::NanAtTop: return sign | (sign_ - 1);
      default: return sign_;
    }
  }

  uint64_t rounded_magnitude(double value) const {
    if (value == 0) return 0;
    const int exponent = std::max(std::ilogb(value), 1 - format_.exponent_bias);
    const double steps = std::nearbyint(std::ldexp(value, format_.mantissa_bits - exponent));
    // A mantissa that rounds up to the next power of two carries into the exponent by itself.
    return (static_cast<uint64_t>(exponent + format_.exponent_bias - 1) << format_.mantissa_bits) +
           static_cast<uint64_t>(steps);
  }

  const TypeInfo& format_;
  uint64_t sign_;
};

constexpr uint64_t kPowerOfTwoNan = 255;
constexpr int kPowerOfTwoBias = 127;

uint64_t encode_power_of_two(double value) {
  if (!std::isfinite(value)) return kPowerOfTwoNan;
  if (value == 0) return 0;
  const int exponent = std::ilogb(value) + (std::ldexp(std::fabs(value), -std::ilogb(value)) >= 1.5 ? 1 : 0);
  return std::clamp<int>(exponent + kPowerOfTwoBias, 0, kPowerOfTwoNan);
}

Scalar wrap_integer(uint64_t value, DType type) {
  const int unused = 64 - info(type).bits;
  value <<= unused;
  return is_signed(type) ? static_cast<int64_t>(value) >> unused : static_cast<int64_t>(value >> unused);
}

uint64_t truncate_float(double value, DType to) {
  if (std::isnan(value)) return 0;
  if (to == DType::UInt64 && value >= 0) return value >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(value);
  if (value >= 0x1p63) return INT64_MAX;
  return static_cast<int64_t>(std::max(value, -0x1p63));
}

template <typename Float>
double integer_to_float(Scalar value, DType from) {
  return from == DType::UInt64 ? static_cast<Float>(static_cast<uint64_t>(value)) : static_cast<Float>(value);
}

}  // namespace

Scalar decode_scalar(uint64_t stored, DType type) {
  switch (type) {
    case DType::Bool: return (stored & 0xff) != 0 ? 1 : 0;
    case DType::Float64: return static_cast<Scalar>(stored);
    case DType::Float32: return float_bits(std::bit_cast<float>(static_cast<uint32_t>(stored)));
    case DType::Float8E8M0:
      return float_bits(stored == kPowerOfTwoNan ? kNan : std::ldexp(1.0, static_cast<int>(stored) - kPowerOfTwoBias));
    default: return is_float(type) ? float_bits(SmallFloat(type).decode(stored)) : wrap_integer(stored, type);
  }
}

uint64_t encode_scalar(Scalar value, DType type) {
  switch (type) {
    case DType::Float64: return value;
    case DType::Float32: return std::bit_cast<uint32_t>(static_cast<float>(float_value(value)));
    case DType::Float8E8M0: return encode_power_of_two(float_value(value));
    default: break;
  }
  if (is_float(type)) return SmallFloat(type).encode(float_value(value));
  return static_cast<uint64_t>(value) & (UINT64_MAX >> (64 - info(type).bits));
}

Scalar convert(Scalar value, DType from, DType to) {
  if (from == to) return value;
  if (to == DType::Bool) return (is_float(from) ? float_value(value) != 0 : value != 0) ? 1 : 0;
  if (!is_float(to)) return wrap_integer(is_float(from) ? truncate_float(float_value(value), to) : value, to);
  if (!is_float(from)) {
    value =
        float_bits(to == DType::Float64 ? integer_to_float<double>(value, from) : integer_to_float<float>(value, from));
  }
  return decode_scalar(encode_scalar(value, to), to);
}

Scalar load_scalar(const void* elements, int64_t index, DType type) {
  const size_t size = element_size(type);
  uint64_t stored = 0;
  std::memcpy(&stored, static_cast<const char*>(elements) + index * size, size);
  return decode_scalar(stored, type);
}

void store_scalar(void* elements, int64_t index, DType type, Scalar value) {
  const size_t size = element_size(type);
  const uint64_t stored = encode_scalar(value, type);
  std::memcpy(static_cast<char*>(elements) + index * size, &stored, size);
}

Scalar highest_scalar(DType type) {
  switch (type) {
    case DType::Bool: return 1;
    case DType::Float64: return float_bits(std::numeric_limits<double>::max());
    case DType::Float32: return float_bits(std::numeric_limits<float>::max());
    case DType::Float8E8M0: return decode_scalar(kPowerOfTwoNan - 1, type);
    default: break;
  }
  if (is_float(type)) return decode_scalar(SmallFloat(type).largest(), type);
  return static_cast<Scalar>(UINT64_MAX >> (64 - info(type).bits + (is_signed(type) ? 1 : 0)));
}

Scalar lowest_scalar(DType type) {
  if (type == DType::Float8E8M0) return decode_scalar(0, type);
  if (is_float(type)) return float_bits(-float_value(highest_scalar(type)));
  return is_signed(type) ? -highest_scalar(type) - 1 : 0;
}

}  // namespace symfuse
