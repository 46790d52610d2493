#include "operators/part.h"

#include <algorithm>
#include <functional>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "operators/registry.h"

namespace symfuse::ops {
namespace {

using graph::ValueId;

std::vector<ValueId> present(const std::vector<ValueId>& values) {
  return filtered(values, [](ValueId value) { return value != graph::kNoValue; });
}

/// The nodes of the graph that these values need.
std::vector<PartNode> live_nodes(const graph::Model& model, const graph::Graph& graph,
                                 const std::vector<ValueId>& roots) {
  std::unordered_set<ValueId> needed(roots.begin(), roots.end());
  std::vector<PartNode> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const PartNode item{*node};
    if (!any_of(values_written(model, item), [&](ValueId value) { return needed.contains(value); })) continue;
    for (const ValueId value : values_read(model, item)) needed.insert(value);
    nodes.push_back(item);
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

/// The part's nodes, followed by the live ones of their subgraphs at any depth.
std::vector<PartNode> nodes_at_any_depth(const graph::Model& model, const Part& part) {
  std::vector<PartNode> nodes = part.nodes;
  for (size_t k = 0; k < nodes.size(); ++k) {
    for (const graph::GraphId id : subgraphs_of(model.nodes[nodes[k].node].attributes)) {
      append(nodes, live_nodes(model, model.graphs[id.index], model.graphs[id.index].outputs));
    }
  }
  return nodes;
}

/// The inputs of the main graph: those without an initializer first.
std::vector<ValueId> feed_order(const graph::Model& model) {
  const auto has_default = [&](ValueId value) { return model.values[value].constant.has_value(); };
  std::vector<ValueId> inputs = filtered(model.main_graph().inputs, std::not_fn(has_default));
  append(inputs, filtered(model.main_graph().inputs, has_default));
  return inputs;
}

bool assumes_no_more(const PartInput& general, const PartInput& special) {
  const auto& [element, sequence, optional, shape, map_key] = general.type;
  if (general.value != special.value || sequence != special.type.sequence) return false;
  if (element != DType::Undefined && element != special.type.element) return false;
  const auto wider = [](const graph::Dimension& a, const graph::Dimension& b) {
    return a.size < 0 || a.size == b.size;
  };
  if (shape && !(special.type.shape && std::ranges::equal(*shape, *special.type.shape, wider))) return false;
  return general.elements.empty() ||
         std::ranges::equal(general.elements, special.elements, [](auto a, auto b) { return !a || a == b; });
}

void refuse_unsupported(const graph::Model& model, const std::vector<PartNode>& nodes) {
  std::map<std::string, std::vector<std::string>> users;
  for (const PartNode& item : nodes) {
    const graph::Node& node = model.nodes[item.node];
    if (find_operator(node) != nullptr) continue;
    users[node.domain.empty() ? node.op_type : format("{}.{}", node.domain, node.op_type)].push_back(label(node));
  }
  if (users.empty()) return;
  const auto describe = [](const auto& entry) {
    constexpr size_t kMostNamed = 8;
    const auto& [name, nodes] = entry;
    const size_t named = std::min(nodes.size(), kMostNamed);
    return format("{} (in '{}'{})", name, join(std::span(nodes).first(named), "', '"),
                  named == nodes.size() ? "" : format(" and {} more nodes", nodes.size() - named));
  };
  const bool is_for_one_processor =
      any_of(nodes, [&](const PartNode& item) { return model.nodes[item.node].domain == "com.microsoft.nchwc"; });
  fail(ErrorCode::Unsupported, "the model uses unsupported operators: {}{}", join(users, "; ", describe),
       is_for_one_processor ? ". ONNX Runtime saved it for one kind of processor. Use the original file, or save that "
                              "again with graph_optimization_level at most ORT_ENABLE_EXTENDED"
                            : "");
}

}  // namespace

Part main_part(const graph::Model& model, std::vector<ValueId> outputs) {
  auto inputs = mapped(feed_order(model), [&](ValueId value) { return PartInput{value, model.values[value].type}; });
  auto nodes = live_nodes(model, model.main_graph(), outputs);
  return {std::move(inputs), std::move(nodes), std::move(outputs), true};
}

Part nested_part(const graph::Model& model, graph::GraphId graph) {
  const graph::Graph& body = model.graphs[graph.index];
  return {mapped(body.inputs, [](ValueId value) { return PartInput{value}; }), live_nodes(model, body, body.outputs),
          body.outputs};
}

bool covers(const Part& general, const Part& special) {
  return general.nodes == special.nodes && general.outputs == special.outputs &&
         std::ranges::equal(general.inputs, special.inputs, assumes_no_more);
}

std::string label(const graph::Node& node) {
  return node.name.empty() ? format("{}#{}", node.op_type, node.id) : node.name;
}

std::vector<graph::GraphId> subgraphs_of(const graph::Attributes& attributes) {
  std::vector<graph::GraphId> graphs;
  for (const auto& [name, attribute] : attributes.entries()) {
    if (const auto* id = std::get_if<graph::GraphId>(&attribute)) graphs.push_back(*id);
  }
  return graphs;
}

std::vector<PartNode> branch_nodes(const graph::Model& model, const graph::Node& node, bool condition) {
  const char* name = condition ? "then_branch" : "else_branch";
  const graph::Graph& branch = model.graphs[node.attributes.get<graph::GraphId>(name).index];
  if (!branch.inputs.empty() || branch.outputs.size() != node.outputs.size()) {
    fail(ErrorCode::InvalidGraph, "expected {} to have no input and {} outputs, but it has {} and {}", name,
         node.outputs.size(), branch.inputs.size(), branch.outputs.size());
  }
  std::vector<PartNode> nodes = live_nodes(model, branch, branch.outputs);
  for (size_t k = 0; k < node.outputs.size(); ++k) {
    if (node.outputs[k] != graph::kNoValue) nodes.push_back({node.id, branch.outputs[k], node.outputs[k]});
  }
  return nodes;
}

std::vector<ValueId> values_read(const graph::Model& model, const PartNode& item) {
  if (item.is_alias()) return {item.from};
  std::vector<ValueId> values = present(model.nodes[item.node].inputs);
  append(values, model.nodes[item.node].captures);
  return values;
}

std::vector<ValueId> values_written(const graph::Model& model, const PartNode& item) {
  return item.is_alias() ? std::vector{item.to} : present(model.nodes[item.node].outputs);
}

void check_operators(const graph::Model& model, const Part& part) {
  refuse_unsupported(model, nodes_at_any_depth(model, part));
  for (const graph::Node& node : model.nodes) {  // Those that nothing needs, too.
    if (find_operator(node) == nullptr) continue;
    with_context([&] { return describe(node); }, [&] { check_against_table(node); });
  }
}

bool can_be_sliced(const graph::Model& model, const Part& part) {
  const auto is_container = [](const PartInput& input) { return input.type.is_list() || input.type.optional; };
  const auto needs_whole_graph = [&](const PartNode& item) {
    return has_trait(model.nodes[item.node], Trait::NeedsWholeGraph);
  };
  return !any_of(part.inputs, is_container) && !any_of(nodes_at_any_depth(model, part), needs_whole_graph);
}

}  // namespace symfuse::ops
