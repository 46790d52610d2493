#include "operators/recurrence.h"

#include <utility>

#include "base/algorithm.h"
#include "operators/part.h"

namespace symfuse::ops {
namespace {

/// The operands before the states, as runtime/recurrence.h lists them.
enum : uint8_t { kSymbols, kLengths, kFirstState };

}  // namespace

Recurrence::Recurrence(const Context& c, Expr steps, Expr rows)
    : c_(c),
      steps_(std::move(steps)),
      cell_(env_, c.builder.nodes().fold_limit()),
      meanings_{std::move(rows)},
      operands_(kFirstState) {
  cell_.begin_operator({label(c.node), describe(c.node), {}});
  const int64_t most = std::clamp<int64_t>(meanings_[0].range().high, 1, sym::kSizeRange.high);
  const Expr symbol = env_.create_symbol({.name = "rows", .hint = most == 1 ? 1 : 2}, {1, most});
  sizes_.push_back(most == 1 ? 1 : symbol);
}

int Recurrence::add_operand(Value value) {
  operands_.push_back(value);
  return count_of(operands_) - 1;
}

Expr Recurrence::size_in_cell(const Expr& size) {
  if (size.is_constant()) return size;
  if (const int known = index_of(std::span(meanings_).subspan(1), size); known >= 0) return sizes_[1 + known];
  meanings_.push_back(size);
  return sizes_.emplace_back(env_.create_symbol({.name = format("s{}", sizes_.size()), .hint = c_.env().hint(size)}));
}

Value Recurrence::input(int index, Shape shape, Value value, int first_axis) {
  for (int axis = first_axis; axis < value.rank(); ++axis) shape.push_back(size_in_cell(value.size(axis)));
  return cell_.input(index, {value.dtype(), std::move(shape)});
}

Value Recurrence::state(Value first) {
  ensure(count_of(operands_) == kFirstState + state_count_, "the states of a recurrence come first");
  ++state_count_;
  return input(add_operand(first), {sizes_[0]}, first, 2);
}

Value Recurrence::sequence(Value all) {
  sequences_.push_back(count_of(operands_));
  return input(add_operand(all), {sizes_[0]}, all, 2);
}

Value Recurrence::invariant(Value value) {
  prim::Graph source = c_.builder.nodes().finish({value.id()});
  if (!prim::find_constant_nodes(source)[source.outputs[0]]) return input(add_operand(value), {}, value, 0);
  constants_.push_back(std::move(source));
  return input(-count_of(constants_), {}, value, 0);
}

void Recurrence::add_direction(bool backward, const Values& outputs) {
  backward_.push_back(backward ? 1 : 0);
  append(outputs_, outputs);
}

prim::Graph Recurrence::finish_cell() {
  const prim::Graph body = cell_.finish(outputs_);
  ensure(env_.guards().empty(), "a cell serves all sizes");
  prim::Graph whole{.origins = body.origins};
  std::vector<prim::Id> constants;
  const auto splice = [&](const prim::Graph& part) {
    std::vector<prim::Id> copies;
    for (prim::Node node : part.nodes) {
      if (const auto* input = node.as<prim::Input>(); input != nullptr && input->index < 0) {
        copies.push_back(constants[-1 - input->index]);
        continue;
      }
      for (prim::Id& id : node.inputs) id = copies[id];
      node.origin = 0;
      copies.push_back(whole.size());
      whole.nodes.push_back(std::move(node));
    }
    return mapped(part.outputs, [&](prim::Id id) { return copies[id]; });
  };
  for (const prim::Graph& constant : constants_) constants.push_back(splice(constant).front());
  whole.outputs = splice(body);
  return whole;
}

Recurrence::Results Recurrence::finish(const std::vector<int64_t>& kept, Value lengths, const Expr& work) {
  operands_[kSymbols] = c_.builder.sizes(meanings_);
  operands_[kLengths] = lengths;
  std::vector<prim::Type> types;
  for (int k = 0; k < state_count_; ++k) types.push_back({outputs_[k].dtype(), operands_[kFirstState + k].shape()});
  for (size_t k = 0; k < kept.size(); ++k) {
    Shape shape{steps_, count_of(backward_), meanings_[0]};
    for (int axis = 1; axis < outputs_[k].rank(); ++axis)
      shape.push_back(sym::substitute(outputs_[k].size(axis), sym::SymbolKind::Size, meanings_));
    add_operand(c_.builder.sizes(shape));
    if (kept[k] == 0) shape[0] = 0;
    types.push_back({outputs_[k].dtype(), shape});
  }
  Attributes attributes;
  attributes.set("backward", backward_).set("sequences", sequences_).set("kept", kept);
  attributes.set("states", int64_t{state_count_}).set("work", c_.env().hint(work));
  const Values results = c_.builder.call("recurrence", std::move(attributes), operands_, types,
                                         std::make_shared<const prim::Graph>(finish_cell()));
  return {{results.begin(), results.begin() + state_count_}, {results.begin() + state_count_, results.end()}};
}

}  // namespace symfuse::ops
