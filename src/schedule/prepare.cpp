#include "schedule/prepare.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/updates.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;
using loop::Reduction;
using sym::Expr;

/// The two outputs of a paired reduction whose input is already in `graph`.
std::vector<Edge> expand(Graph& graph, const Node& node, const loop::Reduce& paired) {
  const Edge x = node.inputs[0];
  const DType dtype = node.dtype;
  const auto reduce = [&](Reduction kind, Edge input) {
    return graph.add(loop::Reduce{kind, paired.over}, graph.type_of(input), {input});
  };
  const auto compute = [&](ScalarOp op, std::vector<Edge> inputs) {
    const DType result = is_comparison(op) ? DType::Bool : graph.type_of(inputs.back());
    return graph.add(loop::Compute{op}, result, std::move(inputs));
  };
  const auto integer = [&](const Expr& value) { return graph.add(loop::ScalarValue{value}, DType::Int64); };
  Expr position;
  Expr count = 1;
  for (const loop::AxisId axis : paired.over) {
    position = position * graph.axis(axis).size + graph.axis(axis).index();
    count *= graph.axis(axis).size;
  }

  if (paired.kind == Reduction::Softmax) {
    const Edge peak = reduce(Reduction::Max, x);
    return {peak, reduce(Reduction::Sum, compute(ScalarOp::Exp, {compute(ScalarOp::Sub, {x, peak})}))};
  }
  if (paired.kind == Reduction::Moments) {
    const Edge divisor = graph.add(loop::Compute{ScalarOp::Cast}, dtype, {integer(count)});
    const Edge mean = compute(ScalarOp::Div, {reduce(Reduction::Sum, x), divisor});
    const Edge centred = compute(ScalarOp::Sub, {x, mean});
    return {mean, reduce(Reduction::Sum, compute(ScalarOp::Mul, {centred, centred}))};
  }
  const Edge best = reduce(paired.kind == Reduction::ArgMax ? Reduction::Max : Reduction::Min, x);
  const Edge is_nan = compute(ScalarOp::Not, {compute(ScalarOp::Equal, {x, x})});
  const Edge found = compute(ScalarOp::Or, {compute(ScalarOp::Equal, {x, best}), is_nan});
  const Edge first = reduce(Reduction::Min, compute(ScalarOp::Select, {found, integer(position), integer(count)}));
  return {best, compute(ScalarOp::Min, {first, integer(count)})};
}

/// A store that already loops over a part's axis cannot take that axis in place of the joined one.
bool stores_parts_directly(const Node& consumer, const loop::Concat& concat) {
  const auto* store = consumer.as<loop::Store>();
  return loop::is_plain_store(consumer) &&
         all_of(concat.parts, [&](loop::AxisId part) { return part == concat.axis || !contains(store->axes, part); });
}

bool is_narrow_arithmetic(const Graph& graph, const Node& node) {
  const auto* compute = node.as<loop::Compute>();
  const bool only_moves = compute != nullptr && (is_conversion(compute->op) || compute->op == ScalarOp::Select);
  if (only_moves || !node.is<loop::Compute, loop::Reduce, loop::Contraction>()) return false;
  const DType operand = graph.type_of(node.inputs.back());
  return compute_type(operand) != operand;
}

}  // namespace

void push_down_sched(Graph& graph) {
  loop::renumber_axes(graph);
  if (graph.sched.axis.empty()) return;
  for (Node& node : graph.nodes) {
    if (!node.is_array()) node.sched.axis = graph.sched.axis;
  }
}

Graph lower_concats(const Graph& graph) {
  if (!any_of(graph.nodes, [](const Node& node) { return node.is<loop::Concat>(); })) return graph;
  std::vector<Cut> cuts;
  for (loop::NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) {
      if (graph[input].is<loop::Concat>() && !stores_parts_directly(graph[id], *graph[input].as<loop::Concat>()))
        cuts.push_back({input, id});
    }
  }
  const Graph source = cut_edges(graph, cuts);

  Graph result = loop::empty_like(source);
  loop::Copier copier(source, result);
  std::vector<std::vector<Edge>> part_stores(source.size());
  for (loop::NodeId id = 0; id < source.size(); ++id) {
    Node node = source[id];
    const auto* concat = node.is<loop::Store>() ? source[node.inputs[0]].as<loop::Concat>() : nullptr;
    if (concat != nullptr) {
      Expr start;
      for (size_t k = 0; k < concat->parts.size(); ++k) {
        const loop::Axis& part = source.axis(concat->parts[k]);
        loop::Store store = *node.as<loop::Store>();
        store.offset = sym::substitute(store.offset, {sym::SymbolKind::Axis, concat->axis}, start + part.index());
        std::replace(store.axes.begin(), store.axes.end(), concat->axis, part.id);
        part_stores[id].push_back(result.add(store, node.dtype, {copier[source[node.inputs[0]].inputs[k]]}));
        result.nodes.back().name = node.name;
        start += part.size;
      }
      copier.replace(id, part_stores[id].back());
    } else if (!node.is<loop::Concat>()) {
      const Edge copy = copier.copy(id);
      for (const Edge input : node.inputs) {
        for (const Edge store : part_stores[input.node]) add_unique(result.nodes[copy.node].inputs, store);
      }
    }
  }
  copier.finish();
  return result;
}

Graph widen_narrow_arithmetic(Graph graph) {
  if (!any_of(graph.nodes, [&](const Node& node) { return is_narrow_arithmetic(graph, node); })) return graph;
  Graph result = loop::empty_like(graph);
  loop::Copier copier(graph, result);
  const auto cast = [&](Edge value, DType dtype) {
    return result.type_of(value) == dtype ? value : result.add(loop::Compute{ScalarOp::Cast}, dtype, {value});
  };
  for (loop::NodeId id = 0; id < graph.size(); ++id) {
    if (!is_narrow_arithmetic(graph, graph[id])) {
      copier.copy(id);
      continue;
    }
    Node node = copier.relinked(id);
    for (Edge& input : node.inputs) input = cast(input, compute_type(result.type_of(input)));
    node.dtype = compute_type(node.dtype);
    const loop::NodeId wide = result.add(std::move(node)).node;
    copier.replace(id, mapped(iota_range(0, graph[id].output_count()),
                              [&](int output) { return cast({wide, output}, graph[id].output_type(output)); }));
  }
  copier.finish();
  return result;
}

Graph expand_paired_reductions(const Graph& graph) {
  Graph result = loop::empty_like(graph);
  loop::Copier copier(graph, result);
  for (loop::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].output_count() == 1) {
      copier.copy(id);
    } else {
      copier.replace(id, expand(result, copier.relinked(id), *graph[id].as<loop::Reduce>()));
    }
  }
  copier.finish();
  return result;
}

Graph prepare(Graph graph) {
  push_down_sched(graph);
  graph = loop::simplify_loops(expand_paired_reductions(lower_concats(widen_narrow_arithmetic(std::move(graph)))));
  return protect_updated_arrays(cut_before_ordered_stores(graph));
}

}  // namespace symfuse::schedule
