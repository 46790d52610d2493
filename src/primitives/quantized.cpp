#include "primitives/quantized.h"

#include <cmath>

#include "base/algorithm.h"

namespace symfuse::prim {
namespace {

bool computes(const Node& node, ScalarOp op) { return node.is<Map>() && node.as<Map>()->op == op; }

bool is_code_type(DType type) { return is_integer(type) && info(type).bits <= 16; }

double lowest_code(DType type) { return scalar_to_double(lowest_scalar(type), type); }
double highest_code(DType type) { return scalar_to_double(highest_scalar(type), type); }

bool is_code(double number, DType type) {
  return number == std::floor(number) && number >= lowest_code(type) && number <= highest_code(type);
}

bool holds_codes(const Graph& graph, Id id, DType type) {
  const Id source = trace(graph, id).source;
  const Node& node = graph[source];
  if (computes(node, ScalarOp::Cast) && graph[node.inputs[0]].type.dtype == type) return true;
  const auto elements = known_elements(graph, source);
  return elements &&
         all_of(*elements, [&](Scalar element) { return is_code(scalar_to_double(element, node.type.dtype), type); });
}

}  // namespace

std::optional<Dequantization> as_dequantization(const Graph& graph, Id id) {
  const DType dtype = graph[id].type.dtype;
  if (dtype != DType::Float32 && dtype != DType::Int32) return std::nullopt;
  const auto peel = [&](ScalarOp op) -> std::optional<Id> {
    const Node& node = graph[id];
    if (!computes(node, op)) return std::nullopt;
    id = node.inputs[0];
    return node.inputs[1];
  };
  const auto scale = dtype == DType::Float32 ? peel(ScalarOp::Mul) : std::nullopt;
  const auto zero = peel(ScalarOp::Sub);
  if (!computes(graph[id], ScalarOp::Cast)) return std::nullopt;
  const Id codes = graph[id].inputs[0];
  const DType type = graph[codes].type.dtype;
  if (!is_code_type(type) || (zero && !holds_codes(graph, *zero, type))) return std::nullopt;
  return Dequantization{codes, zero, scale};
}

bool is_cheap_dequantization(const Graph& graph, Id id) {
  const auto found = as_dequantization(graph, id);
  const auto is_uniform = [&](std::optional<Id> parameter) {
    return !parameter || trace(graph, *parameter).is_uniform();
  };
  return found && element_size(graph[found->codes].type.dtype) == 1 && is_uniform(found->zero) &&
         is_uniform(found->scale);
}

std::optional<Quantization> as_quantization(const Graph& graph, const Node& node) {
  const DType type = node.type.dtype;
  if (!computes(node, ScalarOp::Cast) || !is_code_type(type)) return std::nullopt;
  Id id = node.inputs[0];
  if (graph[id].type.dtype != DType::Float32) return std::nullopt;
  const auto peel = [&](ScalarOp op) -> std::optional<double> {
    const Node& step = graph[id];
    const auto number = computes(step, op) ? known_number(graph, trace(graph, step.inputs[1])) : std::nullopt;
    if (number) id = step.inputs[0];
    return number;
  };
  if (peel(ScalarOp::Min) != highest_code(type) || peel(ScalarOp::Max) != lowest_code(type)) return std::nullopt;
  const double zero = peel(ScalarOp::Add).value_or(0);
  if (!is_code(zero, type) || !computes(graph[id], ScalarOp::Round)) return std::nullopt;
  id = graph[id].inputs[0];
  const double scale = peel(ScalarOp::Div).value_or(1);
  // Within these bounds no code times the scale overflows or becomes a denormal.
  if (!(scale >= 0x1p-100 && scale <= 0x1p100)) return std::nullopt;
  return Quantization{id, scale, zero, type};
}

}  // namespace symfuse::prim
