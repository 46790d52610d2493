// Linear models and support vector machines.
#include "operators/families.h"
#include "operators/scores.h"

namespace symfuse::ops {
namespace {

/// A list of floats as a matrix, with a column for each feature.
Value table_of(const Context& c, std::string_view name, int64_t count, Value rows) {
  const int64_t size = std::ssize(list_or_empty<double>(c, name));
  check(count > 0 && size > 0 && size % count == 0, "the attribute '{}' has {} entries, which do not make {} rows",
        name, size, count);
  c.env().require(sym::equal(rows.size(1), size / count), format("the input must have the features of '{}'", name));
  return reshape(float_list(c, name), {count, size / count});
}

Value products(Value rows, Value table) {
  // A matrix product would leave most of each vector unused.
  constexpr int64_t kFewRows = 4;
  if (table.size(0).constant_term() <= kFewRows) return sum(unsqueeze(rows, 1) * table, {2}, false);
  return matmul(rows, swap_axes(table, 0, 1));
}

Value linear_scores(const Context& c, int64_t count) {
  const Value rows = feature_rows(c, DType::Float32);
  const Value scores = products(rows, table_of(c, "coefficients", count, rows));
  if (list_or_empty<double>(c, "intercepts").empty()) return scores;
  return scores + with_shape(float_list(c, "intercepts"), {count}, "the intercepts");
}

Values linear_regressor(Context& c) {
  return {transformed(linear_scores(c, c.int_or("targets", 1)), post_transform(c))};
}

Values linear_classifier(Context& c) {
  const Tensor labels = strings_or_integers(c, "classlabels_strings", "classlabels_ints");
  const int64_t intercepts = std::ssize(list_or_empty<double>(c, "intercepts"));
  const bool is_one_sided = labels.element_count() == 2 && intercepts == 1;
  const Value scores = linear_scores(c, is_one_sided ? 1 : labels.element_count());
  if (is_one_sided) return {labels_at(class_above(scores, 0), labels), two_scores(scores, post_transform(c), true)};
  return {labels_at(best_class(scores), labels), transformed(scores, post_transform(c))};
}

/// The kernel function of each row with each of the support vectors.
Value kernel_values(const Context& c, int64_t count) {
  const Value rows = feature_rows(c, DType::Float32);
  const Value vectors = table_of(c, "support_vectors", count, rows);
  auto parameters = c.attributes().get_or<std::vector<double>>("kernel_params", {});
  check(parameters.empty() || parameters.size() == 3, "expected 3 kernel parameters, but got {}", parameters.size());
  parameters.resize(3);
  const std::string_view kernel = choice(c, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kernel == "RBF") {
    // Feature by feature in memory, so that a kernel runs along the vectors.
    const auto given = list_or_empty<double>(c, "support_vectors");
    const int64_t width = std::ssize(given) / count;
    const Tensor columns(DType::Float32, {width, count});
    for (int64_t k = 0; k < std::ssize(given); ++k) {
      columns.elements<float>()[k % width * count + k / width] = static_cast<float>(given[k]);
    }
    const Value difference = unsqueeze(rows, 2) - c.builder.constant(columns);
    return exp(sum(difference * difference, {1}, false) * -parameters[0]);
  }
  if (kernel == "LINEAR") return products(rows, vectors);
  const Value argument = products(rows, vectors) * parameters[0] + parameters[1];
  return kernel == "POLY" ? map(ScalarOp::Pow, argument, parameters[2]) : tanh(argument);
}

/// As in ONNX Runtime, entries past `count` are left unused.
std::vector<double> first_floats(const Context& c, std::string_view name, int64_t count) {
  const auto floats = list_or_empty<double>(c, name);
  check(std::ssize(floats) >= count, "the attribute '{}' has {} entries, but needs {}", name, floats.size(), count);
  return {floats.begin(), floats.begin() + count};
}

Values svm_regressor(Context& c) {
  const int64_t count = c.int_or("n_supports", 0);
  const Value rows = count > 0 ? kernel_values(c, count) : feature_rows(c, DType::Float32);
  const Value score = products(rows, table_of(c, "coefficients", 1, rows)) + first_floats(c, "rho", 1)[0];
  return {c.flag("one_class") ? select(score > 0.0, like(score, 1), -1.0) : transformed(score, post_transform(c))};
}

Values svm_classifier(Context& c) {
  const Tensor labels = strings_or_integers(c, "classlabels_strings", "classlabels_ints");
  const int64_t classes = labels.element_count();
  const auto counts = c.ints_or("vectors_per_class");
  int64_t vectors = 0;
  for (const int64_t count : counts) {
    check(count >= 0 && count <= INT32_MAX, "a class cannot have {} support vectors", count);
    vectors += count;
  }
  if (vectors == 0) {
    const Value rows = feature_rows(c, DType::Float32);
    const Value scores = products(rows, table_of(c, "coefficients", classes, rows)) + first_floats(c, "rho", 1)[0];
    return {labels_at(best_class(scores), labels), transformed(scores, post_transform(c))};
  }
  check(classes >= 2 && count_of(counts) == classes,
        "expected two or more classes, each with its count of vectors, but got {} and {}", classes, counts.size());
  const Value kernels = kernel_values(c, vectors);
  const int64_t pairs = classes * (classes - 1) / 2;
  const bool has_probabilities = !list_or_empty<double>(c, "prob_a").empty();
  graph::Attributes attributes;
  attributes.set("vectors_per_class", counts)
      .set("rho", first_floats(c, "rho", pairs))
      .set("coefficients", first_floats(c, "coefficients", (classes - 1) * vectors))
      .set("prob_a", first_floats(c, "prob_a", has_probabilities ? pairs : 0))
      .set("prob_b", first_floats(c, "prob_b", has_probabilities ? pairs : 0));
  const Expr rows = kernels.size(0);
  const Values voted =
      c.builder.call("vote_pairs", std::move(attributes), {kernels},
                     {{DType::Int64, {rows}}, {DType::Float32, {rows, has_probabilities ? classes : pairs}}});
  const PostTransform transform = post_transform(c);
  return {labels_at(voted[0], labels), voted[1].size(1) == 1
                                           ? two_scores(voted[1], transform, transform != PostTransform::None)
                                           : transformed(voted[1], transform)};
}

}  // namespace

Table linear_model_operators() {
  return {
      {"ai.onnx.ml.LinearClassifier",
       linear_classifier,
       1,
       {"classlabels_ints", "classlabels_strings", "coefficients", "intercepts", "multi_class", "post_transform"}},
      {"ai.onnx.ml.LinearRegressor", linear_regressor, 1, {"coefficients", "intercepts", "post_transform", "targets"}},
      {"ai.onnx.ml.SVMClassifier",
       svm_classifier,
       1,
       {"classlabels_ints", "classlabels_strings", "coefficients", "kernel_params", "kernel_type", "post_transform",
        "prob_a", "prob_b", "rho", "support_vectors", "vectors_per_class"}},
      {"ai.onnx.ml.SVMRegressor",
       svm_regressor,
       1,
       {"coefficients", "kernel_params", "kernel_type", "n_supports", "one_class", "post_transform", "rho",
        "support_vectors"}},
  };
}

}  // namespace symfuse::ops
