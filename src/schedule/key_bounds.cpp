#include "schedule/key_bounds.h"

#include <cmath>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/strides.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;

/// What is known of a value at a key that a comparison hides.
enum class AtHiddenKey : uint8_t { Anything, False, MinusInfinity, Zero };

/// What is subtracted from a score or scales a weight can be NaN, but is then so for the query's other keys too.
AtHiddenKey at_hidden_key(const Node& node, const std::vector<AtHiddenKey>& inputs, bool is_second_keyed) {
  using enum AtHiddenKey;
  if (const auto* scalar = node.as<loop::ScalarValue>(); scalar != nullptr && is_float(node.dtype)) {
    if (scalar->value == 0) return Zero;
    return scalar->value == scalar_from_double(-HUGE_VAL, node.dtype) ? MinusInfinity : Anything;
  }
  if (!node.is<loop::Compute>()) return Anything;
  switch (node.as<loop::Compute>()->op) {
    case ScalarOp::And: return contains(inputs, False) ? False : Anything;
    case ScalarOp::Select: return inputs[0] == False || inputs[1] == inputs[2] ? inputs[2] : Anything;
    case ScalarOp::Sub: return inputs[0] == MinusInfinity && !is_second_keyed ? MinusInfinity : Anything;
    case ScalarOp::Exp: return inputs[0] == MinusInfinity ? Zero : Anything;
    case ScalarOp::Mul: return inputs[0] == Zero && !is_second_keyed ? Zero : Anything;
    default: return Anything;
  }
}

/// Whether a key at which the comparison is false adds nothing to any result.
bool hides_keys(const Graph& graph, const loop::Varying& varying, NodeId comparison, AxisId keys) {
  std::vector<AtHiddenKey> known;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto inputs = mapped(node.inputs, [&](Edge input) { return known[input.node]; });
    if (node.is<loop::Store>() && contains(varying[id], keys)) return false;
    if (contains(node.reduced_axes(), keys)) {
      const auto kind = node.is<loop::Reduce>() ? node.as<loop::Reduce>()->kind : loop::Reduction::Sum;
      const bool adds_nothing = (kind == loop::Reduction::Max && inputs[0] == AtHiddenKey::MinusInfinity) ||
                                (kind == loop::Reduction::Sum && contains(inputs, AtHiddenKey::Zero));
      if (!adds_nothing) return false;
    }
    const bool is_second_keyed = node.inputs.size() > 1 && contains(varying[node.inputs[1].node], keys);
    known.push_back(id == comparison ? AtHiddenKey::False : at_hidden_key(node, inputs, is_second_keyed));
  }
  return true;
}

}  // namespace

std::optional<KeyBound> as_key_bound(const Graph& graph, const loop::Varying& varying, NodeId id, AxisId keys) {
  const auto* compute = graph[id].as<loop::Compute>();
  if (compute == nullptr || (compute->op != ScalarOp::Less && compute->op != ScalarOp::LessEqual)) return std::nullopt;
  const bool is_end = contains(varying[graph[id].inputs[0].node], keys);
  const Node& position = graph[graph[id].inputs[is_end ? 0 : 1]];
  const Edge limit = graph[id].inputs[is_end ? 1 : 0];
  const auto* scalar = position.as<loop::ScalarValue>();
  const auto reduces = [&](NodeId source) { return graph[source].is<loop::Reduce, loop::Contraction>(); };
  if (scalar == nullptr || position.dtype != DType::Int64 || !position.inputs.empty() ||
      stride_along(scalar->value, keys) != Expr(1) || contains(varying[limit.node], keys) ||
      any_of(loop::cone_of(graph, limit.node), reduces)) {
    return std::nullopt;
  }
  const bool is_one_further = is_end == (compute->op == ScalarOp::LessEqual);
  return KeyBound{is_end, limit, graph.axis(keys).index() - scalar->value + (is_one_further ? 1 : 0)};
}

std::map<NodeId, KeyBound> find_key_bounds(const Graph& graph, const loop::Varying& varying, AxisId keys) {
  std::map<NodeId, KeyBound> bounds;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto bound = as_key_bound(graph, varying, id, keys);
    if (bound && hides_keys(graph, varying, id, keys)) bounds.emplace(id, *bound);
  }
  return bounds;
}

}  // namespace symfuse::schedule
