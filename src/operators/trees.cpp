// Tree ensembles. A library step finds the scores, and kernels do the rest.
#include "operators/families.h"
#include "operators/forest_reader.h"
#include "operators/scores.h"

namespace symfuse::ops {
namespace {

/// In a type that compares them exactly.
Value compared_rows(const Context& c) {
  return feature_rows(c, compute_type(number_input(c).dtype()) == DType::Float32 ? DType::Float32 : DType::Float64);
}

Value scores_of(Forest forest, Value rows, DType dtype) {
  const Shape shape{rows.size(0), std::ssize(forest.base_values)};
  graph::Attributes attributes = std::move(forest).to_attributes();
  attributes.set("from", static_cast<int64_t>(rows.dtype())).set("to", static_cast<int64_t>(dtype));
  return rows.builder().call("tree_ensemble", std::move(attributes), {rows}, {{dtype, shape}})[0];
}

void set_base_values(Forest& forest, const std::vector<double>& values) {
  if (values.empty()) return;
  check(values.size() == forest.base_values.size(), "expected {} base values, but got {}", forest.base_values.size(),
        values.size());
  forest.base_values = values;
}

Values tree_ensemble(Context& c) {
  const DType dtype = number_input(c).dtype();
  check(is_float(dtype), "expected an input of floats, but got {}", to_string(dtype));
  const Value rows = compared_rows(c);
  Forest forest = read_indexed_forest(c, c.int_or("n_targets", 1), rows.size(1));
  forest.aggregate = c.int_or("aggregate_function", Forest::Sum);
  check(forest.aggregate >= 0 && forest.aggregate <= Forest::Max, "the aggregate function {} is unknown",
        forest.aggregate);
  const int64_t transform = c.int_or("post_transform", 0);
  check(transform >= 0 && transform <= static_cast<int>(PostTransform::Probit), "the post transform {} is unknown",
        transform);
  const Value scores = scores_of(std::move(forest), rows, rows.dtype());
  return {convert(transformed(scores, static_cast<PostTransform>(transform)), dtype)};
}

Values tree_ensemble_regressor(Context& c) {
  const Value rows = compared_rows(c);
  Forest forest = read_listed_forest(c, "target", c.int_or("n_targets", 1), rows.size(1));
  set_base_values(forest, floats_or_tensor(c, "base_values"));
  forest.aggregate = index_of(std::array<std::string_view, 4>{"AVERAGE", "SUM", "MIN", "MAX"},
                              choice(c, "aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  return {transformed(scores_of(std::move(forest), rows, DType::Float32), post_transform(c))};
}

/// Two classes, with weights for only one. ONNX leaves open what they mean, and converters rely on ONNX Runtime.
Values one_sided_classifier(const Context& c, Forest forest, Value rows, const Tensor& labels) {
  const int64_t voted = forest.targets[0];
  const auto base = floats_or_tensor(c, "base_values");
  check(base.size() <= 2, "expected at most 2 base values, but got {}", base.size());
  const bool is_probability = all_of(forest.weights, [](double weight) { return weight >= 0; });
  forest.base_values = {base.empty() ? 0 : base[base.size() == 2 ? voted : 0]};
  std::ranges::fill(forest.targets, 0);
  const Value score = scores_of(std::move(forest), rows, DType::Float32);
  const Value label = labels_at(class_above(score, is_probability ? 0.5 : 0), labels);
  if (voted == 0 && base.size() < 2) return {label, two_scores(score, post_transform(c), is_probability)};
  const Value zeros = filled(c.builder, score.shape(), 0, DType::Float32);
  const Value scores = c.builder.concat(voted == 0 ? Values{score, zeros} : Values{zeros, score}, 1);
  return {label, transformed(scores, post_transform(c))};
}

Values tree_ensemble_classifier(Context& c) {
  const Value rows = compared_rows(c);
  const Tensor labels = strings_or_integers(c, "classlabels_strings", "classlabels_int64s");
  Forest forest = read_listed_forest(c, "class", labels.element_count(), rows.size(1));
  const bool is_binary = labels.element_count() == 2;
  if (is_binary && !forest.targets.empty() && !contains(forest.targets, 1 - forest.targets[0])) {
    return one_sided_classifier(c, std::move(forest), rows, labels);
  }
  auto base = floats_or_tensor(c, "base_values");
  if (is_binary && base.size() == 1) base.push_back(0);
  set_base_values(forest, base);
  const Value scores = scores_of(std::move(forest), rows, DType::Float32);
  return {labels_at(best_class(scores), labels), transformed(scores, post_transform(c))};
}

KnownAttributes with_listed_nodes(KnownAttributes attributes) {
  append(attributes,
         KnownAttributes{"base_values", since(3, "base_values_as_tensor"), "nodes_falsenodeids", "nodes_featureids",
                         "nodes_hitrates", since(3, "nodes_hitrates_as_tensor"), "nodes_missing_value_tracks_true",
                         "nodes_modes", "nodes_nodeids", "nodes_treeids", "nodes_truenodeids", "nodes_values",
                         since(3, "nodes_values_as_tensor"), "post_transform"});
  return attributes;
}

}  // namespace

Table tree_operators() {
  return {
      {"ai.onnx.ml.TreeEnsemble",
       tree_ensemble,
       1,
       {"aggregate_function", "leaf_targetids", "leaf_weights", "membership_values", "n_targets", "nodes_falseleafs",
        "nodes_falsenodeids", "nodes_featureids", "nodes_hitrates", "nodes_missing_value_tracks_true", "nodes_modes",
        "nodes_splits", "nodes_trueleafs", "nodes_truenodeids", "post_transform", "tree_roots"}},
      {"ai.onnx.ml.TreeEnsembleClassifier", tree_ensemble_classifier, 1,
       with_listed_nodes({"class_ids", "class_nodeids", "class_treeids", "class_weights",
                          since(3, "class_weights_as_tensor"), "classlabels_int64s", "classlabels_strings"})},
      {"ai.onnx.ml.TreeEnsembleRegressor", tree_ensemble_regressor, 1,
       with_listed_nodes({"aggregate_function", "n_targets", "target_ids", "target_nodeids", "target_treeids",
                          "target_weights", since(3, "target_weights_as_tensor")})},
  };
}

}  // namespace symfuse::ops
