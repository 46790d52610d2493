#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "base/scalar_op.h"

namespace symfuse {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

TEST(Scalar, SmallFloatsHaveTheirPublishedEncodings) {
  const std::tuple<DType, double, uint64_t> cases[] = {
      {Float16, 1, 0x3c00},           {Float16, 65504, 0x7bff},  {Float16, 65519.99, 0x7bff},
      {Float16, 65520, 0x7c00},       {Float16, 0x1p-24, 1},     {Float16, 0x1p-25, 0},
      {Float16, -0.0, 0x8000},        {Float16, kNan, 0x7e00},   {BFloat16, 3.14159, 0x4049},
      {BFloat16, -kInfinity, 0xff80}, {BFloat16, 0x1p-133, 1},   {Float8E4M3FN, 448, 0x7e},
      {Float8E4M3FN, 464, 0x7e},      {Float8E4M3FN, 465, 0x7f}, {Float8E4M3FN, 0x1p-9, 1},
      {Float8E4M3FNUZ, 240, 0x7f},    {Float8E4M3FNUZ, -0.0, 0}, {Float8E4M3FNUZ, kInfinity, 0x80},
      {Float8E5M2, 57344, 0x7b},      {Float8E5M2, 61440, 0x7c}, {Float8E5M2FNUZ, 57344, 0x7f},
      {Float8E5M2FNUZ, 0x1p-17, 1},   {Float4E2M1, -6, 0xf},     {Float4E2M1, 100, 7},
      {Float4E2M1, 0.5, 1},           {Float6E2M3, 7.5, 0x1f},   {Float6E3M2, 28, 0x1f},
      {Float8E8M0, 1, 127},           {Float8E8M0, 3, 129},      {Float8E8M0, kNan, 255},
  };
  for (const auto& [type, value, bits] : cases) {
    EXPECT_EQ(encode_scalar(float_bits(value), type), bits) << to_string(type) << " " << value;
  }
}

TEST(Scalar, SmallFloatsRoundToTheNearestAndTiesToEven) {
  for (const DType type : {Float16, BFloat16, Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float4E2M1,
                           Float6E2M3, Float6E3M2}) {
    const auto encoded = [&](double value) { return encode_scalar(float_bits(value), type); };
    for (uint64_t bits = 0; bits < encode_scalar(highest_scalar(type), type); ++bits) {
      const double value = float_value(decode_scalar(bits, type));
      const double middle = (value + float_value(decode_scalar(bits + 1, type))) / 2;
      ASSERT_EQ(encoded(value), bits) << to_string(type);
      ASSERT_EQ(encoded(std::nextafter(middle, 0)), bits) << to_string(type);
      ASSERT_EQ(encoded(middle), bits + bits % 2) << to_string(type);
      ASSERT_EQ(encoded(std::nextafter(middle, kInfinity)), bits + 1) << to_string(type);
    }
  }
}

TEST(Scalar, FloatsTruncateAndIntegersWrap) {
  const std::tuple<double, DType, Scalar> cases[] = {
      {-2.9, Int32, -2},
      {300.5, UInt8, 44},
      {-1, UInt8, 255},
      {9, Int4, -7},
      {kNan, Int32, 0},
      {1e30, Int64, INT64_MAX},
      {-kInfinity, Int64, INT64_MIN},
      {0x1p63, UInt64, INT64_MIN},
      {1e30, UInt64, -1},
      {kNan, Bool, 1},
      {-0.0, Bool, 0},
      {0.25, Bool, 1},
  };
  for (const auto& [value, type, expected] : cases) EXPECT_EQ(scalar_from_double(value, type), expected) << value;
  EXPECT_EQ(float_value(convert(-1, UInt64, Float32)), 0x1p64);
  // Through a double, this would be rounded twice and go down.
  EXPECT_EQ(float_value(convert((int64_t{1} << 60) + (int64_t{1} << 36) + 1, Int64, Float32)), 0x1p60 + 0x1p37);
  EXPECT_EQ(convert(256, Int32, Bool), 1);
}

TEST(Scalar, IntegerFunctionsAreDefinedEverywhere) {
  using enum ScalarOp;
  const std::tuple<ScalarOp, DType, Scalar, Scalar, Scalar> cases[] = {
      {Div, Int32, -7, 2, -3},
      {Rem, Int32, -7, 2, -1},
      {Mod, Int32, -7, 2, 1},
      {Mod, Int32, 7, -2, -1},
      {Div, Int32, 7, 0, 0},
      {Rem, UInt8, 7, 0, 0},
      {Div, Int64, INT64_MIN, -1, INT64_MIN},
      {Mod, Int64, INT64_MIN, -1, 0},
      {Div, UInt64, -1, 2, INT64_MAX},
      {Abs, Int8, -128, 0, -128},
      {Pow, Int8, 3, 5, -13},
      {Pow, Int32, -1, -3, -1},
      {Pow, Int32, 2, -1, 0},
      {ShiftLeft, UInt8, 1, 8, 0},
      {ShiftRight, Int8, -5, 100, -1},
      {Not, Bool, 1, 0, 0},
  };
  for (const auto& [op, type, a, b, expected] : cases) {
    EXPECT_EQ(evaluate({op, type, type}, a, b), expected) << info(op).name << " " << a << " " << b;
  }
}

}  // namespace
}  // namespace symfuse
