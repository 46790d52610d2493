#include "operators/registry.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"
#include "operators/families.h"
#include "operators/strings.h"

namespace symfuse::ops {
namespace {

auto key_of(const Operator& entry) { return std::pair(entry.domain(), entry.op_type()); }

/// The newest opset of a domain that the table follows.
int newest_opset(std::string_view domain) {
  if (domain.empty()) return 29;
  return domain == "ai.onnx.ml" ? 5 : 1;
}

void check_attribute(const Operator& entry, std::string_view name, int opset) {
  // ONNX keeps the first kind for tools' own notes. The second was a hint on memory.
  if (name.starts_with("__") || (name == "consumed_inputs" && opset < 6)) return;
  const auto known = std::ranges::find(entry.attributes, name, &KnownAttribute::name);
  if (known == entry.attributes.end()) fail(ErrorCode::Unsupported, "the attribute '{}' is unknown", name);
  if (opset < known->first || opset > known->last) {
    fail(ErrorCode::InvalidGraph, "the attribute '{}' {} opset {}, but the model has opset {}", name,
         opset < known->first ? "came with" : "ended with", opset < known->first ? known->first : known->last, opset);
  }
}

Table collect_operators() {
  // clang-format off
  const std::vector<Table (*)()> families = {
      accumulation_operators,
      attention_operators,
      block_quantized_operators,
      contributed_operators,
      contributed_quantized_operators,
      control_flow_operators,
      convolution_operators,
      elementwise_operators,
      expert_operators,
      indexing_operators,
      linear_model_operators,
      microsoft_attention_operators,
      normalization_operators,
      optimizer_operators,
      packing_operators,
      pooling_operators,
      preprocessing_operators,
      product_operators,
      quantization_operators,
      random_operators,
      recurrent_operators,
      reduction_operators,
      resize_operators,
      retired_operators,
      sampling_operators,
      scatter_operators,
      selection_operators,
      sequence_operators,
      shape_operators,
      signal_operators,
      string_operators,
      text_generation_operators,
      tree_operators,
  };
  // clang-format on
  Table all;
  for (const auto family : families) append(all, family());
  std::sort(all.begin(), all.end(), [](const Operator& a, const Operator& b) { return key_of(a) < key_of(b); });
  return all;
}

}  // namespace

std::span<const Operator> all_operators() {
  static const Table kOperators = collect_operators();
  return kOperators;
}

const Operator* find_operator(const graph::Node& node) {
  const auto operators = all_operators();
  const std::pair<std::string_view, std::string_view> key(node.domain, node.op_type);
  const auto found = std::partition_point(operators.begin(), operators.end(),
                                          [&](const Operator& entry) { return key_of(entry) < key; });
  return found != operators.end() && key_of(*found) == key ? &*found : nullptr;
}

bool has_trait(const graph::Node& node, Trait trait) {
  const Operator* entry = find_operator(node);
  return entry != nullptr && entry->has(trait);
}

Values lower_operator(const Operator& entry, Context& c) {
  return entry.has(MovesElements) && any_of(c.inputs, holds_strings) ? moved_strings(entry, c) : entry.lower(c);
}

void check_against_table(const graph::Node& node) {
  const Operator& entry = *find_operator(node);
  if (node.opset < 1 || node.opset > newest_opset(node.domain)) {
    fail(ErrorCode::Unsupported, "opset {} of {} is not supported; the newest known is {}", node.opset,
         node.domain.empty() ? "ai.onnx" : node.domain, newest_opset(node.domain));
  }
  for (const auto& [name, value] : node.attributes.entries()) check_attribute(entry, name, node.opset);
  for (int k = count_of(node.inputs); k > entry.most_inputs; --k) {
    if (node.inputs[k - 1] == graph::kNoValue) continue;
    fail(ErrorCode::InvalidGraph, "expected at most {} inputs, but got {}", entry.most_inputs, k);
  }
}

}  // namespace symfuse::ops
