#include "operators/scores.h"

#include <numbers>

#include "operators/strings.h"

namespace symfuse::ops {
namespace {

/// By Winitzki's formula for the inverse of erf, as in ONNX's reference and ONNX Runtime.
Value probit(Value p) {
  constexpr double kShape = 0.147;
  const Value x = p * 2.0 - 1.0;
  const Value logarithm = log((1.0 - x) * (1.0 + x));
  const Value middle = logarithm * 0.5 + 2 / (std::numbers::pi * kShape);
  const Value size = sqrt(sqrt(middle * middle - logarithm / kShape) - middle) * std::numbers::sqrt2;
  return select(x < 0.0, -size, size);
}

/// Scores of about zero take no part, and give zero.
Value softmax_of_nonzero(Value scores) {
  constexpr double kLeast = 1e-7;
  const Value is_zero = abs(scores) <= kLeast;
  return select(is_zero, 0.0, softmax(select(is_zero, -kInfinity, scores), {1}));
}

}  // namespace

Value float_list(const Context& c, std::string_view name) {
  return c.builder.constant(
      tensor_of<double, float>(DType::Float32, c.attributes().get_or<std::vector<double>>(name, {})));
}

Tensor strings_or_integers(const Context& c, std::string_view strings, std::string_view integers) {
  const auto texts = c.attributes().get_or<std::vector<std::string>>(strings, {});
  const auto numbers = c.ints_or(integers);
  check(texts.empty() != numbers.empty(), "expected one of the attributes '{}' and '{}'", strings, integers);
  return numbers.empty() ? tensor_of(DType::String, texts) : tensor_of(DType::Int64, numbers);
}

Value number_input(const Context& c, int k) {
  check(c.input(k).form() == prim::Form::Tensor && is_numeric(c.input(k).dtype()),
        "expected input {} to be a tensor of numbers", k);
  return c.input(k);
}

Value feature_rows(const Context& c, DType dtype) {
  const Value x = cast(with_rank(number_input(c), 1, 2, "the input"), dtype);
  return x.rank() == 1 ? unsqueeze(x, 0) : x;
}

PostTransform post_transform(const Context& c) {
  const std::initializer_list<std::string_view> names = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  return static_cast<PostTransform>(index_of(names, choice(c, "post_transform", names)));
}

Value transformed(Value scores, PostTransform transform) {
  if (transform == PostTransform::Probit) return probit(scores);
  if (transform == PostTransform::None || scores.size(1) == 1) return scores;
  if (transform == PostTransform::Logistic) return sigmoid(scores);
  return transform == PostTransform::Softmax ? softmax(scores, {1}) : softmax_of_nonzero(scores);
}

Value two_scores(Value second, PostTransform transform, bool is_probability) {
  const auto pair = [&](Value first, Value other) { return second.builder().concat({first, other}, 1); };
  if (transform == PostTransform::Logistic) return pair(sigmoid(-second), sigmoid(second));
  if (transform == PostTransform::Probit) return pair(probit(1.0 - second), probit(second));
  return pair(is_probability ? 1.0 - second : -second, second);
}

Value best_class(Value scores) {
  prim::Builder& builder = scores.builder();
  if (scores.size(1) == 2) {
    return reshape(cast(slice(scores, 1, 1, 1) > slice(scores, 1, 0, 1), DType::Int64), {scores.size(0)});
  }
  const Value is_beaten = scores < reduce_max(scores, {1});
  const Value candidates =
      select(is_beaten, builder.size_scalar(scores.size(1) - 1), positions(builder, scores.shape(), 1));
  return builder.reduce(ScalarOp::Min, candidates, {1}, false);
}

Value class_above(Value score, double limit) { return reshape(cast(score > limit, DType::Int64), {score.size(0)}); }

Value labels_at(Value positions, const Tensor& labels) {
  prim::Builder& builder = positions.builder();
  if (labels.dtype() == DType::String) return picked_strings(positions + 1.0, {builder.constant(labels)});
  const bool are_positions = std::ranges::equal(labels.elements<int64_t>(), iota_range(0, labels.element_count()));
  return are_positions ? positions : take(builder.constant(labels), positions, 0);
}

}  // namespace symfuse::ops
