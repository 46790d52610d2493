#include "primitives/declared_products.h"

#include <map>
#include <utility>

#include "base/algorithm.h"
#include "base/scalar.h"
#include "primitives/passes.h"
#include "primitives/quantized.h"

namespace symfuse::prim {
namespace {

/// Follows views, and also the cast that widened the operand from this type.
Spread trace_to_type(const Graph& graph, Id operand, DType type) {
  Spread wide = trace(graph, operand, true);
  const Node& source = graph[wide.source];
  if (!source.is<Map>() || source.as<Map>()->op != ScalarOp::Cast || graph[source.inputs[0]].type.dtype != type) {
    return wide;
  }
  Spread narrow = trace(graph, source.inputs[0], wide.index, true);
  append(narrow.conditions, wide.conditions);
  append(narrow.fills, wide.fills);
  return narrow;
}

/// Attention's products, which have a batch, are better left to its own kernel, and quantized weights to theirs.
bool has_weights(const Graph& graph, const std::vector<Spread>& operands, int rank) {
  const auto has_axis = [&](bool in_first, bool in_second) {
    return any_of(iota_range(0, rank), [&](int axis) {
      return operands[0].moves_along(axis) == in_first && operands[1].moves_along(axis) == in_second;
    });
  };
  return has_axis(true, false) && has_axis(false, true) && any_of(operands, [&](const Spread& operand) {
           return graph[operand.source].is<Constant>() || (graph[operand.source].is<Input>() && !has_axis(true, true));
         });
}

/// Whether one of its axes runs over several of its source, which a reshape has joined.
bool joins_axes(const Spread& operand) {
  bool divides = false;
  for (const Expr& place : operand.index) {
    sym::for_each_atom(place, [&](const sym::Atom& atom) {
      divides = divides || (atom.kind != sym::AtomKind::Symbol && atom.uses_index());
    });
  }
  return divides;
}

Tensor narrowed(const Tensor& wide, DType type) {
  Tensor narrow(type, wide.shape());
  for (int64_t at = 0; at < wide.element_count(); ++at) {
    const double number = scalar_to_double(load_scalar(wide.data(), at, wide.dtype()), wide.dtype());
    store_scalar(narrow.data(), at, type, scalar_from_double(number, type));
  }
  return narrow;
}

}  // namespace

Graph multiply_as_declared(const Graph& graph) {
  std::map<std::pair<Id, DType>, Id> rounded;
  return rewrite(graph, [&](Node node, Graph& result) {
    const auto declared = node.is<Contraction>() ? node.as<Contraction>()->declared : std::nullopt;
    if (!declared) return add_node(std::move(node), result);
    auto operands = mapped(node.inputs, [&](Id input) { return trace_to_type(result, input, *declared); });
    const auto is_unfit = [&](const Spread& operand) {
      return operand.fills.size() > 1 || as_dequantization(result, operand.source).has_value();
    };
    if (!has_weights(result, operands, count_of(node.shape())) || any_of(operands, is_unfit)) {
      return add_node(std::move(node), result);
    }
    SpreadWriter writer(result, result[node.inputs[0]].shape(), node.origin);
    const auto round = [&](Id id) {
      if (result[id].type.dtype == *declared) return id;
      const auto [entry, is_new] = rounded.try_emplace({id, *declared});
      if (!is_new) return entry->second;
      // Small weights were widened as they were read.
      const auto* constant = result[id].as<Constant>();
      if (constant == nullptr) return entry->second = writer.map(ScalarOp::Cast, *declared, {id});
      return entry->second = writer.add(Constant{narrowed(constant->tensor, *declared)}, *declared, result[id].shape());
    };
    const bool is_matrix_product = result[node.inputs[0]].shape().size() == node.shape().size() + 1;
    node.inputs = mapped(iota_range(0, 2), [&](int k) {
      Spread operand = operands[k];
      // The heads of attention, say, are first stored side by side, so that the rows are dense.
      if (is_matrix_product && joins_axes(operand) && !result[operand.source].is<Constant>()) {
        const Spread wide = trace(result, node.inputs[k]);
        operand = writer.apply(ScalarOp::Cast, *declared, {wide});
      }
      operand.source = round(operand.source);
      for (Id& fill : operand.fills) {
        if (result[fill].type.dtype != *declared)
          fill = writer.view(writer.apply(ScalarOp::Cast, *declared, {{fill}}), {});
      }
      return writer.map(ScalarOp::Cast, DType::Float32, {writer.expand(operand)});
    });
    return add_node(std::move(node), result);
  });
}

}  // namespace symfuse::prim
