#include "operators/rounding.h"

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "base/algorithm.h"
#include "operators/registry.h"

namespace symfuse::ops {
namespace {

uint64_t constant_fingerprint(const Tensor& tensor) {
  constexpr int64_t kMostElements = 8;
  const int64_t count = is_numeric(tensor.dtype()) ? std::min(tensor.element_count(), kMostElements) : 0;
  uint64_t hash = mix_hash(1, tensor.element_count());
  for (int64_t k = 0; k < count; ++k) hash = mix_hash(hash, load_scalar(tensor.data(), k, tensor.dtype()));
  return hash;
}

/// By value. Results of one operator on the same inputs have one fingerprint, whatever their order and the attributes.
std::vector<uint64_t> fingerprints(const graph::Model& model) {
  auto prints = mapped(iota_range(0, count_of(model.values)), [&](graph::ValueId id) {
    const auto& constant = model.values[id].constant;
    return constant ? constant_fingerprint(*constant) : mix_hash(2, id);
  });
  for (const graph::Graph& graph : model.graphs) {
    for (const graph::NodeId id : graph.nodes) {
      const graph::Node& node = model.nodes[id];
      auto inputs = mapped(values_read(model, {id}), [&](graph::ValueId input) { return prints[input]; });
      std::ranges::sort(inputs);
      uint64_t hash = std::hash<std::string>()(node.op_type);
      for (const uint64_t input : inputs) hash = mix_hash(hash, input);
      const bool passes_on = has_trait(node, Trait::PassesOn) && inputs.size() == 1;
      for (size_t k = 0; k < node.outputs.size(); ++k) {
        if (node.outputs[k] != graph::kNoValue) prints[node.outputs[k]] = passes_on ? inputs[0] : mix_hash(hash, k);
      }
    }
  }
  return prints;
}

}  // namespace

Value NarrowFloats::as_read(graph::ValueId id, Value result) {
  const DType held = result.builder().nodes()[result.id()].type.dtype;
  if (result.form() != prim::Form::Tensor || !is_float(held) || held == result.dtype()) return result;
  if (must_round_.empty()) find_readers();
  return must_round_[id] ? cast(convert(result, held), result.dtype()) : result;
}

void NarrowFloats::find_readers() {
  must_round_.resize(model_.values.size());
  for (const graph::ValueId id : part_.outputs) must_round_[id] = true;
  for (const graph::Graph& graph : model_.graphs) {
    for (const graph::ValueId id : graph.outputs) must_round_[id] = true;
  }
  constexpr graph::NodeId kNoReader = -1;
  std::vector<graph::NodeId> readers(model_.values.size(), kNoReader);
  for (const graph::Node& node : model_.nodes) {
    if (has_trait(node, Trait::ReadsShape)) continue;
    const bool is_smooth = has_trait(node, Trait::Smooth);
    for (const graph::ValueId id : values_read(model_, {node.id})) {
      if (!is_smooth || (readers[id] != kNoReader && readers[id] != node.id)) must_round_[id] = true;
      readers[id] = node.id;
    }
  }
  // Duplicates of a node are one number too.
  const auto prints = fingerprints(model_);
  std::unordered_set<uint64_t> rounded;
  for (size_t id = 0; id < prints.size(); ++id) {
    if (must_round_[id]) rounded.insert(prints[id]);
  }
  for (size_t id = 0; id < prints.size(); ++id) must_round_[id] = rounded.contains(prints[id]);
}

}  // namespace symfuse::ops
