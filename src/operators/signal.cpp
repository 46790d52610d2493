// Fourier transforms, windows and mel filters.
#include <numbers>

#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

/// Along the last axis but one of [..., samples, 1 or 2], cut or padded to `length`.
Value fourier(Value signal, const Expr& length, bool inverse, bool one_sided) {
  prim::Builder& builder = signal.builder();
  check(is_float(signal.dtype()), "expected a floating-point signal, but got {}", to_string(signal.dtype()));
  const int64_t parts = builder.env().specialize(signal.size(-1));
  check(parts == 1 || parts == 2, "expected a last axis of size 1 (real) or 2 (complex), but got {}", parts);
  builder.env().require(sym::less(0, length), "the length of a transform must be positive");
  Shape shape = sub_shape(signal.shape(), 0, signal.rank() - 2);
  shape.push_back(one_sided && !inverse ? sym::floor_div(length, 2) + 1 : length);
  shape.emplace_back(one_sided && inverse ? 1 : 2);
  graph::Attributes attributes;
  attributes.set("inverse", int64_t{inverse}).set("one_sided", int64_t{one_sided});
  const DType wide = compute_type(signal.dtype());
  const Values operands{convert(signal, wide), builder.size_scalar(length)};
  return convert(builder.call("fourier", attributes, operands, {{wide, shape}})[0], signal.dtype());
}

Values dft(Context& c) {
  const Value x = c.input(0);
  const int axis = x.axis(c.opset() < 20 ? c.int_or("axis", 1) : c.has_input(2) ? fixed_integer(c, 2) : -2);
  check(axis < x.rank() - 1, "the last axis holds the parts of complex numbers, and cannot be transformed");
  const bool inverse = c.flag("inverse");
  const bool one_sided = c.flag("onesided");
  const Expr whole = inverse && one_sided ? 2 * (x.size(axis) - 1) : x.size(axis);
  const Expr length = c.has_input(1) ? integer(c, 1) : whole;
  return {swap_axes(fourier(swap_axes(x, axis, -2), length, inverse, one_sided), axis, -2)};
}

Values stft(Context& c) {
  const Value given = with_rank(c.input(0), 2, 3, "the signal");
  const Value signal = with_trailing_ones(given, 3);
  const Expr step = integer(c, 1);
  const Expr length = c.has_input(3) ? integer(c, 3) : c.has_input(2) ? c.input(2).size(0) : signal.size(1);
  c.env().require(sym::less(0, step), "the frame step must be positive");
  c.env().require(sym::less_equal(length, signal.size(1)), "the signal must not be shorter than a frame");
  const Expr count = sym::floor_div(signal.size(1) - length, c.env().simplify(step)) + 1;
  Value frames = c.builder.view(signal, {signal.size(0), count, length, signal.size(2)},
                                [&](const Index& at) { return Index{at[0], at[1] * step + at[2], at[3]}; });
  if (c.has_input(2)) frames = frames * unsqueeze(with_shape(c.input(2), {length}, "the window"), 1);
  return {fourier(frames, length, false, c.flag("onesided", true))};
}

Value counting(const Context& c, const Expr& count) { return convert(arange(c.builder, count), DType::Float64); }

Value in_output_type(const Context& c, Value x) {
  return cast(x, type_attribute(c, "output_datatype", DType::Float32));
}

/// a0 - a1 cos(x) + a2 cos(2x) over one period.
Values cosine_window(const Context& c, double a0, double a1, double a2 = 0) {
  const Expr size = integer(c, 0);
  const Value period = c.builder.size_scalar(c.flag("periodic", true) ? size : size - 1, DType::Float64);
  const Value angle = counting(c, size) * (2 * std::numbers::pi) / period;
  const Value window = a0 - a1 * map(ScalarOp::Cos, angle);
  return {in_output_type(c, a2 == 0 ? window : window + a2 * map(ScalarOp::Cos, 2.0 * angle))};
}

Values hann_window(Context& c) { return cosine_window(c, 0.5, 0.5); }

Values blackman_window(Context& c) { return cosine_window(c, 0.42, 0.5, 0.08); }

Values hamming_window(Context& c) {
  if (c.opset() < 29) return cosine_window(c, 25.0 / 46, 21.0 / 46);
  return cosine_window(c, c.float_or("alpha", 0.54), c.float_or("beta", 0.46));
}

Values mel_weight_matrix(Context& c) {
  const Expr bands = integer(c, 0);
  const Expr length = integer(c, 1);
  const auto scalar = [&](int k) { return convert(as_scalar(c.input(k), "a frequency"), DType::Float64); };
  const auto number = [&](const Expr& size) { return c.builder.size_scalar(size, DType::Float64); };
  // The mel scale is this logarithm times a constant, which cancels.
  const auto warped = [&](int k) { return map(ScalarOp::Log1p, scalar(k) / 700.0); };
  const auto corner = [&](double which) {
    const Value mel = warped(3) + (counting(c, bands) + which) * ((warped(4) - warped(3)) / number(bands + 2));
    return floor(number(length + 1) * (700.0 * map(ScalarOp::Expm1, mel)) / scalar(2));
  };
  const Value bin = unsqueeze(counting(c, sym::floor_div(length, 2) + 1), 1);
  const Value peak = corner(1);
  const Value foot = select(bin < peak, corner(0), corner(2));
  const Value slope = select(equal(foot, peak), 0.0, maximum((bin - foot) / (peak - foot), 0.0));
  return {in_output_type(c, select(equal(bin, peak), 1.0, slope))};
}

}  // namespace

Table signal_operators() {
  return {
      {"BlackmanWindow", blackman_window, 1, {"output_datatype", "periodic"}, {0}},
      {"DFT", dft, 3, {before(20, "axis"), "inverse", "onesided"}, {1, 2}},
      {"HammingWindow", hamming_window, 1, {since(29, "alpha"), since(29, "beta"), "output_datatype", "periodic"}, {0}},
      {"HannWindow", hann_window, 1, {"output_datatype", "periodic"}, {0}},
      {"MelWeightMatrix", mel_weight_matrix, 5, {"output_datatype"}, {0, 1}},
      {"STFT", stft, 4, {"onesided"}, {1, 3}},
  };
}

}  // namespace symfuse::ops
