// Arithmetic, comparisons, logic, activations and casts.
#include "operators/families.h"
#include "operators/formulas.h"
#include "operators/strings.h"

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

Values equals(Context& c) { return any_of(c.inputs, holds_strings) ? equal_strings(c) : binary<Equal>(c); }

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

/// An omitted bound is the lowest or highest finite number. No comparison with a NaN holds, so that bounds nothing.
Values clip_between(Context& c) {
  Value x = c.input(0);
  const auto bound = [&](std::string_view name, int input, Scalar (*extreme)(DType), double unbounded) {
    if (c.attributes().has(name)) return like(x, c.float_or(name, 0));
    // As attributes, the bounds are float32 whatever the input is.
    const DType bounds = c.opset() >= 6 && c.opset() < 11 ? DType::Float32 : x.dtype();
    if (!c.has_input(input)) return is_float(x.dtype()) ? like(x, float_value(extreme(bounds))) : Value();
    const Value given = as_scalar(c.input(input), name);
    return is_float(given.dtype()) ? select(is_nan(given), unbounded, given) : given;
  };
  if (const Value low = bound("min", 1, lowest_scalar, -kInfinity)) x = maximum(x, low);
  if (const Value high = bound("max", 2, highest_scalar, kInfinity)) x = minimum(x, high);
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
  if (holds_strings(x) || to == DType::String) return cast_strings(c, to);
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
  const KnownAttributes broadcasting{before(7, "axis"), before(7, "broadcast")};
  return {
      {"Abs", unary<Abs>, 1, {}, {}, SizeArithmetic},
      {"Acos", unary<Acos>, 1},
      {"Acosh", unary<Acosh>, 1},
      {"Add", binary<Add>, 2, broadcasting, {}, SizeArithmetic | Smooth},
      {"And", binary<And>, 2, broadcasting, {}, SizeArithmetic},
      {"Asin", unary<Asin>, 1},
      {"Asinh", unary<Asinh>, 1},
      {"Atan", unary<Atan>, 1},
      {"Atanh", unary<Atanh>, 1},
      {"BitCast", bit_cast, 1, {"to"}},
      {"BitShift", bit_shift, 2, {"direction"}},
      {"BitwiseAnd", binary<And>, 2},
      {"BitwiseNot", unary<Not>, 1},
      {"BitwiseOr", binary<Or>, 2},
      {"BitwiseXor", binary<Xor>, 2},
      {"Cast", cast_as_told, 1, {since(24, "round_mode"), since(19, "saturate"), "to"}, {}, SizeArithmetic},
      {"CastLike",
       cast_like,
       2,
       {since(24, "round_mode"), since(19, "saturate")},
       {},
       SizeArithmetic | SecondGivesType},
      {"Ceil", rounding<Ceil>, 1, {}, {}, SizeArithmetic},
      {"Celu", celu, 1, {"alpha"}},
      {"Clip", clip_between, 3, {before(11, "max"), before(11, "min")}, {}, SizeArithmetic},
      {"Cos", unary<Cos>, 1},
      {"Cosh", unary<Cosh>, 1},
      {"Div", binary<Div>, 2, broadcasting, {}, SizeArithmetic | Smooth},
      {"Elu", elu, 1, {"alpha"}},
      {"Equal", equals, 2, broadcasting, {}, SizeArithmetic},
      {"Erf", formula<error_function>, 1, {}, {}, Smooth},
      {"Exp", unary<Exp>, 1, {}, {}, Smooth},
      {"Expm1", unary<Expm1>, 1},
      {"Floor", rounding<Floor>, 1, {}, {}, SizeArithmetic},
      {"GeGLU", gated<chosen_gelu>, 2, {"approximate"}},
      {"Gelu", chosen_gelu, 1, {"approximate"}, {}, Smooth},
      {"Greater", mirrored<Less>, 2, broadcasting, {}, SizeArithmetic},
      {"GreaterOrEqual", mirrored<LessEqual>, 2, {}, {}, SizeArithmetic},
      {"HardSigmoid", hard_sigmoid, 1, {"alpha", "beta"}},
      {"HardSwish", formula<hard_swish>, 1},
      {"IsInf", is_infinite, 1, {"detect_negative", "detect_positive"}},
      {"IsNaN", formula<is_nan>, 1},
      {"LeakyRelu", leaky_relu, 1, {"alpha"}},
      {"Less", binary<Less>, 2, broadcasting, {}, SizeArithmetic},
      {"LessOrEqual", binary<LessEqual>, 2, {}, {}, SizeArithmetic},
      {"Log", formula<logarithm>, 1, {}, {}, Smooth},
      {"Log1p", unary<Log1p>, 1},
      {"Max", variadic<Max>, kAnyCount, {}, {}, SizeArithmetic},
      {"Mean", mean_of_inputs, kAnyCount, {}, {}, Smooth},
      {"Min", variadic<Min>, kAnyCount, {}, {}, SizeArithmetic},
      {"Mish", formula<mish>, 1},
      {"Mod", modulo, 2, {"fmod"}, {}, SizeArithmetic},
      {"Mul", binary<Mul>, 2, broadcasting, {}, SizeArithmetic | Smooth},
      {"Neg", unary<Neg>, 1, {}, {}, SizeArithmetic | Smooth},
      {"Not", unary<Not>, 1, {}, {}, SizeArithmetic},
      {"Or", binary<Or>, 2, broadcasting, {}, SizeArithmetic},
      {"PRelu", parametric_relu, 2},
      {"Pow", power, 2, broadcasting, {}, SizeArithmetic | Smooth},
      {"Reciprocal", formula<reciprocal>, 1, {}, {}, SizeArithmetic | Smooth},
      {"Relu", formula<relu>, 1, {}, {}, Smooth},
      {"Round", rounding<Round>, 1, {}, {}, SizeArithmetic},
      {"Selu", selu, 1, {"alpha", "gamma"}},
      {"Shrink", shrink, 1, {"bias", "lambd"}},
      {"Sigmoid", unary<Sigmoid>, 1, {}, {}, Smooth},
      {"Sign", formula<sign>, 1, {}, {}, SizeArithmetic},
      {"Sin", unary<Sin>, 1},
      {"Sinh", unary<Sinh>, 1},
      {"Softplus", formula<softplus>, 1},
      {"Softsign", formula<softsign>, 1},
      {"Sqrt", unary<Sqrt>, 1, {}, {}, SizeArithmetic | Smooth},
      {"Sub", binary<Sub>, 2, broadcasting, {}, SizeArithmetic | Smooth},
      {"Sum", variadic<Add>, kAnyCount, {}, {}, SizeArithmetic | Smooth},
      {"SwiGLU", gated<chosen_swish>, 2, {"alpha"}},
      {"Swish", chosen_swish, 1, {"alpha"}},
      {"Tan", unary<Tan>, 1},
      {"Tanh", unary<Tanh>, 1, {}, {}, Smooth},
      {"ThresholdedRelu", thresholded_relu, 1, {"alpha"}},
      {"Where", where, 3, {}, {}, SizeArithmetic | MovesElements},
      {"Xor", binary<Xor>, 2, broadcasting, {}, SizeArithmetic},
      {"com.microsoft.BiasGelu", biased_gelu, 2},
      {"com.microsoft.FastGelu", fast_gelu, 2},
      {"com.microsoft.Gelu", formula<gelu>, 1},
      {"com.microsoft.QuickGelu", quick_gelu, 1, {"alpha"}},
  };
}

}  // namespace symfuse::ops
