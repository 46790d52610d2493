#include "schedule/prepare.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/python_dump.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "loop/verify.h"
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

Graph push_down_sched(Graph graph) {
  loop::renumber_axes(graph);
  for (Node& node : graph.nodes) {
    if (!node.is_array() && !graph.sched.axis.empty()) node.sched.axis = graph.sched.axis;
  }
  return graph;
}

Graph lower_concats(const Graph& graph) {
  if (!loop::has_node<loop::Concat>(graph)) return graph;
  std::vector<Cut> cuts;
  for (loop::NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) {
      if (graph[input].is<loop::Concat>() && !stores_parts_directly(graph[id], *graph[input].as<loop::Concat>()))
        cuts.push_back({input, id});
    }
  }
  const Graph source = cut_edges(graph, cuts);

  std::vector<std::vector<Edge>> part_stores(source.size());
  return loop::rewrite(source, [&](loop::Rewrite& at) {
    const Node& node = source[at.id];
    // Only stores read a Concat by now, and they go to its parts.
    if (node.is<loop::Concat>()) return at.replace(at.node.inputs.front());
    for (const Edge input : node.inputs) {
      for (const Edge store : part_stores[input.node]) add_unique(at.node.inputs, store);
    }
    const auto* concat = node.is<loop::Store>() ? source[node.inputs[0]].as<loop::Concat>() : nullptr;
    if (concat == nullptr) return;
    Expr start;
    for (size_t k = 0; k < concat->parts.size(); ++k) {
      const loop::Axis& part = source.axis(concat->parts[k]);
      loop::Store store = *node.as<loop::Store>();
      store.offset = sym::substitute(store.offset, {sym::SymbolKind::Axis, concat->axis}, start + part.index());
      std::replace(store.axes.begin(), store.axes.end(), concat->axis, part.id);
      part_stores[at.id].push_back(at.graph.add(store, node.dtype, {at[source[node.inputs[0]].inputs[k]]}));
      at.graph.nodes.back().name = node.name;
      start += part.size;
    }
    at.replace(part_stores[at.id].back());
  });
}

Graph widen_narrow_arithmetic(const Graph& graph) {
  return loop::rewrite(graph, [&](loop::Rewrite& at) {
    const Node& narrow = graph[at.id];
    if (!is_narrow_arithmetic(graph, narrow)) return;
    const auto cast = [&](Edge value, DType dtype) {
      return at.graph.type_of(value) == dtype ? value : at.graph.add(loop::Compute{ScalarOp::Cast}, dtype, {value});
    };
    for (Edge& input : at.node.inputs) input = cast(input, compute_type(at.graph.type_of(input)));
    at.node.dtype = compute_type(narrow.dtype);
    const loop::NodeId wide = at.graph.add(at.node).node;
    at.replace(mapped(iota_range(0, narrow.output_count()),
                      [&](int output) { return cast({wide, output}, narrow.output_type(output)); }));
  });
}

Graph expand_paired_reductions(const Graph& graph) {
  return loop::rewrite(graph, [](loop::Rewrite& at) {
    if (at.node.output_count() > 1) at.replace(expand(at.graph, at.node, *at.node.as<loop::Reduce>()));
  });
}

const Passes<Graph>& common_passes() {
  static const Passes<Graph> kPasses = {
      {"push_down_sched", push_down_sched},
      {"widen_narrow_arithmetic", widen_narrow_arithmetic},
      {"lower_concats", lower_concats},
      {"expand_paired_reductions", expand_paired_reductions},
      {"simplify_loops", loop::simplify_loops},
      {"cut_before_ordered_stores", cut_before_ordered_stores},
      {"protect_updated_arrays", protect_updated_arrays},
  };
  return kPasses;
}

PassRunner<Graph> make_pass_runner(const Dumper& dumper) { return {dumper, "py", loop::to_python, loop::verify_nodes}; }

}  // namespace symfuse::schedule
