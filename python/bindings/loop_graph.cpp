// The loop IR by ids and plain values. symfuse.loop checks their types, and wraps them in objects.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/algorithm.h"
#include "base/error.h"
#include "bindings.h"
#include "loop/expression.h"
#include "loop/fields.h"
#include "loop/python_dump.h"
#include "loop/serialize.h"
#include "loop/verify.h"

namespace symfuse::python {
namespace {

using loop::AxisId;
using loop::from_name;
using loop::Graph;
using loop::name_of;
using loop::NodeId;
using sym::Expr;
using Edges = std::vector<std::pair<NodeId, int>>;

Expr combine(std::string_view function, const Expr& a, const Expr& b) {
  const auto compute = [&] {
    if (function == "add") return a + b;
    if (function == "sub") return a - b;
    if (function == "mul") return a * b;
    const auto kind = from_name<sym::AtomKind>(function);
    if ((kind == sym::AtomKind::FloorDiv || kind == sym::AtomKind::Mod) && b == 0) {
      fail(ErrorCode::InvalidArgument, "an expression divides by zero");
    }
    return sym::with_operands({.kind = kind}, std::vector{a, b});
  };
  Expr result = compute();
  loop::check_expression_limits(result);
  return result;
}

Expr make_atom(std::string_view function, std::vector<Expr> operands, const std::vector<std::string>& types) {
  if (types.empty()) return loop::exact_atom(from_name<sym::AtomKind>(function), {}, std::move(operands));
  const TypedOp typed{from_name<ScalarOp>(function), from_name<DType>(types.front()), from_name<DType>(types.back())};
  return loop::exact_atom(sym::AtomKind::Apply, typed, std::move(operands));
}

std::string expr_text(const Expr& expr, const Graph* graph) {
  return sym::to_string(expr, [&](sym::Symbol symbol) {
    if (symbol.kind == sym::SymbolKind::Size) return graph->sizes.at(symbol.id).name;
    if (symbol.kind == sym::SymbolKind::Axis) return graph->axis(symbol.id).name;
    const std::string& name = graph->nodes.at(symbol.id).name;
    return name.empty() ? format("v{}", symbol.id) : name;
  });
}

NodeId add_node(Graph& graph, std::string_view kind, std::string name, std::string_view dtype, const Edges& inputs,
                const nb::dict& fields) {
  loop::Node node{.operation = loop::operation_named(kind),
                  .dtype = from_name<DType>(dtype),
                  .inputs = mapped(inputs, [](auto edge) { return loop::Edge{edge.first, edge.second}; }),
                  .name = std::move(name)};
  loop::for_each_field(node.operation, [&]<typename T>(const char* field, T& value) {
    if constexpr (std::is_enum_v<T>) {
      value = from_name<T>(nb::cast<std::string>(fields[field]));
    } else if constexpr (loop::OptionalEnum<T>) {
      if (!fields[field].is_none()) value = from_name<typename T::value_type>(nb::cast<std::string>(fields[field]));
    } else {
      value = nb::cast<T>(fields[field]);
    }
  });
  loop::transform_exprs(node, [&](const Expr& expr) { return loop::with_input_positions(graph, node, expr); });
  return graph.add(std::move(node)).node;
}

nb::dict node_fields(const Graph& graph, NodeId id) {
  loop::Node node = graph.nodes.at(id);
  loop::transform_exprs(node, [&](const Expr& expr) { return loop::with_node_ids(graph, graph[id], expr); });
  nb::dict fields;
  loop::for_each_field(node.operation, [&]<typename T>(const char* field, T& value) {
    if constexpr (std::is_enum_v<T>) {
      fields[field] = name_of(value);
    } else if constexpr (loop::OptionalEnum<T>) {
      fields[field] = value ? nb::cast(name_of(*value)) : nb::none();
    } else {
      fields[field] = nb::cast(value, nb::rv_policy::copy);
    }
  });
  return fields;
}

nb::tuple node_summary(const Graph& graph, NodeId id) {
  const loop::Node& node = graph.nodes.at(id);
  return nb::make_tuple(
      loop::kind_name(node.operation), node.name,
      mapped(iota_range(0, node.output_count()), [&](int k) { return to_string(node.output_type(k)); }),
      mapped(node.inputs, [](loop::Edge edge) { return std::pair(edge.node, edge.output); }), node.control_inputs);
}

nb::list layouts(const Graph& graph) {
  loop::verify_nodes(graph);
  const auto varying = loop::varying_axes(graph);
  return to_list(iota_range(0, graph.size()), [&](NodeId id) {
    loop::Layout layout = loop::layout_of(graph, graph[id], varying[id]);
    return nb::make_tuple(std::move(layout.axes), std::move(layout.repeats), std::move(layout.strides));
  });
}

/// The sched of a node, or without an id that of the graph, for which the condition means nothing.
nb::tuple get_sched(const Graph& graph, std::optional<NodeId> id) {
  const loop::NodeSched sched =
      id ? graph.nodes.at(*id).sched : loop::NodeSched{graph.sched.axis, graph.sched.loop_axis};
  return nb::make_tuple(sched.axis, sched.loop_axis, name_of(sched.exec_condition));
}

void set_sched(Graph& graph, std::optional<NodeId> id, std::vector<AxisId> axis, AxisId loop_axis,
               std::string_view condition) {
  if (id) {
    graph.nodes.at(*id).sched = {std::move(axis), loop_axis, from_name<loop::ExecCondition>(condition)};
  } else {
    graph.sched = {std::move(axis), loop_axis};
  }
}

AxisId create_axis(Graph& graph, std::string name, Expr size, std::optional<AxisId> id, std::string_view kind,
                   std::vector<AxisId> source) {
  if (id && (*id < 0 || *id >= INT32_MAX / 2 || graph.find_axis(*id) != nullptr)) {
    fail(ErrorCode::InvalidArgument, "the id {} for the axis '{}' is out of range or taken", *id, name);
  }
  graph.create_axis(std::move(name), std::move(size), from_name<loop::Axis::Kind>(kind), std::move(source));
  return graph.axes.back().id = id.value_or(graph.axes.back().id);
}

void bind_expr(nb::module_& module) {
  nb::class_<Expr>(module, "LoopExpr")
      .def(nb::init<int64_t>())
      .def_static("atom", make_atom)
      .def_static("combine", combine)
      .def_static(
          "float_bits",
          [](double value, std::string_view dtype) { return scalar_from_double(value, from_name<DType>(dtype)); })
      .def("constant", &Expr::constant)
      .def("equals", [](const Expr& a, const Expr& b) { return a == b; })
      .def("hash", &Expr::hash)
      .def("text", expr_text, nb::arg("graph").none());
}

}  // namespace

void bind_loop_graph(nb::module_& module) {
  bind_expr(module);
  nb::class_<Graph>(module, "LoopGraph")
      .def(nb::init<>())
      .def_rw("name", &Graph::name)
      .def("copy", [](const Graph& graph) { return graph; })
      .def("equals", [](const Graph& a, const Graph& b) { return a == b; })
      .def("create_size",
           [](Graph& graph, std::string name, int64_t low, int64_t high) {
             graph.create_size(std::move(name), {low, high});
             return count_of(graph.sizes) - 1;
           })
      .def("size_count", [](const Graph& graph) { return graph.sizes.size(); })
      .def("size",
           [](const Graph& graph, int id) {
             Expr symbol = loop::size_symbol(graph, id);
             const auto& [name, range] = graph.sizes[id];
             return nb::make_tuple(std::move(symbol), name, range.low, range.high);
           })
      .def("create_axis", create_axis)
      .def("axis_ids", [](const Graph& graph) { return mapped(graph.axes, [](auto& axis) { return axis.id; }); })
      .def("axis",
           [](const Graph& graph, AxisId id) {
             const loop::Axis& axis = graph.axis(id);
             return nb::make_tuple(axis.index(), axis.name, Expr(axis.size), name_of(axis.kind), axis.from);
           })
      .def("index_symbol", [](const Graph& graph, NodeId id) { return loop::indirect_symbol(graph, id, id); })
      .def("add_node", add_node)
      .def("node_count", &Graph::size)
      .def("node", node_summary)
      .def("fields", node_fields)
      .def("layouts", layouts)
      .def("rename", [](Graph& graph, NodeId id, std::string name) { graph.nodes.at(id).name = std::move(name); })
      .def("set_control_inputs",
           [](Graph& graph, NodeId id, std::vector<NodeId> before) {
             graph.nodes.at(id).control_inputs = std::move(before);
           })
      .def("sched", get_sched)
      .def("set_sched", set_sched)
      .def("verify", loop::verify)
      .def("to_python",
           [](const Graph& graph) {
             loop::verify_nodes(graph);
             return loop::to_python(graph);
           })
      .def("serialize",
           [](const Graph& graph) {
             loop::verify_nodes(graph);
             const std::string bytes = loop::serialize(graph);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def_static("deserialize",
                  [](const nb::bytes& bytes) { return loop::deserialize({bytes.c_str(), bytes.size()}); });
}

}  // namespace symfuse::python
