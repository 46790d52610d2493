// Random numbers. A step draws standard ones, and kernels shape them.
#include "base/algorithm.h"
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

/// In the compute type of `dtype`.
Value draw(const Context& c, const char* step, const Shape& shape, DType dtype) {
  check(is_float(dtype), "cannot draw random {} numbers", to_string(dtype));
  const DType wide = compute_type(dtype);
  graph::Attributes attributes;
  attributes.set("dtype", static_cast<int64_t>(wide));
  if (c.attributes().has("seed")) {
    attributes.set("seed", c.float_or("seed", 0));
  } else if (c.model.random_seed) {
    attributes.set("seed", static_cast<double>(mix_hash(mix_hash(0, *c.model.random_seed), c.node.id)));
  }
  return c.builder.call(step, attributes, {c.builder.sizes(shape)}, {{wide, shape}})[0];
}

/// The shape and type of the input, or else of the attributes.
prim::Type drawn_type(const Context& c) {
  if (c.has_input(0)) return {type_attribute(c, "dtype", c.input(0).dtype()), c.input(0).shape()};
  const auto& sizes = c.attributes().get<std::vector<int64_t>>("shape");
  return {type_attribute(c, "dtype", DType::Float32), {sizes.begin(), sizes.end()}};
}

Values random_normal(Context& c) {
  const prim::Type type = drawn_type(c);
  const Value standard = draw(c, "random_normal", type.shape, type.dtype);
  return {convert(standard * c.float_or("scale", 1) + c.float_or("mean", 0), type.dtype)};
}

Values random_uniform(Context& c) {
  const prim::Type type = drawn_type(c);
  const double low = c.float_or("low", 0);
  return {convert(draw(c, "random_uniform", type.shape, type.dtype) * (c.float_or("high", 1) - low) + low, type.dtype)};
}

Values bernoulli(Context& c) {
  const Value chance = c.input(0);
  const Value drawn = draw(c, "random_uniform", chance.shape(), chance.dtype());
  return {cast(drawn < convert(chance, drawn.dtype()), type_attribute(c, "dtype", chance.dtype()))};
}

/// A sample is the number of classes whose cumulative weight does not exceed a uniform share of the total.
Values multinomial(Context& c) {
  const Value logits = convert(with_rank(c.input(0), 2, "the input"), DType::Float64);
  const Expr classes = logits.size(1);
  c.env().require(sym::less(0, classes), "there must be a class to draw");
  const Value cumulative =
      c.builder.call("running_sum", graph::Attributes().set("axis", 1), {exp(logits - reduce_max(logits, {1}))},
                     {{DType::Float64, logits.shape()}})[0];
  const Value shares = draw(c, "random_uniform", {logits.size(0), c.int_or("sample_size", 1)}, DType::Float64) *
                       slice(cumulative, 1, classes - 1, 1);
  const Value passed = unsqueeze(slice(cumulative, 1, 0, classes - 1), 1) <= unsqueeze(shares, 2);
  return {sum(cast(passed, type_attribute(c, "dtype", DType::Int32)), {2}, false)};
}

}  // namespace

Table random_operators() {
  return {
      {"Bernoulli", bernoulli},          {"Multinomial", multinomial},
      {"RandomNormal", random_normal},   {"RandomNormalLike", random_normal},
      {"RandomUniform", random_uniform}, {"RandomUniformLike", random_uniform},
  };
}

}  // namespace symfuse::ops
