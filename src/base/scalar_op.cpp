#include "base/scalar_op.h"

#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/error.h"

namespace symfuse {
namespace {

using enum OperandTypes;

struct Definition {
  ScalarOpInfo info;
  double (*on_floats)(double, double) = nullptr;
};

double floored_remainder(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

// In the order of ScalarOp.
constexpr std::array<Definition, 45> kDefinitions = {{
    {{"cast", 1, Any, 1}},
    {{"bitcast", 1, Number, 0}},
    {{"neg", 1, Number, 1}, [](double a, double) { return -a; }},
    {{"abs", 1, Number, 1}, [](double a, double) { return std::fabs(a); }},
    {{"not", 1, IntegerOrBool, 1}},
    {{"floor", 1, Float, 1}, [](double a, double) { return std::floor(a); }},
    {{"ceil", 1, Float, 1}, [](double a, double) { return std::ceil(a); }},
    {{"round", 1, Float, 1}, [](double a, double) { return std::nearbyint(a); }},
    {{"sqrt", 1, Float, 8}, [](double a, double) { return std::sqrt(a); }},
    {{"exp", 1, Float, 12}, [](double a, double) { return std::exp(a); }},
    {{"expm1", 1, Float, 16}, [](double a, double) { return std::expm1(a); }},
    {{"log", 1, Float, 22}, [](double a, double) { return std::log(a); }},
    {{"log1p", 1, Float, 32}, [](double a, double) { return std::log1p(a); }},
    {{"tanh", 1, Float, 20}, [](double a, double) { return std::tanh(a); }},
    {{"erf", 1, Float, 20}, [](double a, double) { return std::erf(a); }},
    {{"sigmoid", 1, Float, 20}, [](double a, double) { return 1 / (1 + std::exp(-a)); }},
    {{"sin", 1, Float, 30}, [](double a, double) { return std::sin(a); }},
    {{"cos", 1, Float, 30}, [](double a, double) { return std::cos(a); }},
    {{"tan", 1, Float, 80}, [](double a, double) { return std::tan(a); }},
    {{"asin", 1, Float, 80}, [](double a, double) { return std::asin(a); }},
    {{"acos", 1, Float, 80}, [](double a, double) { return std::acos(a); }},
    {{"atan", 1, Float, 80}, [](double a, double) { return std::atan(a); }},
    {{"sinh", 1, Float, 80}, [](double a, double) { return std::sinh(a); }},
    {{"cosh", 1, Float, 80}, [](double a, double) { return std::cosh(a); }},
    {{"asinh", 1, Float, 80}, [](double a, double) { return std::asinh(a); }},
    {{"acosh", 1, Float, 80}, [](double a, double) { return std::acosh(a); }},
    {{"atanh", 1, Float, 80}, [](double a, double) { return std::atanh(a); }},
    {{"add", 2, Number, 1}, [](double a, double b) { return a + b; }},
    {{"sub", 2, Number, 1}, [](double a, double b) { return a - b; }},
    {{"mul", 2, Number, 1}, [](double a, double b) { return a * b; }},
    {{"div", 2, Number, 6}, [](double a, double b) { return a / b; }},
    {{"rem", 2, Number, 200}, [](double a, double b) { return std::fmod(a, b); }},
    {{"mod", 2, Number, 200}, floored_remainder},
    {{"pow", 2, Number, 400}, [](double a, double b) { return std::pow(a, b); }},
    {{"min", 2, Any, 2}, [](double a, double b) { return a < b || std::isnan(a) ? a : b; }},
    {{"max", 2, Any, 2}, [](double a, double b) { return a > b || std::isnan(a) ? a : b; }},
    {{"and", 2, IntegerOrBool, 1}},
    {{"or", 2, IntegerOrBool, 1}},
    {{"xor", 2, IntegerOrBool, 1}},
    {{"shift_left", 2, Integer, 2}},
    {{"shift_right", 2, Integer, 2}},
    {{"equal", 2, Any, 1}, [](double a, double b) { return a == b ? 1.0 : 0.0; }},
    {{"less", 2, Any, 1}, [](double a, double b) { return a < b ? 1.0 : 0.0; }},
    {{"less_equal", 2, Any, 1}, [](double a, double b) { return a <= b ? 1.0 : 0.0; }},
    {{"select", 3, Any, 1}},
}};
static_assert(kDefinitions.size() == static_cast<size_t>(ScalarOp::Select) + 1);

template <typename Int>
uint64_t integer_power(Int base, Int exponent) {
  if (exponent < Int{0}) {
    if (base == static_cast<Int>(-1)) return exponent % 2 == 0 ? 1 : base;
    return base == 1 ? 1 : 0;
  }
  uint64_t result = 1;
  for (uint64_t factor = base, rest = exponent; rest != 0; rest >>= 1, factor *= factor) {
    if ((rest & 1) != 0) result *= factor;
  }
  return result;
}

template <typename Int>
uint64_t on_integers(ScalarOp op, Int a, Int b, unsigned bits) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool by_minus_one = std::is_signed_v<Int> && b == static_cast<Int>(-1);
  const Int remainder = b == 0 || by_minus_one ? 0 : a % b;
  switch (op) {
    case ScalarOp::Neg: return -x;
    case ScalarOp::Abs: return a < Int{0} ? -x : x;
    case ScalarOp::Not: return ~x;
    case ScalarOp::Add: return x + y;
    case ScalarOp::Sub: return x - y;
    case ScalarOp::Mul: return x * y;
    case ScalarOp::Div:
      if (b == 0) return 0;
      return by_minus_one ? -x : a / b;
    case ScalarOp::Rem: return remainder;
    case ScalarOp::Mod: return remainder != 0 && (remainder < Int{0}) != (b < Int{0}) ? remainder + b : remainder;
    case ScalarOp::Pow: return integer_power(a, b);
    case ScalarOp::Min: return a < b ? a : b;
    case ScalarOp::Max: return a > b ? a : b;
    case ScalarOp::And: return x & y;
    case ScalarOp::Or: return x | y;
    case ScalarOp::Xor: return x ^ y;
    case ScalarOp::ShiftLeft: return y < bits ? x << y : 0;
    case ScalarOp::ShiftRight:
      if (y < bits) return a >> y;
      return a < Int{0} ? UINT64_MAX : 0;
    case ScalarOp::Equal: return a == b ? 1 : 0;
    case ScalarOp::Less: return a < b ? 1 : 0;
    case ScalarOp::LessEqual: return a <= b ? 1 : 0;
    default: fail(ErrorCode::Internal, "{} is not defined on integers", info(op).name);
  }
}

}  // namespace

const ScalarOpInfo& info(ScalarOp op) { return kDefinitions[static_cast<size_t>(op)].info; }

std::optional<ScalarOp> scalar_op_from_name(std::string_view name) {
  for (size_t index = 0; index < kDefinitions.size(); ++index) {
    if (kDefinitions[index].info.name == name) return static_cast<ScalarOp>(index);
  }
  return std::nullopt;
}

bool accepts(ScalarOp op, DType operand) {
  switch (info(op).operands) {
    case Number: return is_float(operand) || is_integer(operand);
    case Float: return is_float(operand);
    case Integer: return is_integer(operand);
    case IntegerOrBool: return is_integer(operand) || operand == DType::Bool;
    case Any: break;
  }
  return is_numeric(operand);
}

Scalar evaluate(TypedOp function, Scalar a, Scalar b, Scalar c) {
  const auto [op, operand, result] = function;
  if (op == ScalarOp::Cast) return convert(a, operand, result);
  if (op == ScalarOp::Bitcast) return decode_scalar(encode_scalar(a, operand), result);
  if (op == ScalarOp::Select) return a != 0 ? b : c;
  if (is_float(operand)) {
    return scalar_from_double(kDefinitions[static_cast<size_t>(op)].on_floats(float_value(a), float_value(b)), result);
  }
  const unsigned bits = info(operand).bits;
  const uint64_t value =
      is_signed(operand) ? on_integers<int64_t>(op, a, b, bits) : on_integers<uint64_t>(op, a, b, bits);
  return result == DType::Bool ? static_cast<Scalar>(value & 1) : decode_scalar(value, result);
}

Scalar reduction_identity(ScalarOp op, DType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (op) {
    case ScalarOp::Mul: return scalar_from_double(1, type);
    case ScalarOp::Min: return is_float(type) ? float_bits(kInfinity) : highest_scalar(type);
    case ScalarOp::Max: return is_float(type) ? float_bits(-kInfinity) : lowest_scalar(type);
    case ScalarOp::And: return convert(-1, DType::Int64, type);
    default: return 0;
  }
}

}  // namespace symfuse
