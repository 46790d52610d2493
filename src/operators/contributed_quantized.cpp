// The operators that ONNX Runtime's quantizers write. Each is a standard one between DequantizeLinear and
// QuantizeLinear, or a MatMulInteger with its scales.
#include "operators/delegation.h"
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

/// Integers that stand for (codes - zero_point) * scale. The zero point may be omitted.
struct Coded {
  Value codes;
  Value scale;
  Value zero_point;
};

/// An input that its scale and zero point follow.
Coded coded_input(const Context& c, int first) {
  return {c.input(first), c.input(first + 1), c.optional_input(first + 2)};
}

Value per_tensor(Value parameter) { return parameter ? as_scalar(parameter, "a scale or zero point") : Value(); }

Value decoded(const Context& c, const Coded& x) {
  check(is_integer(x.codes.dtype()), "expected a quantized integer input, but got {}", to_string(x.codes.dtype()));
  return lower_as(c, "DequantizeLinear", {x.codes, per_tensor(x.scale), per_tensor(x.zero_point)})[0];
}

Value decoded_input(const Context& c, int first) { return decoded(c, coded_input(c, first)); }

/// With the scale in the input `first`, and the zero point in the next.
Value encoded(const Context& c, Value x, int first, DType dtype) {
  const Value zero_point = c.has_input(first + 1) ? per_tensor(c.input(first + 1)) : c.builder.scalar(0, dtype);
  return lower_as(c, "QuantizeLinear", {x, per_tensor(c.input(first)), zero_point})[0];
}

/// The standard operator whose name follows "QLinear".
Value apply_standard(const Context& c, Values inputs, int opset = 21) {
  return lower_as(c, c.node.op_type.substr(std::string_view("QLinear").size()), std::move(inputs), c.attributes(),
                  opset)[0];
}

Value from_channels_last(Value x, bool is_channels_last) {
  if (!is_channels_last) return x;
  std::vector<int> order{0, with_rank(x, 3, prim::Builder::kMostDimensions, "the input").rank() - 1};
  append(order, iota_range(1, x.rank() - 1));
  return transpose(x, order);
}

Value to_channels_last(Value y, bool is_channels_last) {
  if (!is_channels_last) return y;
  std::vector<int> order{0};
  append(order, iota_range(2, y.rank()));
  order.push_back(1);
  return transpose(y, order);
}

Values qlinear_unary(Context& c) {
  return {encoded(c, apply_standard(c, {decoded_input(c, 0)}), 3, c.input(0).dtype())};
}

Values qlinear_binary(Context& c) {
  return {encoded(c, apply_standard(c, {decoded_input(c, 0), decoded_input(c, 3)}), 6, c.input(0).dtype())};
}

Values qlinear_softmax(Context& c) {
  // The attribute says whether the axes from `axis` on count as one, as they did before opset 13.
  const int opset = c.attributes().get<int64_t>("opset") < 13 ? 11 : 13;
  return {encoded(c, apply_standard(c, {decoded_input(c, 0)}, opset), 3, c.input(0).dtype())};
}

Values qlinear_where(Context& c) {
  return {encoded(c, apply_standard(c, {c.input(0), decoded_input(c, 1), decoded_input(c, 4)}), 7, c.input(1).dtype())};
}

Values qlinear_concat(Context& c) {
  check(c.input_count() >= 5 && c.input_count() % 3 == 2, "expected a scale and a zero point for each part");
  Values parts;
  for (int k = 2; k < c.input_count(); k += 3) parts.push_back(encoded(c, decoded_input(c, k), 0, c.input(k).dtype()));
  return {apply_standard(c, std::move(parts))};
}

Values qlinear_pool(Context& c) {
  const bool is_channels_last = c.flag("channels_last");
  const Value pooled = apply_standard(c, {from_channels_last(decoded_input(c, 0), is_channels_last)});
  return {encoded(c, to_channels_last(pooled, is_channels_last), 3, c.input(0).dtype())};
}

/// The standard operator on an input and a result that may have their channels last.
Values in_layout(const Context& c, const char* op_type, bool is_channels_last) {
  Values inputs = c.inputs;
  const Value x = from_channels_last(c.input(0), is_channels_last);
  inputs[0] = x;
  return {to_channels_last(lower_as(c, op_type, std::move(inputs), c.attributes())[0], is_channels_last)};
}

Values contributed_qlinear_conv(Context& c) { return in_layout(c, "QLinearConv", c.flag("channels_last")); }

Values nhwc_max_pool(Context& c) { return in_layout(c, "MaxPool", true); }

Value integer_sums(const Context& c, const Coded& a, const Coded& b) {
  return lower_as(c, "MatMulInteger", {a.codes, b.codes, a.zero_point, b.zero_point})[0];
}

/// The real numbers that the sums of a product stand for, in the type of b's scale.
Value rescaled(Value sums, Value a_scale, Value b_scale) {
  const auto flat = [](Value scale) {
    return convert(scale.element_count() == 1 ? reshape(scale, {}) : scale, DType::Float32);
  };
  const Value scale = broadcast_to(flat(a_scale) * flat(b_scale), sums.shape());
  return convert(convert(sums, DType::Float32) * scale, b_scale.dtype());
}

Value real_product(const Context& c, const Coded& a, const Coded& b, Value bias) {
  const Value product = rescaled(integer_sums(c, a, b), a.scale, b.scale);
  return bias ? plus_optional(product, broadcast_to(bias, product.shape())) : product;
}

Values matmul_integer_to_float(Context& c) {
  return {real_product(c, {c.input(0), c.input(2), c.optional_input(4)}, {c.input(1), c.input(3), c.optional_input(5)},
                       c.optional_input(6))};
}

Values dynamic_quantize_matmul(Context& c) {
  const Values a = lower_as(c, "DynamicQuantizeLinear", {c.input(0)});
  return {real_product(c, {a[0], a[1], a[2]}, coded_input(c, 1), c.optional_input(4))};
}

Values quantized_gemm(Context& c) {
  const auto operand = [&](int first, std::string_view flag) {
    Coded x = coded_input(c, first);
    with_rank(x.codes, 2, "an operand");
    if (c.flag(flag)) x.codes = swap_axes(x.codes, 0, 1);
    return x;
  };
  Coded a = operand(0, "transA");
  a.zero_point = per_tensor(a.zero_point);
  const Coded b = operand(3, "transB");
  Value sums = integer_sums(c, a, b);
  if (c.has_input(6)) sums = sums + broadcast_to(c.input(6), sums.shape());
  const Value y = rescaled(sums, scaled(per_tensor(a.scale), c.float_or("alpha", 1)), b.scale);
  return {c.has_input(7) ? encoded(c, y, 7, a.codes.dtype()) : y};
}

Values quantized_attention(Context& c) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (c.flag(name)) fail(ErrorCode::Unsupported, "{} is not supported", name);
  }
  const Coded x{with_rank(c.input(0), 3, "the input"), per_tensor(c.input(3)), per_tensor(c.optional_input(6))};
  const Coded weights{with_rank(c.input(1), 2, "the weights"), c.input(4), c.optional_input(7)};
  const Value projected = real_product(c, x, weights, c.optional_input(2));
  Values inputs = split_into(projected, 2, Shape(3, sym::floor_div(projected.size(2), 3)));
  append(inputs, Values{Value(), c.optional_input(5), Value()});
  if (c.has_input(8)) {
    const Value past = with_rank(c.input(8), 5, "the past");
    for (const int k : {0, 1}) inputs.push_back(take(past, c.builder.size_scalar(k), 0));
  }
  const Values results = lower_as(c, "com.microsoft.MultiHeadAttention", std::move(inputs), c.attributes(), 1);
  if (!c.wants_output(1)) return {results[0]};
  return {results[0], c.builder.concat({unsqueeze(results[1], 0), unsqueeze(results[2], 0)}, 0)};
}

Values quantized_embed_layer_norm(Context& c) {
  constexpr int kScales = 6;
  constexpr int kZeroPoints = 11;
  Values inputs{c.input(0), c.optional_input(1)};
  for (int k = 2; k < 7; ++k) {
    inputs.push_back(c.has_input(k) ? decoded(c, {c.input(k), c.input(k + kScales), c.optional_input(k + kZeroPoints)})
                                    : Value());
  }
  inputs.push_back(c.optional_input(7));
  return lower_as(c, "com.microsoft.EmbedLayerNormalization", std::move(inputs), c.attributes(), 1);
}

/// The activations stay floats. ONNX Runtime rounds them in groups of rows that depend on its threads.
Values dynamic_quantize_lstm(Context& c) {
  const auto weights = [&](int input, int scale) {
    const Value codes = with_rank(c.input(input), 3, "the weights");
    const auto lined_up = [&](int k) {
      const Value given = with_rank(c.input(k), 1, 2, "a scale or zero point");
      const Value each = convert(given.rank() == 1 ? unsqueeze(given, 1) : given, DType::Float32);
      return broadcast_to(unsqueeze(each, 1), codes.shape());
    };
    return swap_axes((convert(codes, DType::Float32) - lined_up(scale + 1)) * lined_up(scale), 1, 2);
  };
  Values inputs{c.input(0), weights(1, 8), weights(2, 10)};
  for (int k = 3; k < 8; ++k) inputs.push_back(c.optional_input(k));
  return lower_as(c, "LSTM", std::move(inputs), c.attributes());
}

}  // namespace

Table contributed_quantized_operators() {
  return {
      {"com.microsoft.DynamicQuantizeLSTM",
       dynamic_quantize_lstm,
       12,
       {"activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "input_forget"}},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul, 5},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float, 7},
      {"com.microsoft.NhwcMaxPool",
       nhwc_max_pool,
       1,
       {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"}},
      {"com.microsoft.QAttention",
       quantized_attention,
       9,
       {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer", "scale", "unidirectional"}},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_norm, 18, {"epsilon"}},
      {"com.microsoft.QGemm", quantized_gemm, 9, {"alpha", "transA", "transB"}},
      {"com.microsoft.QLinearAdd", qlinear_binary, 8},
      {"com.microsoft.QLinearAveragePool",
       qlinear_pool,
       5,
       {"auto_pad", "ceil_mode", "channels_last", "count_include_pad", "kernel_shape", "pads", "strides"}},
      {"com.microsoft.QLinearConcat", qlinear_concat, kAnyCount, {"axis"}},
      {"com.microsoft.QLinearConv",
       contributed_qlinear_conv,
       9,
       {"auto_pad", "channels_last", "dilations", "group", "kernel_shape", "pads", "strides"},
       {},
       {},
       FusionKind::Conv},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear_pool, 5, {"channels_last"}},
      {"com.microsoft.QLinearLeakyRelu", qlinear_unary, 5, {"alpha"}},
      {"com.microsoft.QLinearMul", qlinear_binary, 8},
      {"com.microsoft.QLinearSigmoid", qlinear_unary, 5},
      {"com.microsoft.QLinearSoftmax", qlinear_softmax, 5, {"axis", "opset"}},
      {"com.microsoft.QLinearWhere", qlinear_where, 9},
  };
}

}  // namespace symfuse::ops
