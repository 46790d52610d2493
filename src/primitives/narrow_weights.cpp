#include "primitives/narrow_weights.h"

#include <cstring>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "base/mapped_file.h"
#include "primitives/passes.h"

namespace symfuse::prim {
namespace {

/// Any other tensor gives itself away in its first elements.
bool is_worth_narrowing(const Tensor& tensor) {
  constexpr int64_t kFewestElements = 1024;
  constexpr size_t kBytesAtOnce = 4096;
  constexpr uint32_t kLowHalf = 0xffff;
  if (tensor.dtype() != DType::Float32 || tensor.element_count() < kFewestElements) return false;
  const auto* bytes = static_cast<const char*>(tensor.data());
  const size_t size = tensor.byte_size();
  uint32_t seen = 0;
  for (size_t start = 0; start < size && (seen & kLowHalf) == 0; start += kBytesAtOnce) {
    const size_t end = std::min(start + kBytesAtOnce, size);
    for (size_t at = start; at < end; at += sizeof seen) {
      uint32_t bits = 0;
      std::memcpy(&bits, bytes + at, sizeof bits);
      seen |= bits;
    }
  }
  // Or all weights would be in memory at once, beside their packed copies.
  release_mapped_pages(tensor);
  return (seen & kLowHalf) == 0;
}

/// For each node, whether it is a view or a multiple of constants that only matrix products read.
std::vector<bool> find_weights(const Graph& graph, const std::vector<bool>& constant) {
  const auto consumers = consumers_of(graph);
  std::vector<bool> is_weight(graph.size());
  for (Id id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool scales = constant[id] && node.is<Map>() && node.as<Map>()->op == ScalarOp::Mul;
    is_weight[id] =
        (scales || node.is<View, Reshape>()) && !contains(graph.outputs, id) && all_of(consumers[id], [&](Id reader) {
          return is_weight[reader] ||
                 (graph[reader].is<Contraction>() && node.shape().size() == graph[reader].shape().size() + 1);
        });
  }
  return is_weight;
}

}  // namespace

Graph narrow_exact_weights(const Graph& graph) {
  const auto constant_nodes = find_constant_nodes(graph);
  const auto is_weight = find_weights(graph, constant_nodes);
  Graph result{.origins = graph.origins};
  std::vector<Id> copies(graph.size());
  std::map<Id, Id> narrowed;
  const auto as_weights = [&](Id id, int origin) {
    // Something else may read a view too, as a table of embeddings that is tied to the last product.
    Id source = id;
    while (!is_weight[source] && graph[source].is<View, Reshape>() && graph[source].inputs.size() == 1 &&
           constant_nodes[source])
      source = graph[source].inputs[0];
    const auto* constant = graph[source].as<Constant>();
    if (constant == nullptr) return copies[id];
    const auto [entry, is_new] = narrowed.try_emplace(id, copies[id]);
    if (is_new && is_worth_narrowing(constant->tensor)) {
      for (const DType type : {DType::BFloat16, DType::Float32})
        entry->second = add_node({Map{ScalarOp::Cast}, {type, graph[id].shape()}, {entry->second}, origin}, result);
    }
    return entry->second;
  };
  for (Id id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (Id& input : node.inputs) input = is_weight[id] ? as_weights(input, node.origin) : copies[input];
    copies[id] = add_node(std::move(node), result);
  }
  result.outputs = mapped(graph.outputs, [&](Id output) { return copies[output]; });
  return result;
}

}  // namespace symfuse::prim
