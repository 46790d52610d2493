#include "operators/value_dependence.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "operators/registry.h"

namespace symfuse::ops {
namespace {

using graph::ValueId;

/// How an operator's result relates to the contents of its inputs.
enum class Use : uint8_t { Computes, ReadsShape, Arithmetic, Reduces };

Use use_of(const Operator& entry) {
  if (entry.has(Trait::ReadsShape)) return Use::ReadsShape;
  if (entry.has(Trait::SizeReduction)) return Use::Reduces;
  return entry.has(Trait::SizeArithmetic) ? Use::Arithmetic : Use::Computes;
}

/// Whether a value can be had as symbols. The result of arithmetic is as far down this list as any operand.
enum class Kind : uint8_t {
  Sizes,
  List,  // may be long: worth symbols to pick from, but not to reduce
  Data,
};

/// A node, or the edge from the result of a branch to that of its If.
struct Flow {
  Use use = Use::Arithmetic;
  const graph::Node* node = nullptr;
  std::vector<ValueId> value_inputs;
  std::vector<ValueId> operands;  // the other inputs
  std::vector<ValueId> results;
};

Flow flow_of(const graph::Model& model, const PartNode& item) {
  if (item.is_alias()) return {.operands = {item.from}, .results = {item.to}};
  const graph::Node& node = model.nodes[item.node];
  const Operator& entry = *find_operator(node);
  Flow flow{.use = use_of(entry), .node = &node};
  for (int k = 0; k < count_of(node.inputs); ++k) {
    if (node.inputs[k] == graph::kNoValue || (k == 1 && entry.has(Trait::SecondGivesType))) continue;
    (contains(entry.value_inputs, k) ? flow.value_inputs : flow.operands).push_back(node.inputs[k]);
  }
  if (entry.has(Trait::Branches)) return flow;  // the branches stand in for the rest
  append(flow.operands, node.captures);
  flow.results = values_written(model, item);
  return flow;
}

/// The flows of the part with both branches of every If inlined.
std::vector<Flow> flows_of(const graph::Model& model, const Part& part) {
  std::vector<Flow> flows;
  std::vector<PartNode> stack(part.nodes.rbegin(), part.nodes.rend());
  while (!stack.empty()) {
    const PartNode item = stack.back();
    stack.pop_back();
    flows.push_back(flow_of(model, item));
    const graph::Node& node = model.nodes[item.node];
    if (item.is_alias() || !has_trait(node, Trait::Branches)) continue;
    for (const bool condition : {false, true}) {
      const auto branch =
          with_context([&] { return describe(node); }, [&] { return branch_nodes(model, node, condition); });
      stack.insert(stack.end(), branch.rbegin(), branch.rend());
    }
  }
  return flows;
}

class Analysis {
 public:
  Analysis(const graph::Model& model, const Part& part, std::span<const Datum> examples)
      : model_(model), part_(part), flows_(flows_of(model, part)) {
    find_data_uses();
    for (size_t k = 0; k < part.inputs.size(); ++k) {
      classify_input(part.inputs[k], k < examples.size() ? std::get_if<Tensor>(&examples[k]) : nullptr);
    }
    for (const Flow& flow : flows_) classify_results(flow);
    for (auto flow = flows_.rbegin(); flow != flows_.rend(); ++flow) pass_needs_back(*flow);
  }

  Need need(ValueId value) { return facts_[value].need; }

 private:
  struct Facts {
    bool used_as_data = false;
    std::optional<Kind> kind;
    bool is_integer_input = false;
    bool is_vector = false;
    bool varies_in_length = false;  // of a vector that is an input
    Need need = Need::Nothing;
  };

  void find_data_uses() {
    for (const ValueId output : part_.outputs) facts_[output].used_as_data = true;
    for (auto flow = flows_.rbegin(); flow != flows_.rend(); ++flow) {
      if (flow->use == Use::ReadsShape) continue;
      const bool passes_on = any_of(flow->results, [&](ValueId value) { return facts_[value].used_as_data; });
      if (flow->use != Use::Computes && !passes_on) continue;
      for (const ValueId value : flow->operands) facts_[value].used_as_data = true;
    }
  }

  void classify_input(const PartInput& input, const Tensor* example) {
    constexpr double kMostSizes = 8;
    const DType dtype = example != nullptr ? example->dtype() : input.type.element;
    auto shape = input.type.shape;
    if (!shape && example != nullptr) shape.emplace(example->rank());
    const bool fixed = shape && all_of(*shape, [](const graph::Dimension& size) { return size.size >= 0; });
    double count = 1;
    for (const auto& size : shape.value_or(std::vector<graph::Dimension>())) count *= static_cast<double>(size.size);

    Facts& facts = facts_[input.value];
    facts.is_integer_input = is_integer(dtype) && !input.type.sequence;
    facts.is_vector = shape && shape->size() <= 1;
    facts.varies_in_length = facts.is_vector && !fixed;
    const bool is_short = fixed && count <= kMostSizes && is_numeric(dtype) && !input.type.sequence;
    // Symbols for an input of dynamic length cost a compilation for each length, which suits a fed shape only.
    const bool is_list = fixed ? facts.is_vector || !facts.used_as_data
                               : part_.takes_feeds && (facts.is_vector || !shape) && !facts.used_as_data;
    if (!input.elements.empty() || (is_short && (!is_float(dtype) || !facts.used_as_data))) {
      facts.kind = Kind::Sizes;
    } else {
      facts.kind = facts.is_integer_input && is_list ? Kind::List : Kind::Data;
    }
  }

  Kind kind_of(ValueId value) {
    if (const auto kind = facts_[value].kind) return *kind;
    const auto& constant = model_.values[value].constant;
    return constant && constant->element_count() <= prim::Builder::kFoldLimit ? Kind::Sizes : Kind::Data;
  }

  bool totals_an_input(const Flow& flow) {
    if (flow.use != Use::Reduces || !has_trait(*flow.node, Trait::Totals) || flow.operands.empty()) return false;
    const Facts& facts = facts_[flow.operands[0]];
    return facts.is_integer_input &&
           (facts.is_vector || (flow.value_inputs.empty() && !flow.node->attributes.has("axes")));
  }

  /// Whether it takes from a list of any length at a fixed place, or between two.
  bool picks_from_an_input(const Flow& flow) {
    if (flow.node == nullptr || !has_trait(*flow.node, Trait::Picks) || flow.operands.empty()) return false;
    const auto is_one_number = [&](ValueId value) {
      if (value == graph::kNoValue) return true;
      const auto& constant = model_.values[value].constant;
      return constant && constant->element_count() == 1 && !facts_[value].is_integer_input;
    };
    return facts_[flow.operands[0]].varies_in_length && all_of(std::span(flow.node->inputs).subspan(1), is_one_number);
  }

  void classify_results(const Flow& flow) {
    Kind kind = flow.use == Use::Computes ? Kind::Data : Kind::Sizes;
    if (flow.use != Use::ReadsShape && !totals_an_input(flow)) {
      for (const ValueId value : flow.operands) kind = std::max(kind, kind_of(value));
      if (flow.use == Use::Reduces && kind == Kind::List) kind = Kind::Data;
    }
    // The result of an If is written once for each branch.
    for (const ValueId value : flow.results) facts_[value].kind = std::max(facts_[value].kind.value_or(kind), kind);
  }

  void raise(ValueId value, Need need) { facts_[value].need = std::max(facts_[value].need, need); }

  void pass_needs_back(const Flow& flow) {
    for (const ValueId value : flow.value_inputs) raise(value, Need::Contents);
    const auto is_wanted = [&](ValueId value) { return need(value) != Need::Nothing && kind_of(value) != Kind::Data; };
    if (flow.use == Use::ReadsShape || !any_of(flow.results, is_wanted)) return;
    if (picks_from_an_input(flow)) return raise(flow.operands[0], Need::Picks);
    for (const ValueId value : flow.operands) raise(value, totals_an_input(flow) ? Need::Sum : Need::Elements);
  }

  const graph::Model& model_;
  const Part& part_;
  std::vector<Flow> flows_;
  std::unordered_map<ValueId, Facts> facts_;
};

}  // namespace

std::vector<Need> find_needs(const graph::Model& model, const Part& part, std::span<const Datum> examples) {
  Analysis analysis(model, part, examples);
  return mapped(part.inputs, [&](const PartInput& input) { return analysis.need(input.value); });
}

}  // namespace symfuse::ops
