#include "operators/registry.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"
#include "operators/families.h"

namespace symfuse::ops {
namespace {

auto key_of(const Operator& entry) { return std::pair(entry.domain, entry.name); }

Table collect_operators() {
  // clang-format off
  const std::vector<Table (*)()> families = {
      accumulation_operators,
      attention_operators,
      block_quantized_operators,
      control_flow_operators,
      convolution_operators,
      elementwise_operators,
      indexing_operators,
      microsoft_attention_operators,
      normalization_operators,
      optimizer_operators,
      packing_operators,
      pooling_operators,
      product_operators,
      quantization_operators,
      random_operators,
      recurrent_operators,
      reduction_operators,
      resize_operators,
      sampling_operators,
      scatter_operators,
      selection_operators,
      sequence_operators,
      shape_operators,
      signal_operators,
      string_operators,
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

const Operator* find_operator(std::string_view domain, std::string_view name) {
  const auto operators = all_operators();
  const auto key = std::pair(domain, name);
  const auto found = std::partition_point(operators.begin(), operators.end(),
                                          [&](const Operator& entry) { return key_of(entry) < key; });
  return found != operators.end() && key_of(*found) == key ? &*found : nullptr;
}

}  // namespace symfuse::ops
