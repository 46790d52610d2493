#include "loop/serialize.h"

#include <map>
#include <protozero/pbf_writer.hpp>
#include <unordered_map>

#include "base/algorithm.h"
#include "base/protobuf.h"
#include "loop/expression.h"
#include "loop/fields.h"
#include "loop/file_fields.h"

namespace symfuse::loop {
namespace {

static_assert(field::node::kOperations.size() == std::variant_size_v<Operation::Kinds>);

/// A message being written. As in proto3, scalars and lists at their defaults are left out.
class MessageWriter {
 public:
  MessageWriter& add(uint32_t tag, int value) { return value == 0 ? *this : add_present(tag, value); }
  MessageWriter& add_present(uint32_t tag, int value) {
    writer().add_int32(tag, value);
    return *this;
  }
  MessageWriter& add_zigzag(uint32_t tag, int64_t value) {
    if (value != 0) writer().add_sint64(tag, value);
    return *this;
  }
  MessageWriter& add(uint32_t tag, const std::string& text) {
    if (!text.empty()) writer().add_string(tag, as_utf8(text));
    return *this;
  }
  template <typename Enum>
    requires std::is_enum_v<Enum>
  MessageWriter& add(uint32_t tag, Enum value) {
    const std::string_view name = name_of(value);
    writer().add_string(tag, name.data(), name.size());
    return *this;
  }
  MessageWriter& add(uint32_t tag, std::optional<int> value) { return value ? add_present(tag, *value) : *this; }
  MessageWriter& add(uint32_t tag, OptionalEnum auto value) { return value ? add(tag, *value) : *this; }
  MessageWriter& add(uint32_t tag, const std::vector<int>& values) {
    writer().add_packed_int32(tag, values.begin(), values.end());
    return *this;
  }
  MessageWriter& add(uint32_t tag, const MessageWriter& inner) {
    writer().add_message(tag, inner.bytes_);
    return *this;
  }
  MessageWriter& add(uint32_t tag, const Expr& expr);
  MessageWriter& add(uint32_t tag, const std::vector<Expr>& exprs) {
    for (const Expr& expr : exprs) add(tag, expr);
    return *this;
  }
  MessageWriter& add_fields_of(const MessageWriter& other) {
    bytes_ += other.bytes_;
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  protozero::pbf_writer writer() { return protozero::pbf_writer(bytes_); }

  std::string bytes_;
};

/// Writes each distinct atom of one expression once, after those that it is made of.
class ExpressionWriter {
 public:
  MessageWriter write(const Expr& expr) && {
    const MessageWriter whole = sum(expr);
    return std::move(expression_.add(field::expression::kSum, whole));
  }

 private:
  MessageWriter sum(const Expr& expr) {
    MessageWriter message;
    message.add_zigzag(field::sum::kConstant, expr.constant_term());
    for (const sym::Term& term : expr.terms()) {
      const std::vector<int> factors = mapped(term.factors, [&](const sym::AtomPtr& atom) { return position(atom); });
      message.add(
          field::sum::kTerms,
          MessageWriter().add_zigzag(field::term::kCoefficient, term.coefficient).add(field::term::kFactors, factors));
    }
    return message;
  }

  int position(const sym::AtomPtr& atom) {
    using namespace field::atom;
    const auto [first, last] = positions_.equal_range(atom->hash);
    for (auto known = first; known != last; ++known) {
      if (sym::compare(*atoms_[known->second], *atom) == 0) return known->second;
    }
    MessageWriter message;
    if (atom->kind == sym::AtomKind::Symbol) {
      message.add(kKind, atom->symbol.kind).add(kId, atom->symbol.id);
    } else {
      message.add(kKind, atom->kind);
      for (const Expr& operand : atom->operands) message.add(kOperands, sum(operand));
    }
    if (atom->kind == sym::AtomKind::Apply) {
      const auto [op, operand, result] = atom->function;
      message.add(kFunction, op).add(kOperandDtype, operand).add(kResultDtype, result);
    }
    expression_.add(field::expression::kAtoms, message);
    atoms_.push_back(atom.get());
    return positions_.emplace(atom->hash, count_of(atoms_) - 1)->second;
  }

  MessageWriter expression_;
  std::vector<const sym::Atom*> atoms_;
  std::unordered_multimap<uint64_t, int> positions_;
};

MessageWriter& MessageWriter::add(uint32_t tag, const Expr& expr) { return add(tag, ExpressionWriter().write(expr)); }

template <typename Sched>
MessageWriter sched_message(const Sched& sched) {
  MessageWriter message;
  message.add(field::sched::kAxis, sched.axis);
  if (sched.loop_axis != kNoAxis) message.add_present(field::sched::kLoopAxis, sched.loop_axis);
  return message;
}

MessageWriter layout_message(const Layout& layout) {
  using namespace field::layout;
  return MessageWriter().add(kAxes, layout.axes).add(kRepeats, layout.repeats).add(kStrides, layout.strides);
}

MessageWriter node_message(const Graph& graph, NodeId id, const MessageWriter& layout) {
  using namespace field::node;
  const Node& node = graph[id];
  MessageWriter message;
  message.add(kId, id).add(kName, node.name).add(kDtype, node.dtype);
  for (const Edge input : node.inputs) {
    message.add(kInputs, MessageWriter().add(field::edge::kNode, input.node).add(field::edge::kOutput, input.output));
  }
  message.add(kControlInputs, node.control_inputs);
  message.add(kSched, sched_message(node.sched).add(field::sched::kExecCondition, node.sched.exec_condition));
  for (int output = 0; output < node.output_count(); ++output) {
    message.add(kOutputs, MessageWriter().add(field::layout::kDtype, node.output_type(output)).add_fields_of(layout));
  }
  MessageWriter operation;
  uint32_t tag = 0;
  for_each_field(node.operation, [&](const char* /*name*/, const auto& value) { operation.add(++tag, value); });
  return message.add(kFirstOperation + index_of(kOperations, kind_name(node.operation)), operation);
}

}  // namespace

std::string serialize(const Graph& graph) {
  MessageWriter message;
  message.add(field::graph::kName, graph.name);
  for (const SizeVariable& size : graph.sizes) {
    using namespace field::size;
    message.add(
        field::graph::kSizes,
        MessageWriter().add(kName, size.name).add_zigzag(kLow, size.range.low).add_zigzag(kHigh, size.range.high));
  }
  for (const Axis& axis : graph.axes) {
    using namespace field::axis;
    MessageWriter entry;
    entry.add(kId, axis.id).add(kName, axis.name).add(kSize, axis.size).add(kKind, axis.kind).add(kSource, axis.from);
    message.add(field::graph::kAxes, entry);
  }
  const std::vector<std::vector<AxisId>> varying = varying_axes(graph);
  // Most nodes share a dense layout with others, and working out symbolic strides is slow.
  std::map<std::pair<std::vector<AxisId>, std::vector<AxisId>>, MessageWriter> dense_layouts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    MessageWriter own;
    MessageWriter& layout = node.is<Load, Store>() ? own : dense_layouts[{varying[id], node.sched.axis}];
    if (layout.bytes().empty()) layout = layout_message(layout_of(graph, node, varying[id]));
    message.add(field::graph::kNodes, node_message(graph, id, layout));
  }
  message.add(field::graph::kSched, sched_message(graph.sched));
  return MessageWriter().add(field::file::kFormatVersion, kFormatVersion).add(field::file::kGraph, message).bytes();
}

}  // namespace symfuse::loop
