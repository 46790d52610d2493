#include "loop/verify.h"

#include <map>
#include <set>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/overloaded.h"
#include "base/topological_order.h"
#include "loop/expression.h"
#include "loop/fields.h"
#include "loop/queries.h"

namespace symfuse::loop {
namespace {

using sym::SymbolKind;

template <typename... Arguments>
void require(bool holds, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) fail(ErrorCode::InvalidGraph, pattern, arguments...);
}

void require_at_most(size_t count, int limit, std::string_view what) {
  if (count > static_cast<size_t>(limit))
    fail(ErrorCode::Unsupported, "{} {} are over the limit of {}", count, what, limit);
}

template <typename Check>
void for_each_node(const Graph& graph, Check check) {
  for (NodeId id = 0; id < graph.size(); ++id) with_context([&] { return describe(graph, id); }, [&] { check(id); });
}

std::string describe(const Axis& axis) { return format("axis {} '{}'", axis.id, axis.name); }

void check_axis_list(const Graph& graph, const std::vector<AxisId>& axes) {
  std::set<AxisId> seen;
  for (const AxisId axis : axes) {
    axis_symbol(graph, axis);
    require(seen.insert(axis).second, "axis {} is listed twice", axis);
  }
}

template <typename Sched>
void check_sched(const Graph& graph, const Sched& sched) {
  check_axis_list(graph, sched.axis);
  if (sched.loop_axis != kNoAxis) axis_symbol(graph, sched.loop_axis);
}

void check_expression(const Graph& graph, const Expr& expr, int index_count) {
  check_expression_limits(expr);
  for (const int id : expr.symbols(SymbolKind::Size)) size_symbol(graph, id);
  for (const AxisId id : expr.symbols(SymbolKind::Axis)) axis_symbol(graph, id);
  for (const int id : expr.symbols(SymbolKind::Indirect)) {
    require(id >= 0 && id < index_count, "indirect symbol {} stands for none of its {} index inputs", id, index_count);
  }
}

void check_sizes_and_axes(const Graph& graph) {
  require_at_most(graph.sizes.size(), kMostAxes, "size variables");
  require_at_most(graph.axes.size(), kMostAxes, "axes");
  for (const SizeVariable& size : graph.sizes) {
    require(size.range.low <= size.range.high, "the size variable '{}' has an empty range", size.name);
  }
  std::set<AxisId> earlier;
  for (const Axis& axis : graph.axes) {
    with_context([&] { return describe(axis); },
                 [&] {
                   check_expression(graph, axis.size, 0);
                   check_axis_list(graph, axis.from);
                   require(axis.size.range().high >= 0, "its size is negative");
                   for (const AxisId used : axis.size.symbols(SymbolKind::Axis)) {
                     require(earlier.contains(used), "its size uses axis {}, which does not come before it", used);
                   }
                   require(axis.id >= 0 && axis.id < INT32_MAX / 2 && earlier.insert(axis.id).second,
                           "its id is out of range or taken");
                 });
  }
  with_context([] { return "the graph's sched"; }, [&] { check_sched(graph, graph.sched); });
}

/// The inputs and types that each kind of node takes.
class OperationChecker {
 public:
  OperationChecker(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void operator()(const Data& /*data*/) const { expect_inputs(0, 0); }
  void operator()(const Output& /*output*/) const {
    require(!node_.inputs.empty(), "no store writes it");
    expect_stores();
  }
  void operator()(const Workspace& workspace) const {
    require(workspace.buffer >= 0 || workspace.scope == Scope::Constant, "its buffer id is negative");
    expect_stores();
  }
  void operator()(const Load& /*load*/) const {
    require(!node_.inputs.empty(), "it has no array to read");
    require(input(0).is<Data, Workspace>(), "it reads {}, which is no data or workspace", describe_input(0));
    expect_type(0, node_.dtype);
    for (int k = 1; k < input_count(); ++k) expect_value(k, DType::Int64);
  }
  void operator()(const Store& store) const {
    require(!node_.inputs.empty(), "it has no value to write");
    for (int k = 0; k < input_count(); ++k) expect_value(k, k == 0 ? node_.dtype : DType::Int64);
    check_axis_list(graph_, store.axes);
    check_axis_list(graph_, store.ordered);
    for (const AxisId axis : store.ordered)
      require(contains(store.axes, axis), "axis {} is ordered, but is none of its axes", axis);
    if (store.combine) check_function({*store.combine, node_.dtype, node_.dtype}, 2);
  }
  void operator()(const ScalarValue& scalar) const {
    expect_values(input_count(), DType::Int64);
    if (node_.dtype == DType::Int64) return;
    if (const std::optional<Scalar> literal = scalar.value.constant()) {
      const bool fits =
          is_float(node_.dtype) || decode_scalar(encode_scalar(*literal, node_.dtype), node_.dtype) == *literal;
      return require(fits, "{} does not fit {}", *literal, to_string(node_.dtype));
    }
    require(scalar.value.as_symbol() && scalar.value.uses(SymbolKind::Size),
            "a scalar of {} is a literal or a size variable; only int64 takes any expression", to_string(node_.dtype));
  }
  void operator()(const Predicate& /*predicate*/) const {
    expect_values(input_count(), DType::Int64);
    expect_result(DType::Bool);
  }
  void operator()(const Index& /*index*/) const {
    expect_inputs(1, 2);
    expect_value(0, DType::Int64);
    if (input_count() == 2) expect_value(1, DType::Bool);
    expect_result(DType::Int64);
  }
  void operator()(const Broadcast& /*broadcast*/) const { expect_values(1, node_.dtype); }
  void operator()(const Compute& compute) const {
    expect_inputs(info(compute.op).arity, info(compute.op).arity);
    const DType operand = graph_.type_of(node_.inputs.back());
    for (int k = 0; k < input_count(); ++k) {
      expect_value(k, compute.op == ScalarOp::Select && k == 0 ? DType::Bool : operand);
    }
    check_function({compute.op, operand, node_.dtype}, input_count());
  }
  void operator()(const Reduce& reduce) const {
    expect_values(1, node_.dtype);
    bool takes = node_.dtype != DType::Bool;
    if (reduce.kind == Reduction::Min || reduce.kind == Reduction::Max) takes = true;
    if (reduce.kind == Reduction::All || reduce.kind == Reduction::Any) takes = node_.dtype == DType::Bool;
    if (reduce.kind == Reduction::Softmax || reduce.kind == Reduction::Moments) takes = is_float(node_.dtype);
    require(takes, "type mismatch: {} does not take {}", name_of(reduce.kind), to_string(node_.dtype));
  }
  void operator()(const Contraction& contraction) const {
    require(contraction.a_elements.has_value() == contraction.b_elements.has_value(), "only one operand is words");
    if (contraction.record_steps != 0) {
      require(contraction.has_words() && contraction.scales, "its records lack a type");
      expect_inputs(2, 2);
      expect_value(0, contraction.a_elements == DType::Float32 ? DType::Float32 : DType::UInt32);
      return expect_value(1, DType::UInt32);
    }
    require(!contraction.scales && !contraction.zero_points, "only records have scales and zero points");
    if (contraction.a_elements == DType::Float32) {
      expect_inputs(2, 2);
      expect_value(0, DType::Float32);
      return expect_value(1, contraction.b_elements.value_or(DType::Float32));
    }
    expect_values(2, contraction.has_words() ? DType::UInt32 : node_.dtype);
    require(node_.dtype != DType::Bool, "type mismatch: a contraction does not take bool");
  }
  void operator()(const Concat& concat) const {
    require(!concat.parts.empty(), "it has no parts");
    expect_values(count_of(concat.parts), node_.dtype);
    axis_symbol(graph_, concat.axis);
    for (const AxisId part : concat.parts) axis_symbol(graph_, part);
  }

 private:
  int input_count() const { return count_of(node_.inputs); }
  const Node& input(int k) const { return graph_[node_.inputs[k]]; }
  std::string describe_input(int k) const { return describe(graph_, node_.inputs[k].node); }

  void expect_inputs(int least, int most) const {
    require(input_count() >= least && input_count() <= most, "it has {} inputs, and takes {}", input_count(),
            input_count() < least ? least : most);
  }
  void expect_result(DType type) const {
    require(node_.dtype == type, "type mismatch: it gives {}, not {}", to_string(type), to_string(node_.dtype));
  }
  void expect_type(int k, DType type) const {
    const DType found = graph_.type_of(node_.inputs[k]);
    if (found == type) return;
    fail(ErrorCode::InvalidGraph, "type mismatch: input {}, {}, is {} where {} is needed", k, describe_input(k),
         to_string(found), to_string(type));
  }
  void expect_value(int k, DType type) const {
    if (input(k).is_array() || input(k).is<Store>()) {
      fail(ErrorCode::InvalidGraph, "input {}, {}, is no value; an array is read by a load", k, describe_input(k));
    }
    expect_type(k, type);
  }
  void expect_values(int count, DType type) const {
    expect_inputs(count, count);
    for (int k = 0; k < count; ++k) expect_value(k, type);
  }
  void expect_stores() const {
    for (int k = 0; k < input_count(); ++k) {
      require(input(k).is<Store>(), "input {}, {}, is no store", k, describe_input(k));
      expect_type(k, node_.dtype);
    }
  }

  const Graph& graph_;
  const Node& node_;
};

void check_node(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  require(is_numeric(node.dtype), "kernels do not handle the type {}", to_string(node.dtype));
  for (const auto [source, output] : node.inputs) {
    require(source >= 0 && source < graph.size(), "it reads the unknown node {}", source);
    require(source < id, "it reads node {}, which does not come before it: a cycle, or nodes out of order", source);
    require(output >= 0 && output < graph[source].output_count(), "node {} has no output {}", source, output);
  }
  for (const NodeId before : node.control_inputs) {
    require(before >= 0 && before < graph.size(), "it has a control edge from the unknown node {}", before);
  }
  check_sched(graph, node.sched);
  check_axis_list(graph, node.reduced_axes());
  if (const auto* broadcast = node.as<Broadcast>()) check_axis_list(graph, broadcast->axes);
  std::visit(OperationChecker(graph, node), node.operation);
  for_each_expr(node, [&](const Expr& expr) { check_expression(graph, expr, count_of(index_inputs(node))); });
}

/// The node that writes each buffer; the first, if there are several.
std::map<int, NodeId> find_writers(const Graph& graph) {
  std::map<int, NodeId> writers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* workspace = graph[id].as<Workspace>();
    if (workspace != nullptr && !graph[id].inputs.empty()) writers.emplace(workspace->buffer, id);
  }
  return writers;
}

void check_for_cycles(const Graph& graph) {
  const std::map<int, NodeId> writers = find_writers(graph);
  const TopologicalOrder sorted = topological_order(mapped(graph.nodes, [&](const Node& node) {
    std::vector<NodeId> needs = node.control_inputs;
    for (const Edge input : node.inputs) needs.push_back(input.node);
    const auto* workspace = node.as<Workspace>();
    if (workspace != nullptr && node.inputs.empty() && writers.contains(workspace->buffer)) {
      needs.push_back(writers.at(workspace->buffer));
    }
    return needs;
  }));
  if (sorted.on_cycle) {
    fail(ErrorCode::InvalidGraph, "{} is on a cycle of data edges, control edges and workspaces",
         describe(graph, *sorted.on_cycle));
  }
}

/// What a graph needs beyond well-formed nodes before it can be scheduled.
class HintChecker {
 public:
  explicit HintChecker(const Graph& graph)
      : graph_(graph), varying_(varying_axes(graph)), writers_(find_writers(graph)), uses_(graph.size()) {
    for (const Node& node : graph.nodes) {
      for (const Edge input : node.inputs) ++uses_[input.node];
      data_taken_.resize(data_taken_.size() + (node.is<Data>() ? 1 : 0));
      outputs_taken_.resize(outputs_taken_.size() + (node.is<Output>() ? 1 : 0));
    }
  }

  void check(NodeId id) {
    const Node& node = graph_[id];
    require_at_most(varying_[id].size() + node.reduced_axes().size(), kMostLoops, "loops");
    for (const Edge index : index_inputs(node)) {
      require(graph_[index].is<Index>(), "it indexes with {}, which is no index node", describe(graph_, index.node));
    }
    match(
        node.operation, [&](const Data& data) { take_index(data_taken_, data.index); },
        [&](const Output& output) { check_output(id, output); },
        [&](const Workspace& workspace) { check_workspace(id, workspace); },
        [&](const Store& store) { check_store(id, store); }, [&](const Concat& concat) { check_concat(id, concat); },
        [](const Index& index) { require(!index.bound.uses(SymbolKind::Axis), "its bound varies along an axis"); },
        [](const Contraction& product) { require(!product.has_words(), "only the scheduler packs operands in words"); },
        [](const auto&) {});
  }

 private:
  static void take_index(std::vector<bool>& taken, int index) {
    require(index >= 0 && index < count_of(taken), "its index is {}, but the graph has {} nodes of its kind", index,
            taken.size());
    require(!taken[index], "another node of its kind has the index {}", index);
    taken[index] = true;
  }

  void check_output(NodeId id, const Output& output) {
    take_index(outputs_taken_, output.index);
    check_order_of_stores(id);
    if (!output.initial) return;
    const std::optional<NodeId> data = find_data(graph_, *output.initial);
    if (!data) fail(ErrorCode::InvalidGraph, "it starts as data {}, which the graph does not have", *output.initial);
    require(graph_[*data].dtype == graph_[id].dtype, "type mismatch: it starts as {}, which is {}",
            describe(graph_, *data), to_string(graph_[*data].dtype));
  }

  /// Nothing orders one store against another, and a workspace starts with no elements to combine with.
  void check_order_of_stores(NodeId array) const {
    const Node& node = graph_[array];
    for (const Edge input : node.inputs) {
      const Store& store = *graph_[input].as<Store>();
      require(node.inputs.size() == 1 || (!store.combine && store.ordered.empty()),
              "{} combines or is ordered, so it must be the only store", describe(graph_, input.node));
      require(!store.combine || node.is<Output>(), "{} combines, which only a store into an output can",
              describe(graph_, input.node));
    }
  }

  void check_workspace(NodeId id, const Workspace& workspace) const {
    check_order_of_stores(id);
    require(workspace.scope == Scope::Global, "only the scheduler gives a workspace a scope other than global");
    require(!workspace.element_count.uses(SymbolKind::Axis), "its size varies along an axis");
    require(writers_.contains(workspace.buffer), "no workspace writes its buffer, {}", workspace.buffer);
    const NodeId writer = writers_.at(workspace.buffer);
    if (writer == id) return require(uses_[id] == 0, "it is both written and read; read another of the same buffer");
    const std::string other = describe(graph_, writer);
    require(graph_[id].inputs.empty(), "its buffer, {}, is already written by {}", workspace.buffer, other);
    require(graph_[writer].dtype == graph_[id].dtype && *graph_[writer].as<Workspace>() == workspace,
            "its type or size differs from that of {}, which writes its buffer", other);
  }

  void check_store(NodeId id, const Store& store) const {
    require(uses_[id] == 1, "it must go into exactly one output or workspace, and goes into {}", uses_[id]);
    for (const AxisId axis : varying_[id]) {
      require(contains(store.axes, axis), "its value or offset varies along {}, which it does not list",
              describe(graph_.axis(axis)));
    }
  }

  void check_concat(NodeId id, const Concat& concat) const {
    Expr total = 0;
    for (size_t k = 0; k < concat.parts.size(); ++k) {
      total += graph_.axis(concat.parts[k]).size;
      for (const AxisId axis : varying_[graph_[id].inputs[k].node]) {
        require(axis == concat.parts[k] || (axis != concat.axis && !contains(concat.parts, axis)),
                "input {} varies along {}, which is the joined axis or the part of another input", k,
                describe(graph_.axis(axis)));
      }
    }
    require(total == graph_.axis(concat.axis).size, "the size of {} is not the sum of those of its parts",
            describe(graph_.axis(concat.axis)));
  }

  const Graph& graph_;
  std::vector<std::vector<AxisId>> varying_;
  std::map<int, NodeId> writers_;
  std::vector<int> uses_;
  std::vector<bool> data_taken_, outputs_taken_;
};

}  // namespace

void verify_nodes(const Graph& graph) {
  require_at_most(graph.nodes.size(), kMostNodes, "nodes");
  check_sizes_and_axes(graph);
  for_each_node(graph, [&](NodeId id) { check_node(graph, id); });
  check_for_cycles(graph);
}

void verify(const Graph& graph) {
  verify_nodes(graph);
  for (const Axis& axis : graph.axes) {
    require(axis.kind == Axis::Kind::Original && axis.from.empty() && !axis.size.uses(SymbolKind::Axis),
            "{} is split, merged or sized by another axis, as only an impl graph's may be", describe(axis));
  }
  HintChecker checker(graph);
  for_each_node(graph, [&](NodeId id) { checker.check(id); });
  require(any_of(graph.nodes, [](const Node& node) { return node.is<Output>(); }), "the graph '{}' has no output",
          graph.name);
}

}  // namespace symfuse::loop
