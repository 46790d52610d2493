#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/scalar.h"

namespace symfuse {

/// Elementwise functions. Every IR refers to these, so that a function has one meaning wherever it is evaluated.
/// Integers wrap; an integer divided by zero gives 0; Min and Max propagate NaN.
enum class ScalarOp : uint8_t {
  Cast,     // see `convert`
  Bitcast,  // between types of one size
  Neg,
  Abs,
  Not,  // logical for bool, bitwise for integers; likewise And, Or and Xor
  Floor,
  Ceil,
  Round,  // halves go to even
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Tanh,
  Erf,
  Sigmoid,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Add,
  Sub,
  Mul,
  Div,  // integers round toward zero
  Rem,  // has the sign of the dividend
  Mod,  // has the sign of the divisor
  Pow,
  Min,
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,   // by the width or more gives 0
  ShiftRight,  // arithmetic for signed types
  Equal,
  Less,
  LessEqual,
  Select,  // condition, value if true, value if false
};

enum class OperandTypes : uint8_t { Any, Number, Float, Integer, IntegerOrBool };

struct ScalarOpInfo {
  std::string_view name;
  int arity;
  OperandTypes operands;
  int cost;  // in vector instructions, roughly
};

const ScalarOpInfo& info(ScalarOp op);
std::optional<ScalarOp> scalar_op_from_name(std::string_view name);
bool accepts(ScalarOp op, DType operand);

inline bool is_comparison(ScalarOp op) { return op >= ScalarOp::Equal && op <= ScalarOp::LessEqual; }
inline bool is_conversion(ScalarOp op) { return op == ScalarOp::Cast || op == ScalarOp::Bitcast; }

/// A function at given types. `operand` is the type of the last operand.
struct TypedOp {
  ScalarOp op = ScalarOp::Cast;
  DType operand = DType::Undefined;
  DType result = DType::Undefined;

  bool operator==(const TypedOp&) const = default;
  uint32_t code() const {
    return static_cast<uint32_t>(op) | static_cast<uint32_t>(operand) << 8 | static_cast<uint32_t>(result) << 16;
  }
  static TypedOp from_code(uint32_t code) {
    return {static_cast<ScalarOp>(code & 0xff), static_cast<DType>(code >> 8 & 0xff), static_cast<DType>(code >> 16)};
  }
};

/// The reference meaning of each function. Operands past its arity are ignored.
Scalar evaluate(TypedOp function, Scalar a, Scalar b = 0, Scalar c = 0);

/// The result of reducing no elements with Add, Mul, Min, Max, And or Or.
Scalar reduction_identity(ScalarOp op, DType type);

}  // namespace symfuse
