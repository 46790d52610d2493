#include "loop/python_dump.h"

#include <cmath>
#include <unordered_map>

#include "base/algorithm.h"
#include "base/format.h"
#include "base/protobuf.h"
#include "loop/expression.h"
#include "loop/fields.h"

namespace symfuse::loop {
namespace {

using sym::AtomKind;
using sym::SymbolKind;

std::string python_text(std::string_view text) {
  std::string literal = "\"";
  for (const char byte : as_utf8(text)) {
    const auto code = static_cast<uint8_t>(byte);
    if (byte == '"' || byte == '\\') literal += '\\';
    literal += code < 0x20 || code == 0x7f ? format("\\x{:02x}", code) : std::string(1, byte);
  }
  return literal + '"';
}

template <typename Items, typename ToText>
std::string list(const Items& items, ToText to_text) {
  return "[" + join(items, ", ", to_text) + "]";
}

std::string axis_text(AxisId id) { return format("i{}", id); }
std::string axes_text(const std::vector<AxisId>& axes) { return list(axes, axis_text); }
std::string node_text(NodeId id) { return format("v{}", id); }
std::string edge_text(Edge edge) {
  return edge.output == 0 ? node_text(edge.node) : format("v{}.outputs[{}]", edge.node, edge.output);
}

/// The Python number that `graph.scalar` turns into exactly these bits, if there is one.
std::optional<std::string> literal_text(Scalar bits, DType type) {
  if (type == DType::Bool) return bits != 0 ? "True" : "False";
  if (type == DType::UInt64) return format("{}", static_cast<uint64_t>(bits));
  if (!is_float(type)) return format("{}", bits);
  const double value = float_value(bits);
  if (scalar_from_double(value, type) != bits || std::isnan(value)) return std::nullopt;
  if (std::isinf(value)) return format("float(\"{}\")", value);
  const auto narrow = static_cast<float>(value);
  const std::string text = type == DType::Float32 ? format("{}", narrow) : format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

/// A call of a method of the graph.
struct Call {
  std::string_view method;
  std::vector<std::string> arguments;

  Call& keyword(std::string_view name, const std::string& value, bool needed = true) {
    if (needed) arguments.push_back(format("{}={}", name, value));
    return *this;
  }
  std::string text() const { return format("graph.{}({})", method, join(arguments)); }
};

class Script {
 public:
  explicit Script(const Graph& graph) : graph_(graph) {}

  std::string write() && {
    text_ = format("from symfuse import loop\n\ngraph = loop.HintGraph({})\n", python_text(graph_.name));
    write_sizes_and_axes();
    write_sched("graph", graph_.sched);
    text_ += '\n';
    for (NodeId id = 0; id < graph_.size(); ++id) write_node(id);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const std::vector<NodeId>& before = graph_[id].control_inputs;
      if (!before.empty()) assign(node_text(id) + ".control_inputs", list(before, node_text));
    }
    return std::move(text_);
  }

 private:
  void assign(const std::string& target, const std::string& value) { text_ += format("{} = {}\n", target, value); }

  void write_sizes_and_axes() {
    for (int id = 0; id < count_of(graph_.sizes); ++id) {
      const auto& [name, range] = graph_.sizes[id];
      Call call{"create_size", {python_text(name)}};
      call.keyword("low", format("{}", range.low), range.low != sym::kSizeRange.low);
      call.keyword("high", format("{}", range.high), range.high != sym::kSizeRange.high);
      assign(format("s{}", id), call.text());
    }
    AxisId next = 0;
    for (const Axis& axis : graph_.axes) {
      Call call{"create_axis", {python_text(axis.name), sum(axis.size)}};
      call.keyword("id", format("{}", axis.id), axis.id != next);
      call.keyword("kind", python_text(name_of(axis.kind)), axis.kind != Axis::Kind::Original);
      call.keyword("source", "[" + join(axis.from) + "]", !axis.from.empty());
      assign(axis_text(axis.id), call.text());
      next = std::max(next, axis.id + 1);
    }
  }

  template <typename Sched>
  void write_sched(const std::string& owner, const Sched& sched) {
    if (!sched.axis.empty()) assign(owner + ".sched.axis", axes_text(sched.axis));
    if (sched.loop_axis != kNoAxis) assign(owner + ".sched.loop_axis", axis_text(sched.loop_axis));
  }

  void write_node(NodeId id) {
    const Node& source = graph_[id];
    Node node = source;
    transform_exprs(node, [&](const Expr& expr) { return with_node_ids(graph_, source, expr); });
    Call call = std::visit([&](const auto& operation) { return call_for(node, operation); }, node.operation);
    call.keyword("indices", list(index_inputs(node), edge_text), !index_inputs(node).empty());
    call.keyword("name", python_text(node.name), !node.is_array() && !node.name.empty());
    assign(node_text(id), call.text());
    write_sched(node_text(id), node.sched);
    if (node.sched.exec_condition != ExecCondition::Always) {
      assign(node_text(id) + ".sched.exec_condition", python_text(name_of(node.sched.exec_condition)));
    }
  }

  /// With the node's inputs after the first argument, if there is one.
  static Call with_inputs(std::string_view method, const Node& node, std::optional<std::string_view> first = {}) {
    Call call{method, mapped(node.inputs, edge_text)};
    if (first) call.arguments.insert(call.arguments.begin(), python_text(*first));
    return call;
  }

  void add_address(Call& call, const Expr& offset, const std::vector<AxisId>& axes, bool always_axes) {
    const std::optional<sym::Shape> strides = strides_along(offset, axes);
    Expr rest = offset;
    call.keyword("axis", axes_text(axes), !axes.empty() && (strides || always_axes));
    if (!axes.empty() && (strides || always_axes)) {
      const sym::Shape steps = strides.value_or(sym::Shape(axes.size()));
      call.keyword("strides", sums(steps));
      for (size_t k = 0; k < axes.size(); ++k) rest = rest - steps[k] * graph_.axis(axes[k]).index();
    }
    call.keyword("offset", sum(rest), rest != 0);
  }

  Call call_for(const Node& node, const Data& data) {
    return Call{"data", {python_text(node.name), python_text(name_of(node.dtype))}}
        .keyword("constant", "True", data.constant)
        .keyword("index", format("{}", data.index), data.index != data_count_++);
  }
  Call call_for(const Node& node, const Output& output) {
    return with_inputs("output", node, node.name)
        .keyword("index", format("{}", output.index), output.index != output_count_++)
        .keyword("initial", format("{}", output.initial.value_or(0)), output.initial.has_value());
  }
  Call call_for(const Node& node, const Workspace& workspace) {
    return with_inputs("workspace", node, node.name)
        .keyword("size", sum(workspace.element_count))
        .keyword("dtype", python_text(name_of(node.dtype)), node.inputs.empty())
        .keyword("buffer", format("{}", workspace.buffer))
        .keyword("scope", python_text(name_of(workspace.scope)), workspace.scope != Scope::Global);
  }
  Call call_for(const Node& node, const Load& load) {
    Call call{"load", {edge_text(node.inputs.front())}};
    add_address(call, load.offset, load.offset.symbols(SymbolKind::Axis), false);
    return call.keyword("conditions", sums(load.conditions), !load.conditions.empty());
  }
  Call call_for(const Node& node, const Store& store) {
    Call call{"store", {edge_text(node.inputs.front())}};
    add_address(call, store.offset, store.axes, true);
    if (store.combine) call.keyword("combine", python_text(name_of(*store.combine)));
    return call.keyword("conditions", sums(store.conditions), !store.conditions.empty())
        .keyword("ordered", axes_text(store.ordered), store.combine || !store.ordered.empty());
  }
  Call call_for(const Node& node, const ScalarValue& scalar) {
    const std::optional<Scalar> bits = scalar.value.constant();
    const std::optional<std::string> literal = bits ? literal_text(*bits, node.dtype) : std::nullopt;
    return Call{"scalar", {literal ? *literal : sum(scalar.value), python_text(name_of(node.dtype))}}.keyword(
        "bits", "True", !literal && node.dtype != DType::Int64);
  }
  Call call_for(const Node& /*node*/, const Predicate& predicate) {
    return {"predicate", {sums(predicate.conditions)}};
  }
  Call call_for(const Node& node, const Index& index) {
    return Call{"index", {edge_text(node.inputs.front())}}
        .keyword("bound", sum(index.bound))
        .keyword("where", edge_text(node.inputs.back()), node.inputs.size() > 1)
        .keyword("label", format("{}", index.label), index.label != 0);
  }
  static Call call_for(const Node& node, const Broadcast& broadcast) {
    return with_inputs("broadcast", node).keyword("axis", axes_text(broadcast.axes));
  }
  static Call call_for(const Node& node, const Compute& compute) {
    return with_inputs("apply", node, name_of(compute.op))
        .keyword("dtype", python_text(name_of(node.dtype)), is_conversion(compute.op));
  }
  static Call call_for(const Node& node, const Reduce& reduce) {
    return with_inputs("reduce", node, name_of(reduce.kind)).keyword("over", axes_text(reduce.over));
  }
  static Call call_for(const Node& node, const Contraction& contraction) {
    Call call = with_inputs("contract", node).keyword("over", axes_text(contraction.over));
    call.keyword("may_quantize", "True", contraction.may_quantize);
    if (!contraction.a_elements || !contraction.b_elements) return call;
    const auto type_text = [](std::optional<DType> type) { return type ? python_text(name_of(*type)) : "None"; };
    call.keyword("records",
                 format("({}, {}, {})", contraction.record_steps, type_text(contraction.scales),
                        type_text(contraction.zero_points)),
                 contraction.record_steps != 0);
    return call
        .keyword("elements", format("({}, {})", python_text(name_of(*contraction.a_elements)),
                                    python_text(name_of(*contraction.b_elements))))
        .keyword("dtype", python_text(name_of(node.dtype)));
  }
  static Call call_for(const Node& node, const Concat& concat) {
    return Call{"concat", {list(node.inputs, edge_text)}}
        .keyword("axis", axis_text(concat.axis))
        .keyword("parts", axes_text(concat.parts));
  }

  std::string sums(const std::vector<Expr>& exprs) {
    return list(exprs, [&](const Expr& expr) { return sum(expr); });
  }

  std::string sum(const Expr& expr) {
    std::string text;
    const auto add = [&](int64_t coefficient, const std::string& factors) {
      // The least int64 has no magnitude that Python could hand back.
      const bool subtract = !text.empty() && coefficient < 0 && coefficient != INT64_MIN;
      if (!text.empty()) text += subtract ? " - " : " + ";
      const int64_t shown = subtract ? -coefficient : coefficient;
      if (factors.empty() || shown != 1) text += format("{}{}", shown, factors.empty() ? "" : " * ");
      text += factors;
    };
    for (const sym::Term& term : expr.terms()) {
      add(term.coefficient, join(term.factors, " * ", [&](const sym::AtomPtr& factor) { return atom(factor); }));
    }
    if (text.empty() || expr.constant_term() != 0) add(expr.constant_term(), "");
    return text;
  }

  /// Long atoms get a variable, which keeps lines short and shared parts shared.
  std::string atom(const sym::AtomPtr& atom) {
    constexpr size_t kLongestInline = 60;
    if (atom->kind == AtomKind::Symbol)
      return format("{}{}", "siv"[static_cast<int>(atom->symbol.kind)], atom -> symbol.id);
    const Expr whole(atom);
    if (const auto known = variables_.find(whole); known != variables_.end()) return known->second;
    std::string text = function_text(*atom, whole);
    if (text.size() <= kLongestInline) return text;
    const std::string variable = format("e{}", variables_.size());
    assign(variable, text);
    return variables_.emplace(whole, variable).first->second;
  }

  std::string function_text(const sym::Atom& atom, const Expr& whole) {
    const std::vector<std::string> operands = mapped(atom.operands, [&](const Expr& each) { return sum(each); });
    if (atom.kind == AtomKind::Apply) {
      const auto [op, operand, result] = atom.function;
      return format("loop.atom({}, {}, types=({}, {}))", python_text(name_of(op)), join(operands),
                    python_text(name_of(operand)), python_text(name_of(result)));
    }
    // Python's operators simplify, which need not lead back to this atom.
    if (sym::with_operands(atom, atom.operands) != whole) {
      return format("loop.atom({}, {})", python_text(name_of(atom.kind)), join(operands));
    }
    if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max) {
      return format("loop.{}({})", name_of(atom.kind), join(operands));
    }
    const auto tight = [&](int k) {
      return atom.operands[k].is_constant() || atom.operands[k].as_atom() != nullptr ? operands[k]
                                                                                     : "(" + operands[k] + ")";
    };
    return format("({} {} {})", tight(0), atom.kind == AtomKind::Mod ? "%" : "//", tight(1));
  }

  const Graph& graph_;
  std::string text_;
  std::unordered_map<Expr, std::string, sym::ExprHash> variables_;
  int data_count_ = 0;
  int output_count_ = 0;
};

}  // namespace

std::string to_python(const Graph& graph) { return Script(graph).write(); }

}  // namespace symfuse::loop
