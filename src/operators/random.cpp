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
  attributes.set("shared_as", format("{} {}", c.node.id, to_string(wide)));
  if (c.attributes().has("seed")) {
    // Only Dropout's is an integer.
    const auto* whole = std::get_if<int64_t>(&c.attributes().entries().at("seed"));
    attributes.set("seed", whole != nullptr ? static_cast<double>(*whole) : c.float_or("seed", 0));
  } else if (c.node.op_type == "Dropout") {
    attributes.set("follows_process", int64_t{1});  // As in ONNX Runtime.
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

bool is_training(const Context& c) {
  if (c.opset() < 7) return !c.flag("is_test");
  return c.has_input(2) && c.env().decide(sym::not_equal(integer(c, 2), 0));
}

Values dropout(Context& c) {
  const Value x = c.input(0);
  const DType mask_type = c.opset() < 10 ? x.dtype() : DType::Bool;
  std::vector<double> ratio{0.0};
  if (is_training(c)) ratio = c.has_input(1) ? fixed_floats(c, 1) : std::vector{c.float_or("ratio", 0.5)};
  if (ratio.size() != 1 || !(ratio[0] >= 0 && ratio[0] < 1)) {
    fail(ErrorCode::InvalidArgument, "expected a ratio from 0 to below 1, but got [{}]", join(ratio));
  }
  if (ratio[0] == 0) return {x, filled(c.builder, x.shape(), 1, mask_type)};
  const Value is_kept = draw(c, "random_uniform", x.shape(), x.dtype()) >= ratio[0];
  return {select(is_kept, x * (1 / (1 - ratio[0])), 0.0), cast(is_kept, mask_type)};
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
      {"Bernoulli", bernoulli, 1, {"dtype", "seed"}},
      {"Dropout", dropout, 3, {before(7, "is_test"), before(12, "ratio"), since(12, "seed")}, {1, 2}},
      {"Multinomial", multinomial, 1, {"dtype", "sample_size", "seed"}},
      {"RandomNormal", random_normal, 0, {"dtype", "mean", "scale", "seed", "shape"}},
      {"RandomNormalLike", random_normal, 1, {"dtype", "mean", "scale", "seed"}},
      {"RandomUniform", random_uniform, 0, {"dtype", "high", "low", "seed", "shape"}},
      {"RandomUniformLike", random_uniform, 1, {"dtype", "high", "low", "seed"}},
  };
}

}  // namespace symfuse::ops
