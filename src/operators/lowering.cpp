#include "operators/lowering.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "operators/registry.h"
#include "operators/rounding.h"

namespace symfuse::ops {
namespace {

using graph::ValueId;
using prim::Form;

class Lowering {
 public:
  Lowering(const graph::Model& model, const Part& part, std::span<const Need> needs, std::span<const Datum> examples,
           sym::ShapeEnv& env, const LoweringOptions& options)
      : model_(model),
        part_(part),
        needs_(needs),
        options_(options),
        builder_(env, options.reference ? INT64_MAX : prim::Builder::kFoldLimit),
        binder_(builder_, model, part, examples),
        narrow_floats_(model, part) {}

  Lowered run() {
    for (int k = 0; k < count_of(part_.inputs); ++k) {
      const Value value = binder_.bind(k, needs_[k], options_.reference);
      if (value) bindings_[part_.inputs[k].value] = {.value = value, .input = k};
    }
    stack_.assign(part_.nodes.rbegin(), part_.nodes.rend());
    while (!stack_.empty()) {
      const PartNode item = stack_.back();
      stack_.pop_back();
      with_context([&] { return describe(model_.nodes[item.node]); }, [&] { take(item); });
    }
    return finish();
  }

 private:
  struct Binding {
    Value value;     // none if it waits for the remainder
    int input = -1;  // if it is an input of the part
    /// It follows from initializers alone, so that another part can compute it again and keep it as a constant.
    bool is_constant = false;
  };

  const Binding& binding(ValueId id) {
    if (const auto known = bindings_.find(id); known != bindings_.end()) return known->second;
    const auto& constant = model_.values[id].constant;
    if (!constant) fail(ErrorCode::InvalidGraph, "the value '{}' is not defined", model_.values[id].name);
    return bindings_[id] = {.value = builder_.constant(*constant), .is_constant = true};
  }

  Value value_of(ValueId id) { return id == graph::kNoValue ? Value() : binding(id).value; }

  bool is_ready(ValueId id) {
    const Value value = value_of(id);
    return value && value.form() != Form::Pending;
  }

  void take(const PartNode& item) {
    const graph::Node& node = model_.nodes[item.node];
    if (!item.is_alias() && has_trait(node, Trait::Branches) && (inline_branch(node) || postpone_branch(item))) return;
    const auto read = values_read(model_, item);
    const auto written = values_written(model_, item);
    taken_.push_back(item);
    // Passing a value on needs nothing of it, not even its shape.
    if ((item.is_alias() || has_trait(node, Trait::PassesOn)) && read.size() == 1 && written.size() == 1) {
      bindings_.emplace(written[0], binding(read[0]));
      return;
    }
    const bool ready = all_of(read, [&](ValueId id) { return is_ready(id); });
    const auto results = ready ? lower_node(node) : std::nullopt;
    if (!results) return defer(item);
    const bool is_constant =
        !made_a_call(*results) && all_of(read, [&](ValueId id) { return binding(id).is_constant; });
    for (int k = 0; k < count_of(node.outputs); ++k) {
      if (node.outputs[k] == graph::kNoValue) continue;
      if (k >= count_of(*results) || !(*results)[k]) fail(ErrorCode::InvalidGraph, "it has no output {}", k);
      bindings_.emplace(node.outputs[k], Binding{.value = narrow_floats_.as_read(node.outputs[k], (*results)[k]),
                                                 .is_constant = is_constant});
    }
  }

  void defer(const PartNode& item) {
    for (const ValueId id : values_written(model_, item)) bindings_.emplace(id, Binding());
  }

  /// Splices in the branch that is taken, if the condition is known.
  bool inline_branch(const graph::Node& node) {
    if (node.inputs.size() != 1 || node.inputs[0] == graph::kNoValue) {
      fail(ErrorCode::InvalidGraph, "expected one input, the condition");
    }
    if (!is_ready(node.inputs[0])) return false;
    builder_.begin_operator({label(node), describe(node), {}});
    const Value condition = value_of(node.inputs[0]);
    if (condition.dtype() != DType::Bool) {
      fail(ErrorCode::InvalidGraph, "expected a bool condition, but got {}", to_string(condition.dtype()));
    }
    builder_.env().require(sym::equal(condition.element_count(), 1), "the condition must have one element");
    const auto known = builder_.elements(condition);
    if (!known) return false;
    const auto branch = branch_nodes(model_, node, builder_.env().decide(sym::not_equal(known->front(), 0)));
    stack_.insert(stack_.end(), branch.rbegin(), branch.rend());
    return true;
  }

  bool postpone_branch(const PartNode& item) {
    if (!options_.sliced) return false;
    wait_for_contents(model_.nodes[item.node].inputs[0]);
    taken_.push_back(item);
    defer(item);
    return true;
  }

  /// Makes the value an input of the remainder, where its contents are at hand.
  void wait_for_contents(ValueId id) {
    if (!is_ready(id)) return;
    if (value_of(id).form() != Form::Tensor || !is_numeric(value_of(id).dtype())) {
      fail(ErrorCode::InvalidGraph, "expected '{}' to be a tensor of numbers", model_.values[id].name);
    }
    const int input = binding(id).input;
    ensure(input < 0 || part_.inputs[input].value != id, "an operator lists the inputs whose contents it needs");
    awaited_.insert(id);
  }

  /// Gives nothing if the node has to wait for the contents of an input.
  std::optional<Values> lower_node(const graph::Node& node) {
    const Operator* entry = find_operator(node);
    ensure(entry != nullptr, "operators are checked before they are lowered");
    builder_.begin_operator({label(node), describe(node), entry->fusion_kind});
    const auto get = [&](ValueId id) { return value_of(id); };
    Context context{builder_, model_, node, mapped(node.inputs, get), mapped(node.captures, get)};
    if (entry->has(Trait::CallsGraphs)) {
      callers_.push_back(&node);
      context.captures = mapped(node.captures, [&](ValueId id) { return binding(id).is_constant ? Value() : get(id); });
    }
    try {
      Values results = lower_operator(*entry, context);
      if (entry->has(Trait::Totals)) results[0] = as_sum_symbol(node.inputs[0], results[0]);
      if (entry->has(Trait::Picks)) results[0] = as_element_symbols(node.inputs[0], results[0]);
      return results;
    } catch (const NeedsData& needed) {
      wait_for_contents(node.inputs[needed.input]);
      return std::nullopt;
    }
  }

  /// The symbol for the total of an input, if that is what the sum is and a shape needs it.
  Value as_sum_symbol(ValueId operand, Value sum) {
    const int input = binding(operand).input;
    if (input < 0 || needs_[input] == Need::Nothing || !is_integer(sum.dtype())) return sum;
    if (sum.element_count() != 1 || builder_.elements(sum)) return sum;
    auto [entry, is_new] = sums_.try_emplace(input);
    if (is_new) entry->second = binder_.sum_of(input);
    return builder_.symbolic(sum.dtype(), std::vector<int64_t>(sum.rank(), 1), {entry->second});
  }

  /// Symbols for the elements, if they are picked from an input and a shape needs them.
  Value as_element_symbols(ValueId operand, Value picked) {
    const int input = binding(operand).input;
    sym::ShapeEnv& env = builder_.env();
    if (input < 0 || needs_[input] != Need::Picks || builder_.elements(picked)) return picked;
    const prim::Node node = builder_.nodes()[picked.id()];
    if (node.is<prim::Gather>() || env.hint(picked.element_count()) > kMostValueSymbols) return picked;
    const auto shape = mapped(picked.shape(), [&](const Expr& size) { return env.specialize(size); });
    const auto element = [&](int k) {
      const auto* view = node.as<prim::View>();
      const Expr at =
          view == nullptr ? k : env.simplify(sym::substitute(view->index[0], {sym::SymbolKind::Axis, 0}, k));
      const Expr from_end = at - value_of(operand).size(0);
      return binder_.element_of(input, static_cast<int>(env.specialize(at.is_constant() ? at : from_end)));
    };
    const auto count = static_cast<int>(env.hint(picked.element_count()));
    return builder_.symbolic(picked.dtype(), shape, mapped(iota_range(0, count), element));
  }

  /// Whether a library step lies among the primitives added since the last call. It may draw random numbers.
  bool made_a_call(const Values& results) {
    bool found = false;
    for (const Value& result : results) {
      for (; result && scanned_ <= result.id(); ++scanned_)
        found = builder_.nodes()[scanned_].is<prim::Call>() || found;
    }
    return found;
  }

  static prim::Type type_of(Value value) {
    return {value.dtype(), value.form() == Form::Tensor ? value.shape() : Shape(), value.form()};
  }

  /// All that is certain of a value, for the part after the cut.
  PartInput known_of(ValueId id) {
    const Value value = value_of(id);
    PartInput input{id};
    if (value.form() == Form::Sequence) input.type = {.element = value.dtype(), .sequence = true};
    if (value.form() != Form::Tensor) return input;
    const auto dimension = [&](const Expr& size) {
      const auto symbol = size.as_symbol();
      return graph::Dimension{size.constant().value_or(-1), symbol ? builder_.env().symbols()[symbol->id].name : ""};
    };
    input.type = {.element = value.dtype(), .shape = mapped(value.shape(), dimension)};
    if (value.element_count().constant().value_or(INT64_MAX) > kMostValueSymbols) return input;
    if (const auto elements = builder_.elements(value)) {
      input.elements = mapped(*elements, [](const Expr& element) { return element.constant(); });
    }
    return input;
  }

  /// The nodes that make the values which `is_made` picks, and in turn those that they read, which join `needed`.
  template <typename Test>
  std::vector<PartNode> nodes_making(std::set<ValueId>& needed, const Test& is_made) {
    std::vector<PartNode> nodes;
    for (auto item = taken_.rbegin(); item != taken_.rend() && !needed.empty(); ++item) {
      const auto written = values_written(model_, *item);
      if (!any_of(written, [&](ValueId id) { return needed.contains(id) && is_made(id); })) continue;
      for (const ValueId id : values_read(model_, *item)) needed.insert(id);
      nodes.push_back(*item);
    }
    std::reverse(nodes.begin(), nodes.end());
    return nodes;
  }

  /// The nodes that the unfinished outputs need, and the values that cross over to them.
  Part cut(std::vector<ValueId> outputs) {
    std::set<ValueId> needed(outputs.begin(), outputs.end());
    const auto is_made_later = [&](ValueId id) {
      return !value_of(id) || (binding(id).is_constant && !awaited_.contains(id));
    };
    Part rest{.nodes = nodes_making(needed, is_made_later), .outputs = std::move(outputs)};
    for (const ValueId id : needed) {
      if (!is_made_later(id)) rest.inputs.push_back(known_of(id));
    }
    return rest;
  }

  /// A graph that the node calls. It learns what is certain of its captures, and makes the constant ones itself.
  Part nest(const graph::Node& node, graph::GraphId graph) {
    Part part = nested_part(model_, graph);
    std::set<ValueId> constants;
    for (const ValueId id : node.captures) {
      if (binding(id).is_constant) constants.insert(id);
      part.inputs.push_back(binding(id).is_constant ? PartInput() : known_of(id));
    }
    const auto nodes = nodes_making(constants, [](ValueId) { return true; });
    part.nodes.insert(part.nodes.begin(), nodes.begin(), nodes.end());
    return part;
  }

  Lowered finish() {
    Lowered lowered{.signature = binder_.signature()};
    Values results;
    std::vector<ValueId> unfinished;
    std::unordered_map<ValueId, int> positions;
    for (const ValueId id : part_.outputs) {
      const Value value = value_of(id);
      lowered.outputs.push_back(value ? std::optional(type_of(value)) : std::nullopt);
      if (value) {
        positions.emplace(id, count_of(results));
        results.push_back(value);
      } else {
        unfinished.push_back(id);
      }
    }
    if (!unfinished.empty()) {
      for (const PartInput& crossing : lowered.remainder.emplace(cut(std::move(unfinished))).inputs) {
        const Binding& source = binding(crossing.value);
        if (source.input >= 0) {
          lowered.handovers.push_back({false, source.input});
          continue;
        }
        const auto [position, is_new] = positions.emplace(crossing.value, count_of(results));
        if (is_new) results.push_back(source.value);
        lowered.handovers.push_back({true, position->second});
      }
    }
    for (const graph::Node* node : callers_) {
      for (const auto graph : subgraphs_of(node->attributes)) lowered.nested.emplace(graph.index, nest(*node, graph));
    }
    for (const PartNode& item : taken_) {
      for (const ValueId id : values_written(model_, item)) {
        if (is_ready(id)) lowered.value_types.emplace_back(id, type_of(value_of(id)));
      }
    }
    lowered.graph = builder_.finish(results);
    return lowered;
  }

  const graph::Model& model_;
  const Part& part_;
  std::span<const Need> needs_;
  LoweringOptions options_;
  prim::Builder builder_;
  InputBinder binder_;
  NarrowFloats narrow_floats_;
  std::unordered_map<ValueId, Binding> bindings_;
  std::vector<PartNode> stack_;  // still to take, last first
  std::vector<PartNode> taken_;  // lowered or deferred, with branches spliced in
  std::vector<const graph::Node*> callers_;
  std::unordered_set<ValueId> awaited_;
  std::unordered_map<int, Expr> sums_;  // by input
  prim::Id scanned_ = 0;
};

}  // namespace

Lowered lower(const graph::Model& model, const Part& part, std::span<const Need> needs, std::span<const Datum> examples,
              sym::ShapeEnv& env, const LoweringOptions& options) {
  return Lowering(model, part, needs, examples, env, options).run();
}

}  // namespace symfuse::ops
