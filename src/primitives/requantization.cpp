#include "primitives/requantization.h"

#include <cmath>
#include <utility>

#include "base/algorithm.h"
#include "primitives/passes.h"
#include "primitives/quantized.h"

namespace symfuse::prim {
namespace {

/// How far a quantization looks back.
constexpr int kMostStepsBack = 12;

/// A float32 that kernels read from memory, so that they do not depend on it.
Id stored_number(SpreadWriter& writer, double number) {
  return writer.expand(writer.apply(ScalarOp::Cast, DType::Float32, {writer.literal(number, DType::Float64)}));
}

/// The rest of a quantization, after the division by its scale.
Id round_to_codes(Graph& graph, Id steps, const Quantization& to, int origin) {
  SpreadWriter writer(graph, graph[steps].shape(), origin);
  const auto bound = [&](Scalar code) {
    return writer.expand(writer.literal(scalar_to_double(code, to.type), DType::Float32));
  };
  Id value = writer.map(ScalarOp::Round, DType::Float32, {steps});
  if (to.zero != 0) value = writer.map(ScalarOp::Add, DType::Float32, {value, stored_number(writer, to.zero)});
  value = writer.map(ScalarOp::Max, DType::Float32, {value, bound(lowest_scalar(to.type))});
  value = writer.map(ScalarOp::Min, DType::Float32, {value, bound(highest_scalar(to.type))});
  return writer.map(ScalarOp::Cast, to.type, {value});
}

/// A rule of `rewrite` that gives each quantization to `replace`, with the number of readers of each node so far.
Graph rewrite_quantizations(
    const Graph& graph,
    const std::function<std::optional<Id>(Graph&, const Quantization&, int, const std::vector<int>&)>& replace) {
  if (!any_of(graph.nodes, [&](const Node& node) { return as_quantization(graph, node).has_value(); })) return graph;
  const Graph live = rewrite(graph, add_node);
  auto old_readers = mapped(consumers_of(live), [](const std::vector<Id>& readers) { return count_of(readers); });
  for (const Id output : live.outputs) ++old_readers[output];
  std::vector<int> readers;
  Id next = 0;
  return rewrite(live, [&](Node node, Graph& result) {
    const auto found = as_quantization(result, node);
    const auto replaced = found ? replace(result, *found, node.origin, readers) : std::nullopt;
    const Id id = replaced ? *replaced : add_node(std::move(node), result);
    readers.resize(result.size());
    readers[id] += old_readers[next++];
    return id;
  });
}

/// Quantizing is monotone, so it commutes with all that only picks elements.
class CodeMover {
 public:
  CodeMover(Graph& graph, const Quantization& to, int origin) : graph_(graph), to_(to), origin_(origin) {}

  bool reaches_codes(Id id, int steps = kMostStepsBack) const {
    const Node& node = graph_[id];
    if (const auto found = as_dequantization(graph_, id))
      return is_cheap_dequantization(graph_, id) && is_plain(*found);
    const auto* reduce = node.as<Reduce>();
    const bool picks = reduce != nullptr && (reduce->op == ScalarOp::Max || reduce->op == ScalarOp::Min);
    if (steps == 0 || (!picks && !node.is<View, Reshape, Concat>())) return false;
    if (node.is<View>() && node.inputs.size() > 1) {
      const auto fill = known_number(graph_, {node.inputs[1]});
      return fill && !std::isnan(*fill) && reaches_codes(node.inputs[0], steps - 1);
    }
    return all_of(node.inputs, [&](Id input) { return reaches_codes(input, steps - 1); });
  }

  Id codes_of(Id id) {
    if (const auto found = as_dequantization(graph_, id)) return is_undone(*found) ? found->codes : quantized(id);
    Node node = graph_[id];
    node.type.dtype = to_.type;
    for (size_t k = 0; k < node.inputs.size(); ++k)
      node.inputs[k] = node.is<View>() && k == 1 ? fill_code(node.inputs[k]) : codes_of(node.inputs[k]);
    return add_node(std::move(node), graph_);
  }

 private:
  std::optional<double> number_or(std::optional<Id> parameter, double absent) const {
    return parameter ? known_number(graph_, trace(graph_, *parameter)) : absent;
  }

  /// A NaN would spread through a maximum, and its code would not.
  bool is_plain(const Dequantization& from) const { return std::isfinite(number_or(from.scale, 1).value_or(NAN)); }

  bool is_undone(const Dequantization& from) const {
    return graph_[from.codes].type.dtype == to_.type && number_or(from.scale, 1) == to_.scale &&
           number_or(from.zero, 0) == to_.zero;
  }

  Id quantized(Id real) {
    SpreadWriter writer(graph_, graph_[real].shape(), origin_);
    const Id steps = writer.map(ScalarOp::Div, DType::Float32, {real, stored_number(writer, to_.scale)});
    return round_to_codes(graph_, steps, to_, origin_);
  }

  Id fill_code(Id fill) {
    SpreadWriter writer(graph_, {}, origin_);
    return writer.apply(ScalarOp::Cast, to_.type, {{graph_[quantized(fill)].inputs[0]}}).source;
  }

  Graph& graph_;
  const Quantization& to_;
  int origin_;
};

/// Writes a value over a positive number, by dividing the constants that it is made with.
class ScaleFolder {
 public:
  ScaleFolder(Graph& graph, double divisor, int origin, const std::vector<int>& readers)
      : graph_(graph), divisor_(divisor), origin_(origin), readers_(readers) {}

  std::optional<Id> divided(Id id, int steps = kMostStepsBack) {
    if (const auto constant = divided_constant(id)) return constant;
    Node node = graph_[id];
    // What others read as well would be computed twice, unless it comes straight from its codes.
    const bool is_shared = id < count_of(readers_) && readers_[id] > 1 && !is_cheap_dequantization(graph_, id);
    if (steps == 0 || is_shared) return std::nullopt;
    const auto* map = node.as<Map>();
    if (map != nullptr && map->op == ScalarOp::Mul) {
      const auto factor = is_whole(node.inputs[0]) ? divided_constant(node.inputs[1]) : std::nullopt;
      if (!factor) return std::nullopt;
      node.inputs[1] = *factor;
      return add_node(std::move(node), graph_);
    }
    const bool distributes =
        map != nullptr ? contains(std::vector{ScalarOp::Add, ScalarOp::Sub, ScalarOp::Min, ScalarOp::Max}, map->op)
                       : node.is<View, Reshape>() && node.inputs.size() == 1;
    if (!distributes) return std::nullopt;
    for (Id& input : node.inputs) {
      const auto part = divided(input, steps - 1);
      if (!part) return std::nullopt;
      input = *part;
    }
    return add_node(std::move(node), graph_);
  }

 private:
  bool is_whole(Id id) const {
    const Node& node = graph_[id];
    if (!node.is<Map>()) return false;
    if (node.as<Map>()->op == ScalarOp::Cast) return is_integer(graph_[node.inputs[0]].type.dtype);
    return node.as<Map>()->op == ScalarOp::Sub && as_dequantization(graph_, id);
  }

  std::optional<Id> divided_constant(Id id) {
    const Spread value = trace(graph_, id);
    const auto elements = known_elements(graph_, value.source);
    // No integer times such a quotient overflows.
    const auto is_moderate = [&](Scalar element) { return std::abs(float_value(element) / divisor_) < 0x1p60; };
    if (!elements || !all_of(*elements, is_moderate)) return std::nullopt;
    SpreadWriter writer(graph_, graph_[id].shape(), origin_);
    return writer.expand(
        writer.apply(ScalarOp::Div, DType::Float32, {value, writer.literal(divisor_, DType::Float32)}));
  }

  Graph& graph_;
  double divisor_;
  int origin_;
  const std::vector<int>& readers_;
};

}  // namespace

Graph move_codes(const Graph& graph) {
  return rewrite_quantizations(graph, [](Graph& result, const Quantization& to, int origin, const std::vector<int>&) {
    CodeMover mover(result, to, origin);
    const bool moves = compute_type(to.type) == to.type && mover.reaches_codes(to.real);
    return moves ? std::optional(mover.codes_of(to.real)) : std::nullopt;
  });
}

Graph fold_output_scales(const Graph& graph) {
  return rewrite_quantizations(
      graph, [](Graph& result, const Quantization& to, int origin, const std::vector<int>& readers) {
        const auto steps = to.scale == 1 ? to.real : ScaleFolder(result, to.scale, origin, readers).divided(to.real);
        return steps ? std::optional(round_to_codes(result, *steps, to, origin)) : std::nullopt;
      });
}

}  // namespace symfuse::prim
