#include "primitives/node_table.h"

#include <utility>

#include "base/algorithm.h"
#include "base/memory.h"
#include "primitives/evaluator.h"
#include "primitives/passes.h"

namespace symfuse::prim {
namespace {

bool all_constant(const std::vector<Expr>& exprs) {
  return all_of(exprs, [](const Expr& expr) { return expr.is_constant(); });
}

uint64_t hash_of(Node& node) {
  uint64_t hash = mix_hash(node.operation.index(), static_cast<uint64_t>(node.type.dtype));
  for (const Id input : node.inputs) hash = mix_hash(hash, input);
  if (const auto* constant = node.as<Constant>())
    hash = mix_hash(hash, reinterpret_cast<uintptr_t>(constant->tensor.data()));
  if (const auto* input = node.as<Input>()) hash = mix_hash(hash, input->index);
  if (const auto* result = node.as<Result>()) hash = mix_hash(hash, result->index);
  transform_exprs(node, [&](const Expr& expr) {
    hash = mix_hash(hash, expr.hash());
    return expr;
  });
  return hash;
}

/// Whether the view only adds or drops axes of size 1.
bool keeps_order(const View& view, const Shape& from, const Shape& to) {
  if (!view.conditions.empty()) return false;
  const auto not_one = [](const Expr& size) { return size != 1; };
  if (filtered(from, not_one) != filtered(to, not_one)) return false;
  Index moving;
  for (size_t k = 0; k < from.size(); ++k) {
    if (from[k] != 1) moving.push_back(view.index[k]);
  }
  return moving == filtered(sym::identity_index(to), [](const Expr& index) { return index != 0; });
}

/// However few they are, quantized weights stay codes, or their product could not run on integers.
bool widens_byte_weights(const Graph& graph, const Node& node) {
  if (!node.is<Map>() || node.as<Map>()->op != ScalarOp::Cast) return false;
  const Node& codes = graph[node.inputs[0]];
  return codes.is<Constant>() && is_integer(codes.type.dtype) && element_size(codes.type.dtype) == 1 &&
         (node.type.dtype == DType::Float32 || node.type.dtype == DType::Int32) &&
         std::ranges::count_if(node.shape(), [](const Expr& size) { return size != 1; }) > 1;
}

}  // namespace

int NodeTable::add_origin(Origin origin) {
  graph_.origins.push_back(std::move(origin));
  return count_of(graph_.origins) - 1;
}

Id NodeTable::add(Node node) {
  if (const auto same = bypass(node)) return *same;
  if (const auto* symbolic = node.as<Symbolic>()) {
    auto elements = std::make_shared<const std::vector<Expr>>(symbolic->elements);
    return intern(std::move(node), std::move(elements));
  }
  Elements elements = try_evaluate(node);
  // A broadcast stays one, so that kernels read one element instead of many.
  const bool expands = elements && node.is<View, Reshape>() && elements->size() > 1 &&
                       (graph_[node.inputs[0]].is<View, Reshape>() ||
                        std::cmp_less(env_.hint(sym::product(shape(node.inputs[0]))), elements->size()));
  if (elements && !expands) {
    const DType dtype = node.type.dtype;
    const auto is_literal = [&](Id input) { return !graph_[input].is<Constant>(); };
    const bool from_weights = is_float(dtype) && all_constant(*elements) && !all_of(node.inputs, is_literal);
    node.inputs.clear();
    if (from_weights) {
      node.operation = Constant{
          to_tensor(dtype, mapped(node.shape(), [](const Expr& size) { return size.constant_term(); }), *elements)};
    } else {
      node.operation = Symbolic{*elements};
    }
  }
  return intern(std::move(node), std::move(elements));
}

/// Simplifies a view or reshape in place; returns an existing node if that is all it amounts to.
std::optional<Id> NodeTable::bypass(Node& node) const {
  if (auto* view = std::get_if<View>(&node.operation)) {
    std::erase_if(view->conditions, sym::provably_nonnegative);
    if (view->conditions.empty()) node.inputs.resize(1);
    if (keeps_order(*view, shape(node.inputs[0]), node.shape())) node.operation = Reshape{};
  }
  if (node.is<Update>() && contains(shape(node.inputs[1]), Expr(0))) return node.inputs[0];
  if (node.is<Concat>()) {
    const int axis = node.as<Concat>()->axis;
    const auto parts = filtered(node.inputs, [&](Id part) { return shape(part)[axis] != 0; });
    node.inputs = parts.empty() ? std::vector{node.inputs[0]} : parts;
    if (node.inputs.size() == 1) return node.inputs[0];
  }
  if (!node.is<Reshape>()) return std::nullopt;
  if (graph_[node.inputs[0]].is<Reshape>()) node.inputs = graph_[node.inputs[0]].inputs;
  if (shape(node.inputs[0]) == node.shape()) return node.inputs[0];
  const auto fixed = sym::static_shape(node.shape());
  if (const auto* constant = graph_[node.inputs[0]].as<Constant>(); constant != nullptr && fixed) {
    node.operation = Constant{constant->tensor.reshaped(*fixed)};
    node.inputs.clear();
  }
  return std::nullopt;
}

NodeTable::Elements NodeTable::try_evaluate(const Node& node) const {
  if (node.is<Input, Constant, Call, Result>() || !is_numeric(node.type.dtype)) return nullptr;
  const auto fixed = sym::static_shape(node.shape());
  if (!fixed) return nullptr;
  const int64_t count = checked_element_count(*fixed);
  if (count == 0) return std::make_shared<const std::vector<Expr>>();
  if (count > fold_limit_ || (fold_limit_ < INT32_MAX && widens_byte_weights(graph_, node))) return nullptr;
  std::vector<Operand> operands;
  for (const Id input : node.inputs) {
    const auto* constant = graph_[input].as<Constant>();
    if (constant == nullptr && !known_[input]) return nullptr;
    const auto extents = sym::static_shape(shape(input));
    if (!extents || (node.is<Reduce, Contraction, Update>() && checked_element_count(*extents) > fold_limit_))
      return nullptr;
    Operand& operand = operands.emplace_back(Operand{*extents, graph_[input].type.dtype, {}});
    if (constant != nullptr) {
      operand.element = [&tensor = constant->tensor](int64_t at) {
        return load_scalar(tensor.data(), at, tensor.dtype());
      };
    } else {
      operand.element = [this, &elements = *known_[input]](int64_t at) { return env_.simplify(elements[at]); };
    }
  }
  auto elements = evaluate(node, operands);
  return elements ? std::make_shared<const std::vector<Expr>>(std::move(*elements)) : nullptr;
}

Id NodeTable::intern(Node node, Elements elements) {
  if (!node.is<Call>()) {
    const uint64_t hash = hash_of(node);
    for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
      const Node& other = graph_[entry->second];
      if (other.inputs == node.inputs && other.type == node.type && other.operation == node.operation)
        return entry->second;
    }
    by_hash_.emplace(hash, graph_.size());
  }
  graph_.nodes.push_back(std::move(node));
  known_.push_back(std::move(elements));
  return graph_.size() - 1;
}

std::optional<std::vector<Expr>> NodeTable::elements(Id id) const {
  if (known_[id]) return env_.simplify(*known_[id]);
  const auto* constant = graph_[id].as<Constant>();
  if (constant == nullptr || !is_numeric(constant->tensor.dtype())) return std::nullopt;
  const Tensor& tensor = constant->tensor;
  std::vector<Expr> elements(tensor.element_count());
  for (int64_t k = 0; k < tensor.element_count(); ++k) elements[k] = load_scalar(tensor.data(), k, tensor.dtype());
  return elements;
}

Graph NodeTable::finish(const std::vector<Id>& outputs) const {
  Graph whole = graph_;
  whole.outputs = outputs;
  // Guards that came after a node may have made it simpler.
  NodeTable simplified(env_, fold_limit_);
  Graph result = rewrite(whole, [&](Node node, Graph& /*result*/) {
    transform_exprs(node, [&](const Expr& expr) { return env_.simplify(expr); });
    return simplified.add(std::move(node));
  });
  result.nodes = std::move(simplified.graph_.nodes);
  return rewrite(result, add_node);
}

}  // namespace symfuse::prim
