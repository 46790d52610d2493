#pragma once

#include <span>
#include <string>
#include <vector>

#include "operators/formulas.h"

/// What the models of ai.onnx.ml share: tables in attributes, rows of features, scores and labels.
namespace symfuse::ops {

/// A list that the node need not have, without a copy.
template <typename Item>
std::span<const Item> list_or_empty(const Context& c, std::string_view name) {
  return c.attributes().has(name) ? c.attributes().get<std::vector<Item>>(name) : std::span<const Item>();
}

template <typename From, typename To = From>
Tensor tensor_of(DType dtype, const std::vector<From>& items) {
  Tensor tensor(dtype, {count_of(items)});
  std::copy(items.begin(), items.end(), tensor.elements<To>().begin());
  return tensor;
}

/// A list of floats as a vector. It is empty if the node lacks the attribute.
Value float_list(const Context& c, std::string_view name);
/// The one of two lists, of strings and of integers, that the node has.
Tensor strings_or_integers(const Context& c, std::string_view strings, std::string_view integers);

/// An input that must hold numbers.
Value number_input(const Context& c, int k = 0);
/// Input 0 as a matrix of this type. A vector is one row.
Value feature_rows(const Context& c, DType dtype);

/// In the order that TreeEnsemble numbers them.
enum class PostTransform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };
PostTransform post_transform(const Context& c);

/// Of a matrix of scores. As in ONNX Runtime, only Probit changes a lone column.
Value transformed(Value scores, PostTransform transform);
/// The scores of two classes from a column with that of the second, which is a probability or else has a sign.
Value two_scores(Value second, PostTransform transform, bool is_probability);

/// For each row, the position of its first greatest score.
Value best_class(Value scores);
/// For each row of one score, 1 if that is above the limit, or else 0.
Value class_above(Value score, double limit);
Value labels_at(Value positions, const Tensor& labels);

}  // namespace symfuse::ops
