// Experiments of the first opsets, which ONNX has dropped. Old converters wrote them, and ONNX Runtime still runs them.
#include "operators/convolution.h"
#include "operators/delegation.h"
#include "operators/families.h"
#include "operators/scores.h"

namespace symfuse::ops {
namespace {

Value real_input(const Context& c) {
  check(is_float(c.input(0).dtype()), "expected an input of floats, but got {}", to_string(c.input(0).dtype()));
  return c.input(0);
}

double required(const Context& c, std::string_view name) { return c.attributes().get<double>(name); }

Values affine(Context& c) { return {real_input(c) * c.float_or("alpha", 1) + c.float_or("beta", 0)}; }

Values scale(Context& c) { return {real_input(c) * c.float_or("scale", 1)}; }

Values scaled_tanh(Context& c) { return {tanh(real_input(c) * required(c, "beta")) * required(c, "alpha")}; }

Values parametric_softplus(Context& c) {
  return {lower_as(c, "Softplus", {real_input(c) * required(c, "beta")})[0] * required(c, "alpha")};
}

Values image_scaler(Context& c) {
  const Value x = with_rank(real_input(c), 4, "the input") * c.float_or("scale", 1);
  return {list_or_empty<double>(c, "bias").empty() ? x : with_bias(x, convert(float_list(c, "bias"), x.dtype()))};
}

/// The border is left, top, right and bottom. A height and a width in `scale` replace the last two.
Values crop(Context& c) {
  Value x = with_rank(c.input(0), 4, "the input");
  const auto border = c.ints_or("border");
  const auto sizes = c.ints_or("scale");
  const auto is_size = [](int64_t number) { return number >= 0 && number <= INT32_MAX; };
  check(border.size() == 4 && all_of(border, is_size), "expected a border of 4 sizes, but got [{}]", join(border));
  check(sizes.empty() || (sizes.size() == 2 && all_of(sizes, is_size)), "expected a height and a width, but got [{}]",
        join(sizes));
  for (int k = 0; k < 2; ++k) {
    const Expr room = x.size(2 + k) - border[1 - k];
    const Expr count = sizes.empty() ? room - border[3 - k] : sizes[k];
    c.env().require(sym::less_equal(0, count), "the border must fit the image");
    c.env().require(sym::less_equal(count, room), "the cropped part must lie inside the image");
    x = slice(x, 2 + k, border[1 - k], count);
  }
  return {x};
}

Values dynamic_slice(Context& c) { return lower_as(c, "Slice", c.inputs); }

}  // namespace

Table retired_operators() {
  return {
      {"Affine", affine, 1, {"alpha", "beta"}},
      {"Crop", crop, 1, {"border", "scale"}},
      {"DynamicSlice", dynamic_slice, 4, {}, {1, 2, 3}},
      {"ImageScaler", image_scaler, 1, {"bias", "scale"}},
      {"ParametricSoftplus", parametric_softplus, 1, {"alpha", "beta"}},
      {"Scale", scale, 1, {"scale"}},
      {"ScaledTanh", scaled_tanh, 1, {"alpha", "beta"}},
  };
}

}  // namespace symfuse::ops
