// Linear quantization, and the products of quantized tensors.
#include "operators/convolution.h"
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

/// A scale or zero point in float32, shaped to broadcast against x: one for the tensor, the slice or the block.
Value spread_over(const Context& c, Value parameter, Value x) {
  parameter = convert(parameter, DType::Float32);
  const int64_t block = c.int_or("block_size", 0);
  check(block >= 0, "expected a block size of 0 or more, but got {}", block);
  if (c.env().decide(sym::equal(parameter.element_count(), 1)) && (block == 0 || parameter.rank() <= 1)) {
    return reshape(parameter, {});
  }
  const int axis = x.axis(c.int_or("axis", x.rank() == 1 ? 0 : 1));
  if (block == 0) {
    return with_trailing_ones(with_shape(parameter, {x.size(axis)}, "a scale or zero point"), x.rank() - axis);
  }
  Shape blocks = x.shape();
  blocks[axis] = sym::floor_div(blocks[axis] - 1, block) + 1;
  return c.builder.view(with_shape(parameter, blocks, "a scale or zero point"), x.shape(), [&](Index at) {
    at[axis] = sym::floor_div(at[axis], block);
    return at;
  });
}

Value saturated(Value x, DType to) {
  return cast(clip(x, scalar_to_double(lowest_scalar(to), to), scalar_to_double(highest_scalar(to), to)), to);
}

/// Rounds a float32 number of steps, adds the optional zero point, and saturates.
Value to_integers(Value steps, Value zero_point, DType to) {
  check(is_integer(to) && info(to).bits <= 16, "cannot quantize to {}", to_string(to));
  return saturated(plus_optional(map(ScalarOp::Round, steps), zero_point), to);
}

Values quantize_linear(Context& c) {
  const Value x = c.input(0);
  const DType to = type_or(c, "output_dtype", c.has_input(2) ? c.input(2).dtype() : DType::UInt8);
  check(!c.has_input(2) || c.input(2).dtype() == to, "the zero point must be of the output's type, {}", to_string(to));
  const DType precision = type_or(c, "precision", x.dtype() == c.input(1).dtype() ? x.dtype() : DType::Float32);
  check(is_float(precision), "cannot divide in {}", to_string(precision));
  const auto rounded = [&](Value value) { return cast(cast(value, precision), compute_type(precision)); };
  const Value steps = rounded(rounded(convert(x, DType::Float32)) / rounded(spread_over(c, c.input(1), x)));
  const Value zero_point = c.has_input(2) ? spread_over(c, c.input(2), x) : Value();
  if (!is_float(to)) return {to_integers(steps, zero_point, to)};
  const Value shifted = plus_optional(steps, zero_point);
  return {c.flag("saturate", true) ? saturated(shifted, to) : cast(shifted, to)};
}

Values dequantize_linear(Context& c) {
  const Value x = c.input(0);
  Value steps = convert(x, DType::Float32);
  if (c.has_input(2)) steps = steps - spread_over(c, c.input(2), x);
  return {convert(steps * spread_over(c, c.input(1), x), type_or(c, "output_dtype", c.input(1).dtype()))};
}

Values dynamic_quantize_linear(Context& c) {
  const Value x = convert(c.input(0), DType::Float32);
  // Row by row first, which the kernel that computes the rows can do.
  const auto extreme = [&](ScalarOp op) {
    const Value rows = x.rank() > 1 ? c.builder.reduce(op, x, {x.rank() - 1}, false) : x;
    return c.builder.reduce(op, rows, iota_range(0, rows.rank()), false);
  };
  const Value lowest = minimum(extreme(ScalarOp::Min), 0.0);
  const Value highest = maximum(extreme(ScalarOp::Max), 0.0);
  const Value scale = select(equal(lowest, highest), 1.0, (highest - lowest) / 255.0);
  const Value zero_point = to_integers(-lowest / scale, {}, DType::UInt8);
  return {to_integers(x / scale, zero_point, DType::UInt8), scale, zero_point};
}

/// In int32. The zero point is optional, and `align` shapes one of several elements.
template <typename Align>
Value centred(Value x, Value zero_point, Align align) {
  check(is_integer(x.dtype()), "expected a quantized integer input, but got {}", to_string(x.dtype()));
  const Value wide = cast(x, DType::Int32);
  if (!zero_point) return wide;
  const Value offset = cast(zero_point, DType::Int32);
  return wide - broadcast_to(offset.element_count() == 1 ? reshape(offset, {}) : align(offset), x.shape());
}

Value for_rows(Value parameter) {
  return parameter.rank() == 1 && parameter.size(0) != 1 ? unsqueeze(parameter, 1) : parameter;
}

Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  return matmul(centred(a, a_zero, for_rows), centred(b, b_zero, std::identity()));
}

Value integer_convolution(const Context& c, Value x, Value x_zero, Value weights, Value weight_zero) {
  const auto whole = [](Value zero) { return as_scalar(zero, "the input's zero point"); };
  const auto for_filters = [&](Value zero) { return with_trailing_ones(zero, weights.rank()); };
  return convolve(c, centred(x, x_zero, whole), centred(weights, weight_zero, for_filters));
}

Values matmul_integer(Context& c) {
  return {integer_matmul(c.input(0), c.optional_input(2), c.input(1), c.optional_input(3))};
}

Values conv_integer(Context& c) {
  return {integer_convolution(c, c.input(0), c.optional_input(2), c.input(1), c.optional_input(3))};
}

/// A float32 input, at rank 0 if it has one element.
Value parameter(const Context& c, int input) {
  const Value value = convert(c.input(input), DType::Float32);
  return value.element_count() == 1 ? reshape(value, {}) : value;
}

/// From int32 sums in steps of `scale` to the quantization that inputs 6 and 7 give.
Value requantized(const Context& c, Value sums, Value scale) {
  const Value steps = convert(sums, DType::Float32) * (scale / for_rows(parameter(c, 6)));
  return to_integers(steps, for_rows(parameter(c, 7)), c.input(7).dtype());
}

Values qlinear_matmul(Context& c) {
  const Value sums = integer_matmul(c.input(0), c.input(2), c.input(3), c.input(5));
  return {requantized(c, sums, for_rows(parameter(c, 1)) * parameter(c, 4))};
}

Values qlinear_conv(Context& c) {
  const Value sums = integer_convolution(c, c.input(0), c.input(2), c.input(3), c.input(5));
  const Value scale = as_scalar(parameter(c, 1), "the input's scale") * along_channels(parameter(c, 4), sums);
  return {requantized(c, with_bias(sums, c.optional_input(8)), scale)};
}

}  // namespace

Table quantization_operators() {
  const KnownAttributes convolving{"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"};
  return {
      {"ConvInteger", conv_integer, 4, convolving, {}, {}, FusionKind::Conv},
      {"DequantizeLinear",
       dequantize_linear,
       3,
       {since(13, "axis"), since(21, "block_size"), since(23, "output_dtype")}},
      {"DynamicQuantizeLinear", dynamic_quantize_linear, 1},
      {"MatMulInteger", matmul_integer, 4},
      {"QLinearConv", qlinear_conv, 9, convolving, {}, {}, FusionKind::Conv},
      {"QLinearMatMul", qlinear_matmul, 8},
      {"QuantizeLinear",
       quantize_linear,
       3,
       {since(13, "axis"), since(21, "block_size"), since(21, "output_dtype"), since(23, "precision"),
        since(19, "saturate")}},
      {"com.microsoft.DequantizeLinear", dequantize_linear, 3, {"axis"}},
      {"com.microsoft.QuantizeLinear", quantize_linear, 3, {"axis"}},
  };
}

}  // namespace symfuse::ops
