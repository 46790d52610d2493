// Arithmetic, comparisons, logic, activations and casts.
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Values unary(Context& c) {
  return {map(kOp, c.input(0))};
}

template <Value (*kFormula)(Value)>
Values formula(Context& c) {
  return {kFormula(c.input(0))};
}

/// Before opset 7 an attribute could say where the second operand's axes begin among those of the first.
Value second_operand(const Context& c) {
  if (c.opset() >= 7 || !c.attributes().has("axis")) return c.input(1);
  return with_trailing_ones(c.input(1), c.input(0).rank() - c.input(0).axis(c.int_or("axis", 0)));
}

template <ScalarOp kOp>
Values binary(Context& c) {
  return {map(kOp, c.input(0), second_operand(c))};
}

template <ScalarOp kOp>
Values mirrored(Context& c) {
  return {map(kOp, second_operand(c), c.input(0))};
}

template <ScalarOp kOp>
Values variadic(Context& c) {
  Value result = c.input(0);
  for (int k = 1; k < c.input_count(); ++k) result = map(kOp, result, c.input(k));
  return {result};
}

Values mean_of_inputs(Context& c) { return {variadic<Add>(c)[0] / static_cast<double>(c.input_count())}; }

Values modulo(Context& c) { return {map(c.flag("fmod") ? Rem : Mod, c.input(0), c.input(1))}; }

Values bit_shift(Context& c) {
  check(c.attributes().has("direction"), "the attribute 'direction' is missing");
  const bool left = choice(c, "direction", {"LEFT", "RIGHT"}) == "LEFT";
  return {map(left ? ShiftLeft : ShiftRight, c.input(0), c.input(1))};
}

Values power(Context& c) {
  const Value base = c.input(0);
  const Value exponent = second_operand(c);
  DType common = base.dtype();
  if (!is_float(common) && exponent.dtype() != common) {
    common = is_float(exponent.dtype()) ? DType::Float64 : DType::Int64;
  }
  return {convert(map(Pow, convert(base, common), convert(exponent, common)), base.dtype())};
}

/// Integers are their own floor and ceiling.
template <ScalarOp kOp>
Values rounding(Context& c) {
  return {is_integer(c.input(0).dtype()) ? c.input(0) : map(kOp, c.input(0))};
}

Value error_function(Value x) {
  return over_reals(x, [](Value real) { return map(Erf, real); });
}

/// In float64, where accuracy counts for more than speed, a log-softmax that is written out is as exact as the
/// operator.
Value logarithm(Value x) {
  if (x.dtype() != DType::Float64) return log(x);
  const prim::NodeTable& nodes = x.builder().nodes();
  const prim::Node& total = nodes[nodes[x.id()].is<prim::Reshape>() ? nodes[x.id()].inputs[0] : x.id()];
  const auto* reduce = total.as<prim::Reduce>();
  const auto* term = reduce != nullptr && reduce->op == Add ? nodes[total.inputs[0]].as<prim::Map>() : nullptr;
  if (term == nullptr || term->op != Exp) return log(x);
  const std::vector<int> axes = reduce->axes;  // adding nodes moves the table
  const Value result = log_of_sum(Value(&x.builder(), total.inputs[0], x.dtype()), axes);
  return reshape(result, x.shape());
}

Value reciprocal(Value x) { return 1.0 / x; }

Value sign(Value x) { return select(x > 0.0, 1.0, is_unsigned(x.dtype()) ? x : select(x < 0.0, -1.0, x)); }

Values is_infinite(Context& c) {
  const Value x = c.input(0);
  check(is_float(x.dtype()), "expected a floating-point input, but got {}", to_string(x.dtype()));
  const bool positive = c.flag("detect_positive", true);
  const bool negative = c.flag("detect_negative", true);
  if (!positive && !negative) return {filled(c.builder, x.shape(), 0, DType::Bool)};
  return {equal(positive && negative ? abs(x) : x, positive ? kInfinity : -kInfinity)};
}

Values where(Context& c) { return {select(c.input(0), c.input(1), c.input(2))}; }

Values clip_between(Context& c) {
  Value x = c.input(0);
  const auto bound = [&](std::string_view name, int input) {
    if (c.attributes().has(name)) return like(x, c.float_or(name, 0));
    return c.has_input(input) ? as_scalar(c.input(input), name) : Value();
  };
  if (const Value low = bound("min", 1)) x = maximum(x, low);
  if (const Value high = bound("max", 2)) x = minimum(x, high);
  return {x};
}

Value relu(Value x) { return maximum(x, 0.0); }
Value softplus(Value x) { return relu(x) + map(Log1p, exp(-abs(x))); }
Value softsign(Value x) { return x / (abs(x) + 1.0); }
Value mish(Value x) { return x * tanh(softplus(x)); }
Value hard_swish(Value x) { return x * clip(x * (1.0 / 6) + 0.5, 0, 1); }
Value exponential_linear(Value x, double alpha) { return select(x < 0.0, scaled(map(Expm1, x), alpha), x); }

Values leaky_relu(Context& c) {
  const Value x = c.input(0);
  return {select(x < 0.0, x * c.float_or("alpha", 0.01), x)};
}

Values parametric_relu(Context& c) {
  const Value x = c.input(0);
  const bool per_channel = c.opset() < 7 && c.input(1).rank() == 1 && x.rank() > 1;
  const Value slope = per_channel ? with_trailing_ones(c.input(1), x.rank() - 1) : c.input(1);
  return {select(x < 0.0, x * slope, x)};
}

Values thresholded_relu(Context& c) { return {select(c.input(0) > c.float_or("alpha", 1), c.input(0), 0.0)}; }

Values elu(Context& c) { return {exponential_linear(c.input(0), c.float_or("alpha", 1))}; }

Values selu(Context& c) {
  return {exponential_linear(c.input(0), c.float_or("alpha", 1.6732632423543772)) *
          c.float_or("gamma", 1.0507009873554805)};
}

Values celu(Context& c) {
  const Value x = c.input(0);
  const double alpha = c.float_or("alpha", 1);
  check(alpha != 0, "alpha cannot be 0");
  return {select(x < 0.0, scaled(map(Expm1, scaled(x, 1 / alpha)), alpha), x)};
}

Values hard_sigmoid(Context& c) {
  return {clip(c.input(0) * c.float_or("alpha", 0.2) + c.float_or("beta", 0.5), 0, 1)};
}

Values shrink(Context& c) {
  const double bias = c.float_or("bias", 0);
  const double limit = c.float_or("lambd", 0.5);
  return {
      over_reals(c.input(0), [&](Value x) { return select(x < -limit, x + bias, select(x > limit, x - bias, 0.0)); })};
}

Values chosen_gelu(Context& c) {
  return {choice(c, "approximate", {"none", "tanh"}) == "tanh" ? tanh_gelu(c.input(0)) : gelu(c.input(0))};
}

Values chosen_swish(Context& c) { return {swish(c.input(0), c.float_or("alpha", 1))}; }

template <Values (*kGate)(Context&)>
Values gated(Context& c) {
  return {kGate(c)[0] * with_shape(c.input(1), c.input(0).shape(), "B")};
}

Values biased_gelu(Context& c) { return {gelu(c.input(0) + c.input(1))}; }
Values fast_gelu(Context& c) { return {tanh_gelu(plus_optional(c.input(0), c.optional_input(1)))}; }
Values quick_gelu(Context& c) { return {swish(c.input(0), c.float_or("alpha", 1.702))}; }

Values dropout(Context& c) {
  const Value x = c.input(0);
  if (c.has_input(2) && c.env().decide(sym::not_equal(integer(c, 2), 0))) {
    const bool keeps_all = c.has_input(1) && fixed_floats(c, 1) == std::vector{0.0};
    if (!keeps_all) fail(ErrorCode::Unsupported, "dropout in training mode is supported only with a ratio of 0");
  }
  return {x, filled(c.builder, x.shape(), 1, c.opset() < 10 ? x.dtype() : DType::Bool)};
}

/// Rounds by adding to the mantissa of a float64, which then carries into the exponent.
Value to_power_of_two(const Context& c, Value x) {
  constexpr int kMantissaBits = 52;
  constexpr int64_t kCarry = int64_t{1} << kMantissaBits;
  constexpr double kBiasGap = 1023 - 127;
  constexpr double kNanCode = 255;
  const std::string_view mode = choice(c, "round_mode", {"up", "down", "nearest"});
  const int64_t nearest_or_down = mode == "nearest" ? kCarry / 2 : 0;
  const Value addend = c.builder.size_scalar(mode == "up" ? kCarry - 1 : nearest_or_down);
  const Value magnitude = abs(convert(x, DType::Float64));
  const Value code = map(ShiftRight, c.builder.bitcast(magnitude, DType::Int64) + addend, kMantissaBits) - kBiasGap;
  const Value kept = clip(code, 0, kNanCode - 1);
  const Value is_lost = c.flag("saturate", true) ? is_nan(magnitude) : ~equal(code, kept);
  return c.builder.bitcast(cast(select(is_lost, kNanCode, kept), DType::UInt8), DType::Float8E8M0);
}

/// A float that does not fit gives 0, as it does in ml_dtypes.
Value to_narrow_integer(Value x, DType to) {
  const Value fits =
      (x > static_cast<double>(lowest_scalar(to) - 1)) & (x < static_cast<double>(highest_scalar(to) + 1));
  return cast(select(fits, x, 0.0), to);
}

Value cast_to(const Context& c, DType to) {
  const Value x = c.input(0);
  if (x.dtype() == to) return x;
  if (to == DType::Float8E8M0) return to_power_of_two(c, x);
  if (is_float(x.dtype()) && is_integer(to) && info(to).bits < 8) return to_narrow_integer(x, to);
  if (!is_float(to) || info(to).bits != 8 || !c.flag("saturate", true)) return cast(x, to);
  const double largest = float_value(highest_scalar(to));
  return cast(clip(x.dtype() == DType::Float64 ? x : convert(x, DType::Float32), -largest, largest), to);
}

Values cast_as_told(Context& c) { return {cast_to(c, type_attribute(c, "to"))}; }
Values cast_like(Context& c) { return {cast_to(c, c.input(1).dtype())}; }
Values bit_cast(Context& c) { return {c.builder.bitcast(c.input(0), type_attribute(c, "to"))}; }

}  // namespace

Table elementwise_operators() {
  return {
      {"Abs", unary<Abs>},
      {"Acos", unary<Acos>},
      {"Acosh", unary<Acosh>},
      {"Add", binary<Add>},
      {"And", binary<And>},
      {"Asin", unary<Asin>},
      {"Asinh", unary<Asinh>},
      {"Atan", unary<Atan>},
      {"Atanh", unary<Atanh>},
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<And>},
      {"BitwiseNot", unary<Not>},
      {"BitwiseOr", binary<Or>},
      {"BitwiseXor", binary<Xor>},
      {"Cast", cast_as_told},
      {"CastLike", cast_like},
      {"Ceil", rounding<Ceil>},
      {"Celu", celu},
      {"Clip", clip_between},
      {"Cos", unary<Cos>},
      {"Cosh", unary<Cosh>},
      {"Div", binary<Div>},
      {"Dropout", dropout, {1, 2}},
      {"Elu", elu},
      {"Equal", binary<Equal>},
      {"Erf", formula<error_function>},
      {"Exp", unary<Exp>},
      {"Expm1", unary<Expm1>},
      {"Floor", rounding<Floor>},
      {"GeGLU", gated<chosen_gelu>},
      {"Gelu", chosen_gelu},
      {"Greater", mirrored<Less>},
      {"GreaterOrEqual", mirrored<LessEqual>},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", formula<hard_swish>},
      {"IsInf", is_infinite},
      {"IsNaN", formula<is_nan>},
      {"LeakyRelu", leaky_relu},
      {"Less", binary<Less>},
      {"LessOrEqual", binary<LessEqual>},
      {"Log", formula<logarithm>},
      {"Log1p", unary<Log1p>},
      {"Max", variadic<Max>},
      {"Mean", mean_of_inputs},
      {"Min", variadic<Min>},
      {"Mish", formula<mish>},
      {"Mod", modulo},
      {"Mul", binary<Mul>},
      {"Neg", unary<Neg>},
      {"Not", unary<Not>},
      {"Or", binary<Or>},
      {"PRelu", parametric_relu},
      {"Pow", power},
      {"Reciprocal", formula<reciprocal>},
      {"Relu", formula<relu>},
      {"Round", rounding<Round>},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", unary<Sigmoid>},
      {"Sign", formula<sign>},
      {"Sin", unary<Sin>},
      {"Sinh", unary<Sinh>},
      {"Softplus", formula<softplus>},
      {"Softsign", formula<softsign>},
      {"Sqrt", unary<Sqrt>},
      {"Sub", binary<Sub>},
      {"Sum", variadic<Add>},
      {"SwiGLU", gated<chosen_swish>},
      {"Swish", chosen_swish},
      {"Tan", unary<Tan>},
      {"Tanh", unary<Tanh>},
      {"ThresholdedRelu", thresholded_relu},
      {"Where", where},
      {"Xor", binary<Xor>},
      {"BiasGelu", biased_gelu, {}, kMicrosoft},
      {"FastGelu", fast_gelu, {}, kMicrosoft},
      {"Gelu", formula<gelu>, {}, kMicrosoft},
      {"QuickGelu", quick_gelu, {}, kMicrosoft},
  };
}

}  // namespace symfuse::ops
