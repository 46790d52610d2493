#include "primitives/passes.h"

#include <array>
#include <map>
#include <span>
#include <utility>

#include "base/algorithm.h"
#include "base/passes.h"
#include "primitives/bfloat16_products.h"
#include "primitives/declared_products.h"
#include "primitives/evaluator.h"
#include "primitives/integer_products.h"
#include "primitives/joined_products.h"
#include "primitives/narrow_weights.h"
#include "primitives/requantization.h"

namespace symfuse::prim {
namespace {

/// Turns lists of known numbers into constants, which kernels read from memory and so do not depend on.
Graph store_known_tensors(const Graph& graph) {
  return rewrite(graph, [](Node node, Graph& result) {
    const auto* symbolic = node.type.form == Form::Tensor ? node.as<Symbolic>() : nullptr;
    const auto shape = symbolic != nullptr ? sym::static_shape(node.shape()) : std::nullopt;
    if (shape && symbolic->elements.size() != 1 &&
        all_of(symbolic->elements, [](const Expr& element) { return element.is_constant(); })) {
      node.operation = Constant{to_tensor(node.type.dtype, *shape, symbolic->elements)};
    }
    return add_node(std::move(node), result);
  });
}

/// A lone zero is no weight but what a mask leaves, and schedules can make use of knowing that.
Graph inline_zeros(const Graph& graph) {
  return rewrite(graph, [](Node node, Graph& result) {
    const auto* constant = node.type.dtype == DType::Float32 ? node.as<Constant>() : nullptr;
    if (constant != nullptr && constant->tensor.element_count() == 1 &&
        load_scalar(constant->tensor.data(), 0, DType::Float32) == 0) {
      node.operation = Symbolic{{0}};
    }
    return add_node(std::move(node), result);
  });
}

/// Each concatenation of a dense block has the parts of the one before, and more at one end. If it takes that one as a
/// part instead, their kernels are alike, and do not grow from layer to layer.
Graph extend_earlier_concats(const Graph& graph) {
  constexpr size_t kFewestParts = 3;
  struct Earlier {
    Id id;
    std::vector<Id> parts;
  };
  std::array<std::map<Id, Earlier>, 2> by_end;  // the latest with this first part, and with this last part
  return rewrite(graph, [&](Node node, Graph& result) {
    if (!node.is<Concat>() || node.inputs.size() < kFewestParts) return add_node(std::move(node), result);
    const std::vector<Id> parts = node.inputs;
    for (const bool at_back : {false, true}) {
      Earlier& entry = by_end.at(at_back ? 1 : 0)[at_back ? parts.back() : parts.front()];
      const Earlier earlier = std::exchange(entry, {result.size(), parts});
      const int count = count_of(earlier.parts);
      if (count == 0 || count >= count_of(parts) || node.inputs.size() < parts.size() ||
          *result[earlier.id].as<Concat>() != *node.as<Concat>()) {
        continue;
      }
      const auto first = at_back ? node.inputs.end() - count : node.inputs.begin();
      if (!std::equal(first, first + count, earlier.parts.begin())) continue;
      *first = earlier.id;
      node.inputs.erase(first + 1, first + count);
    }
    return add_node(std::move(node), result);
  });
}

/// How many parts of a wide concatenation make a bundle. Each size that is not fixed weighs on a kernel's offsets.
int bundle_size(const Graph& graph, const Node& concat) {
  constexpr size_t kMostOpenSizes = 16;
  std::vector<Expr> open_sizes;
  for (const Id part : concat.inputs) {
    const Expr& size = graph[part].shape()[concat.as<Concat>()->axis];
    if (!size.is_constant()) add_unique(open_sizes, size);
    if (open_sizes.size() > kMostOpenSizes) return 8;
  }
  return 32;
}

Id add_bundle(const Node& concat, std::span<const Id> parts, Graph& graph) {
  if (parts.size() == 1) return parts[0];
  const int axis = concat.as<Concat>()->axis;
  Node bundle{.operation = concat.operation, .type = concat.type, .inputs = {parts.begin(), parts.end()}};
  bundle.origin = concat.origin;
  bundle.type.shape[axis] = 0;
  for (const Id part : parts) bundle.type.shape[axis] += graph[part].shape()[axis];
  return add_node(std::move(bundle), graph);
}

/// Joins very many parts in bundles first. That costs a copy, but a kernel's compile time grows faster than its parts,
/// and bundles that are alike share their code.
Graph bundle_wide_concats(const Graph& graph) {
  return rewrite(graph, [](Node node, Graph& result) {
    while (node.is<Concat>()) {
      const size_t size = bundle_size(result, node);
      if (node.inputs.size() <= 2 * size) break;
      std::vector<Id> bundles;
      for (size_t first = 0; first < node.inputs.size(); first += size) {
        const auto rest = std::span(node.inputs).subspan(first);
        bundles.push_back(add_bundle(node, rest.first(std::min(size, rest.size())), result));
      }
      node.inputs = std::move(bundles);
    }
    return add_node(std::move(node), result);
  });
}

const char* find_fault(const Graph& graph, Id id) {
  const Node& node = graph[id];
  if (any_of(node.inputs, [&](Id input) { return input < 0 || input >= id; })) return "it comes before an input";
  const auto rank_of = [&](size_t input) { return graph[node.inputs.at(input)].shape().size(); };
  const auto has_own_rank = [&](Id input) { return graph[input].shape().size() == node.shape().size(); };
  if (node.is<Map, Concat>() && !all_of(node.inputs, has_own_rank)) return "an input has another rank";
  if (node.is<View>() && node.as<View>()->index.size() != rank_of(0)) return "its index does not fit its input";
  if (node.is<Gather>() && node.as<Gather>()->index.size() != rank_of(0)) return "its index does not fit its input";
  if (node.is<Update>() && node.as<Update>()->index.size() != rank_of(0)) return "its index does not fit its input";
  if (node.is<Contraction>() && rank_of(0) != rank_of(1)) return "its operands differ in rank";
  if (node.is<Result>() && !graph[node.inputs.at(0)].is<Call>()) return "it is the result of no call";
  return nullptr;
}

}  // namespace

Id add_node(Node node, Graph& graph) {
  graph.nodes.push_back(std::move(node));
  return graph.size() - 1;
}

Graph rewrite(const Graph& graph, const std::function<Id(Node, Graph&)>& add) {
  std::vector<bool> needed(graph.size());
  for (const Id output : graph.outputs) needed[output] = true;
  for (Id id = graph.size(); id-- > 0;) {
    for (const Id input : graph[id].inputs) needed[input] = needed[input] || needed[id];
  }
  Graph result{.origins = graph.origins};
  std::vector<Id> copies(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    Node node = graph[id];
    for (Id& input : node.inputs) input = copies[input];
    copies[id] = add(std::move(node), result);
  }
  result.outputs = mapped(graph.outputs, [&](Id output) { return copies[output]; });
  return result;
}

void verify(const Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    if (const char* fault = find_fault(graph, id)) fail(ErrorCode::InvalidGraph, "primitive %{}: {}", id, fault);
  }
}

Graph run_passes(const Graph& graph, ProductTypes products, const Dumper& dumper, const sym::SymbolNames& names) {
  const Passes<Graph> passes = {
      {"store_known_tensors", store_known_tensors},
      {"inline_zeros", inline_zeros},
      {"extend_earlier_concats", extend_earlier_concats},
      {"bundle_wide_concats", bundle_wide_concats},
      {"move_codes", move_codes},
      {"multiply_in_integers", [&](const Graph& each) { return multiply_in_integers(each, products.bytes); }},
      {"fold_output_scales", fold_output_scales},
      {"multiply_as_declared",
       [&](const Graph& each) { return products.declared ? multiply_as_declared(each) : each; }},
      {"multiply_in_bfloat16",
       [&](const Graph& each) { return products.bfloat16 ? multiply_in_bfloat16(each) : each; }},
      {"drop_unused", [](const Graph& each) { return rewrite(each, add_node); }},
      {"narrow_exact_weights",
       [&](const Graph& each) { return products.narrow_weights ? narrow_exact_weights(each) : each; }},
      {"join_sibling_products",
       [&](const Graph& each) { return products.joined && !products.bfloat16 ? join_sibling_products(each) : each; }},
  };
  const auto print = [&](const Graph& each) { return to_string(each, names); };
  PassRunner<Graph> runner(dumper.for_passes("primitives_"), "txt", print, verify);
  runner.dump("operators", graph);
  return runner.run(graph, passes);
}

}  // namespace symfuse::prim
