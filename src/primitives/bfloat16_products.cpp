#include "primitives/bfloat16_products.h"

#include <map>
#include <utility>

#include "base/algorithm.h"
#include "primitives/passes.h"
#include "primitives/spread.h"

namespace symfuse::prim {

Graph multiply_in_bfloat16(const Graph& graph) {
  constexpr int64_t kLeastDepth = 32;
  std::map<Id, Id> rounded;
  return rewrite(graph, [&](Node node, Graph& result) {
    if (!node.is<Contraction>() || node.type.dtype != DType::Float32) return add_node(std::move(node), result);
    const Shape whole = result[node.inputs[0]].shape();
    auto operands = mapped(node.inputs, [&](Id input) { return trace(result, input, true); });
    const bool has_columns = any_of(iota_range(0, count_of(node.shape())), [&](int axis) {
      return operands[1].moves_along(axis) && !operands[0].moves_along(axis);
    });
    if (!has_columns || !result[operands[1].source].is<Constant>() ||
        any_of(operands, [](const Spread& operand) { return operand.fills.size() > 1; }) ||
        sym::product(std::span(whole).subspan(node.shape().size())).range().low < kLeastDepth) {
      return add_node(std::move(node), result);
    }
    SpreadWriter writer(result, whole, node.origin);
    const auto round = [&](Id id) {
      if (!rounded.contains(id)) rounded[id] = writer.map(ScalarOp::Cast, DType::BFloat16, {id});
      return rounded[id];
    };
    node.inputs = mapped(operands, [&](Spread operand) {
      operand.source = round(operand.source);
      for (Id& fill : operand.fills) fill = writer.view(writer.apply(ScalarOp::Cast, DType::BFloat16, {{fill}}), {});
      return writer.map(ScalarOp::Cast, DType::Float32, {writer.expand(operand)});
    });
    return add_node(std::move(node), result);
  });
}

}  // namespace symfuse::prim
