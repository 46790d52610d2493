#include "codegen/gpu/scalars.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/error.h"

namespace symfuse::codegen::gpu {
namespace {

bool is_wide(DType type) { return info(type).bits == 64; }
bool is_narrow_float(DType type) { return is_float(type) && info(type).bits < 32; }

/// The low bits of any integer, as a value of this type.
std::string wrap(const std::string& value, DType type) {
  const int bits = type == DType::Bool ? 1 : info(type).bits;
  if (bits >= 32) return format("({})({})", register_type(type), value);
  if (is_signed(type)) return format("((int)((uint)({0}) << {1}) >> {1})", value, 32 - bits);
  return format("((uint)({}) & {}u)", value, (1U << bits) - 1);
}

std::string small_format(DType type) {
  const TypeInfo& bits = info(type);
  return format("{}u, {}, {}, {}u, {}u, {}u", 1U << (bits.bits - 1), bits.mantissa_bits, bits.exponent_bias,
                encode_scalar(highest_scalar(type), type), encode_scalar(float_bits(std::nan("")), type),
                encode_scalar(float_bits(HUGE_VAL), type));
}

std::string rounded(const std::string& value, DType type) {
  return is_narrow_float(type) ? from_memory(to_memory(value, type), type) : value;
}

std::string cast(const std::string& a, DType from, DType to) {
  if (from == to) return a;
  if (to == DType::Bool) return format("(uint)({} != 0)", a);
  if (is_float(to)) {
    const bool rounds_twice = from == DType::Float64 && is_narrow_float(to);
    return rounded(rounds_twice ? format("narrow_double({})", a) : format("({}){}", register_type(to), a), to);
  }
  if (!is_float(from)) return wrap(a, to);
  const std::string as_long =
      format("{0} != {0} ? 0L : {0} >= 0x1p63f ? 0x7fffffffffffffffL : {0} <= -0x1p63f ? LOWEST_LONG : (long){0}", a);
  if (to != DType::UInt64) return wrap(as_long, to);
  return format("{0} >= 0x1p64f ? ~0UL : {0} >= 0 ? (ulong){0} : (ulong)({1})", a, as_long);
}

std::string bitcast(const std::string& a, DType from, DType to) {
  std::string bits = to_memory(a, from);
  if (is_float(from) && !is_narrow_float(from)) bits = format("as_{}({})", is_wide(from) ? "ulong" : "uint", a);
  if (!is_float(to) || is_narrow_float(to)) return from_memory(format("({})({})", memory_type(to), bits), to);
  return format("as_{}(({})({}))", register_type(to), is_wide(to) ? "ulong" : "uint", bits);
}

/// Where floats and integers do not differ.
const char* plain_pattern(ScalarOp op) {
  switch (op) {
    case ScalarOp::Min: return "{0} < {1} || {0} != {0} ? {0} : {1}";
    case ScalarOp::Max: return "{0} > {1} || {0} != {0} ? {0} : {1}";
    case ScalarOp::Equal: return "(uint)({0} == {1})";
    case ScalarOp::Less: return "(uint)({0} < {1})";
    case ScalarOp::LessEqual: return "(uint)({0} <= {1})";
    case ScalarOp::Select: return "{0} != 0 ? {1} : {2}";
    default: return nullptr;
  }
}

/// The float32 functions that a dialect can do faster than their plain text.
const char* single_pattern(ScalarOp op) {
  switch (op) {
    case ScalarOp::Min: return "min_or_nan({0}, {1})";
    case ScalarOp::Max: return "max_or_nan({0}, {1})";
    case ScalarOp::Sigmoid: return "near_reciprocal(1 + exp(-{0}))";
    default: return nullptr;
  }
}

/// {2} is the type, and {3} the function's own name.
const char* float_pattern(ScalarOp op) {
  switch (op) {
    case ScalarOp::Neg: return "-{0}";
    case ScalarOp::Abs: return "fabs({0})";
    case ScalarOp::Round: return "rint({0})";
    case ScalarOp::Sigmoid: return "1 / (1 + exp(-{0}))";
    case ScalarOp::Add: return "{0} + {1}";
    case ScalarOp::Sub: return "{0} - {1}";
    case ScalarOp::Mul: return "{0} * {1}";
    case ScalarOp::Div: return "{0} / {1}";
    case ScalarOp::Rem: return "fmod({0}, {1})";
    case ScalarOp::Mod:
      return "fmod({0}, {1}) == 0 ? copysign(({2})0, {1}) : "
             "fmod({0}, {1}) + ((fmod({0}, {1}) < 0) != ({1} < 0) ? {1} : ({2})0)";
    case ScalarOp::Pow: return "pow({0}, {1})";
    default: return "{3}({0})";
  }
}

/// {2} is the unsigned type, in which overflow is defined, and {3} the width.
const char* integer_pattern(ScalarOp op, bool has_sign) {
  switch (op) {
    case ScalarOp::Neg: return "-({2}){0}";
    case ScalarOp::Abs: return has_sign ? "{0} < 0 ? -({2}){0} : ({2}){0}" : "{0}";
    case ScalarOp::Not: return "~{0}";
    case ScalarOp::Add: return "({2}){0} + ({2}){1}";
    case ScalarOp::Sub: return "({2}){0} - ({2}){1}";
    case ScalarOp::Mul: return "({2}){0} * ({2}){1}";
    case ScalarOp::Div:
      return has_sign ? "{1} == 0 || {1} == -1 ? ({2}){0} * ({2}){1} : ({2})({0} / {1})" : "{1} == 0 ? 0 : {0} / {1}";
    case ScalarOp::Rem: return has_sign ? "{1} == 0 || {1} == -1 ? 0 : {0} % {1}" : "{1} == 0 ? 0 : {0} % {1}";
    case ScalarOp::Mod:
      if (!has_sign) return integer_pattern(ScalarOp::Rem, false);
      return "{1} == 0 || {1} == -1 ? 0 : {0} % {1} + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)";
    case ScalarOp::Pow:
      if (!has_sign) return "integer_power({0}, {1})";
      return "{1} < 0 && {0} != 1 && {0} != -1 ? 0 : integer_power((ulong)(long){0}, (ulong)(long){1})";
    case ScalarOp::And: return "{0} & {1}";
    case ScalarOp::Or: return "{0} | {1}";
    case ScalarOp::Xor: return "{0} ^ {1}";
    case ScalarOp::ShiftLeft: return "({2}){1} < {3} ? ({2}){0} << {1} : 0";
    case ScalarOp::ShiftRight:
      return has_sign ? "({2}){1} < {3} ? {0} >> {1} : {0} < 0 ? -1 : 0" : "{1} < {3} ? {0} >> {1} : 0";
    default: fail(ErrorCode::Internal, "{} is not defined on integers", info(op).name);
  }
}

}  // namespace

std::string register_type(DType type) {
  if (is_float(type)) return is_wide(type) ? "double" : "float";
  return format("{}{}", is_signed(type) ? "" : "u", is_wide(type) ? "long" : "int");
}

std::string memory_type(DType type) {
  if (element_size(type) >= 4) return register_type(type);
  if (element_size(type) == 2) return is_signed(type) ? "short" : "ushort";
  return type == DType::Int8 ? "schar" : "uchar";
}

std::string from_memory(const std::string& stored, DType type) {
  switch (type) {
    case DType::Bool: return format("(uint)(({}) != 0)", stored);
    case DType::Float16: return format("decode_half({})", stored);
    case DType::BFloat16: return format("as_float((uint)({}) << 16)", stored);
    case DType::Float8E8M0: return format("decode_exponent({})", stored);
    default: break;
  }
  if (is_narrow_float(type)) return format("decode_small({}, {})", stored, small_format(type));
  return info(type).bits < 8 ? wrap(stored, type) : stored;
}

std::string to_memory(const std::string& value, DType type) {
  switch (type) {
    case DType::Float16: return format("encode_half({})", value);
    case DType::BFloat16: return format("(ushort)encode_bfloat({})", value);
    case DType::Float8E8M0: return format("(uchar)encode_exponent({})", value);
    default: break;
  }
  if (is_narrow_float(type)) return format("(uchar)encode_small({}, {})", value, small_format(type));
  if (info(type).bits < 8) return format("(uchar)({} & {})", value, (1 << info(type).bits) - 1);
  return element_size(type) < 4 ? format("({}){}", memory_type(type), value) : value;
}

std::string literal(Scalar value, DType type) {
  if (type == DType::Float64) return format("as_double({:#x}UL)", static_cast<uint64_t>(value));
  if (is_float(type))
    return format("as_float({:#x}u)", std::bit_cast<uint32_t>(static_cast<float>(float_value(value))));
  const std::string number = value == INT64_MIN ? "LOWEST_LONG" : format(value < 0 ? "({}L)" : "{}L", value);
  return type == DType::Int64 ? number : format("(({}){})", register_type(type), number);
}

std::string apply(TypedOp function, std::span<const std::string> operands) {
  const auto [op, type, result] = function;
  const std::string& a = operands.front();
  const std::string& b = operands[operands.size() > 1 ? 1 : 0];
  if (op == ScalarOp::Cast) return cast(a, type, result);
  if (op == ScalarOp::Bitcast) return bitcast(a, type, result);
  if (const char* pattern = register_type(type) == "float" ? single_pattern(op) : nullptr) {
    return rounded(format(pattern, a, b), result);
  }
  if (const char* pattern = plain_pattern(op)) return format(pattern, a, b, operands.back());
  if (is_float(type)) return rounded(format(float_pattern(op), a, b, register_type(type), info(op).name), result);
  return wrap(format(integer_pattern(op, is_signed(type)), a, b, is_wide(type) ? "ulong" : "uint", info(type).bits),
              result);
}

}  // namespace symfuse::codegen::gpu
