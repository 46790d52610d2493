// Control flow, as library steps that call nested graphs. An If whose condition is known never gets here.
#include <unordered_map>
#include <utility>

#include "operators/arguments.h"
#include "operators/families.h"

namespace symfuse::ops {
namespace {

const graph::Graph& body_of(const Context& c, int inputs) {
  const graph::Graph& body = c.model.graphs[c.attributes().get<graph::GraphId>("body").index];
  check(count_of(body.inputs) == inputs, "expected a body with {} inputs, but it has {}", inputs, body.inputs.size());
  return body;
}

/// The step's operands are the node's inputs, and then its captures. Only the run tells the shapes of its results.
Values call_step(const Context& c, std::string name, graph::Attributes attributes, int results) {
  attributes.set("input_count", int64_t{c.input_count()});
  Values operands = c.inputs;
  append(operands, c.captures);
  return c.builder.call(std::move(name), std::move(attributes), operands,
                        std::vector<prim::Type>(results, {.form = prim::Form::Pending}));
}

/// After no iteration, nothing but the model's declarations can give the type and shape of a scan output.
graph::Attributes with_scan_outputs(const Context& c, const graph::Graph& body, int first) {
  graph::Attributes attributes = c.attributes();
  std::vector<int64_t> types;
  for (int k = first; k < count_of(body.outputs); ++k) {
    const graph::DeclaredType& declared = c.model.values[body.outputs[k]].type;
    const auto size = [](const graph::Dimension& dimension) { return std::max<int64_t>(dimension.size, 0); };
    attributes.set(format("scan_shape_{}", k - first),
                   mapped(declared.shape.value_or(std::vector<graph::Dimension>()), size));
    types.push_back(static_cast<int64_t>(declared.element == DType::Undefined ? DType::Float32 : declared.element));
  }
  attributes.set("scan_types", std::move(types));
  return attributes;
}

Values branch(Context& c) { return call_step(c, "if", c.attributes(), c.output_count()); }

/// The carried values to which the body does nothing but append, so that it need not be given their earlier items.
std::vector<int64_t> find_appended(const graph::Model& model, const graph::Graph& body, int carried) {
  std::unordered_map<graph::ValueId, int> uses;
  std::unordered_map<graph::ValueId, graph::ValueId> extended;
  for (const graph::ValueId output : body.outputs) ++uses[output];
  for (const graph::NodeId id : body.nodes) {
    const graph::Node& node = model.nodes[id];
    for (const graph::ValueId input : node.inputs) ++uses[input];
    for (const graph::ValueId capture : node.captures) ++uses[capture];
    const bool has_position = node.inputs.size() > 2 && node.inputs[2] != graph::kNoValue;
    const bool extends = has_trait(node, PassesOn) || (has_trait(node, Appends) && !has_position);
    if (extends && !node.inputs.empty() && node.outputs.size() == 1) extended[node.inputs[0]] = node.outputs[0];
  }
  std::vector<int64_t> appended;
  for (int k = 0; k < carried; ++k) {
    graph::ValueId list = body.inputs[2 + k];
    while (list != graph::kNoValue && uses[list] == 1 && extended.contains(list)) list = extended[list];
    if (list == body.outputs[1 + k] && uses[list] == 1) appended.push_back(k);
  }
  return appended;
}

Values loop(Context& c) {
  if (c.input_count() < 2) c.inputs.resize(2);
  const graph::Graph& body = body_of(c, c.input_count());
  const int carried = c.input_count() - 2;
  check(count_of(body.outputs) > carried, "expected the body to give a condition and {} carried values", carried);
  graph::Attributes attributes = with_scan_outputs(c, body, 1 + carried);
  const auto declared_rank = [&](int k) {
    const auto& shape = c.model.values[body.inputs[k]].type.shape;
    return int64_t{shape && shape->size() == 1 ? 1 : 0};
  };
  attributes.set("iteration_rank", declared_rank(0)).set("condition_rank", declared_rank(1));
  attributes.set("appended", find_appended(c.model, body, carried));
  return call_step(c, "loop", std::move(attributes), count_of(body.outputs) - 1);
}

Values scan(Context& c) {
  const bool batched = c.opset() < 9;  // then the first input holds the length of each sequence
  const int inputs = c.input_count() - (batched ? 1 : 0);
  const graph::Graph& body = body_of(c, inputs);
  const auto scanned = c.attributes().get<int64_t>("num_scan_inputs");
  check(scanned >= 1 && scanned <= inputs, "num_scan_inputs is {}, but there are {} inputs", scanned, inputs);
  const int states = inputs - static_cast<int>(scanned);
  check(count_of(body.outputs) >= states, "expected the body to give {} states", states);
  return call_step(c, batched ? "batched_scan" : "scan", with_scan_outputs(c, body, states), count_of(body.outputs));
}

Values sequence_map(Context& c) {
  check(c.input(0).form() == prim::Form::Sequence, "expected input 0 to be a sequence");
  const int results = count_of(body_of(c, c.input_count()).outputs);
  graph::Attributes attributes = c.attributes();
  attributes.set("result_count", int64_t{results});
  return call_step(c, "sequence_map", std::move(attributes), results);
}

}  // namespace

Table control_flow_operators() {
  return {
      {"If", branch, 1, {"else_branch", "then_branch"}, {0}, Branches | CallsGraphs},
      {"Loop", loop, kAnyCount, {"body"}, {}, CallsGraphs | NeedsWholeGraph},
      {"Scan",
       scan,
       kAnyCount,
       {"body", before(9, "directions"), "num_scan_inputs", since(9, "scan_input_axes"),
        since(9, "scan_input_directions"), since(9, "scan_output_axes"), since(9, "scan_output_directions")},
       {},
       CallsGraphs | NeedsWholeGraph},
      {"SequenceMap", sequence_map, kAnyCount, {"body"}, {}, CallsGraphs | NeedsWholeGraph},
  };
}

}  // namespace symfuse::ops
