#include "primitives/joined_products.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "base/algorithm.h"
#include "primitives/passes.h"

namespace symfuse::prim {
namespace {

/// The widest panel of any microkernel, so that no panel lies in two matrices.
constexpr int64_t kSeamColumns = 64;
constexpr size_t kFewestJoined = 3;
constexpr size_t kMostJoined = 4;

/// How weights are stored and decoded: the functions and types on their way, and their bytes for each column.
using WeightFormat = std::pair<std::multiset<std::tuple<ScalarOp, DType>>, size_t>;

struct Sibling {
  Id product;
  int64_t columns;
  WeightFormat format;
};

/// Nothing unless the weights are elementwise functions of constants.
std::optional<WeightFormat> format_of(const Graph& graph, Id weights, int64_t columns) {
  WeightFormat format;
  std::set<Id> seen;
  for (std::vector pending{weights}; !pending.empty();) {
    const Id id = pending.back();
    pending.pop_back();
    const Node& node = graph[id];
    if (!seen.insert(id).second) continue;
    if (!node.is<Constant, Symbolic, Iota, Map, View, Reshape>()) return std::nullopt;
    if (const auto* map = node.as<Map>()) format.first.emplace(map->op, node.type.dtype);
    if (const auto* constant = node.as<Constant>()) format.second += constant->tensor.byte_size() / columns;
    append(pending, node.inputs);
  }
  return format;
}

std::optional<Sibling> as_sibling(const Graph& graph, Id id, const std::vector<bool>& constant) {
  const Node& node = graph[id];
  if (!node.is<Contraction>() || node.type.dtype != DType::Float32 || node.shape().empty()) return std::nullopt;
  const Node& rows = graph[node.inputs[0]];
  const Node& weights = graph[node.inputs[1]];
  const auto is_plain = [](const Node& operand) { return operand.is<View>() && operand.inputs.size() == 1; };
  const int column = count_of(node.shape()) - 1;
  const int64_t columns = node.shape().back().constant().value_or(0);
  if (!is_plain(rows) || !is_plain(weights) || constant[rows.inputs[0]] || !constant[weights.inputs[0]] ||
      count_of(rows.shape()) != column + 2 || !rows.shape().back().is_constant() || columns == 0 ||
      columns % kSeamColumns != 0) {
    return std::nullopt;
  }
  const auto moves_with_column = [&](const Expr& at) { return at.uses({sym::SymbolKind::Axis, column}); };
  const auto moves_with_rows = [&](const Expr& at) {
    return at.uses(sym::SymbolKind::Size) ||
           any_of(at.symbols(sym::SymbolKind::Axis), [&](int axis) { return axis < column; });
  };
  if (any_of(rows.as<View>()->index, moves_with_column) || any_of(weights.as<View>()->index, moves_with_rows))
    return std::nullopt;
  const auto format = format_of(graph, weights.inputs[0], columns);
  return format ? std::optional(Sibling{id, columns, *format}) : std::nullopt;
}

bool can_join(const Graph& graph, const Sibling& a, const Sibling& b) {
  const auto key = [&](const Sibling& sibling) {
    const Node& product = graph[sibling.product];
    const Node& rows = graph[product.inputs[0]];
    Shape shape = rows.shape();
    shape.erase(shape.end() - 2);
    return std::tuple(product.operation, rows.operation, shape, sibling.format);
  };
  return key(a) == key(b);
}

std::vector<std::vector<Sibling>> find_families(const Graph& graph, const std::vector<bool>& constant) {
  std::map<Id, std::vector<Sibling>> by_rows;
  for (Id id = 0; id < graph.size(); ++id) {
    if (auto sibling = as_sibling(graph, id, constant))
      by_rows[graph[graph[id].inputs[0]].inputs[0]].push_back(std::move(*sibling));
  }
  std::vector<std::vector<Sibling>> families;
  for (const auto& entry : by_rows) {
    const std::vector<Sibling>& all = entry.second;
    if (all.size() >= kFewestJoined && all.size() <= kMostJoined &&
        all_of(all, [&](const Sibling& each) { return can_join(graph, all.front(), each); }) &&
        any_of(all, [&](const Sibling& each) { return each.columns != all.front().columns; })) {
      families.push_back(all);
    }
  }
  return families;
}

/// Adds the joined product, and sets the copy of each sibling to its columns of that.
void add_joined(const Graph& graph, const std::vector<Sibling>& family, std::vector<Id>& copies, Graph& result) {
  const Node& first = graph[family.front().product];
  const Node& rows = graph[first.inputs[0]];
  const int column = count_of(first.shape()) - 1;
  const Expr depth = rows.shape().back();
  const auto add = [&](Operation operation, Shape shape, std::vector<Id> inputs, int origin) {
    return add_node({std::move(operation), {DType::Float32, std::move(shape)}, std::move(inputs), origin}, result);
  };
  int64_t columns = 0;
  const auto matrices = mapped(family, [&](const Sibling& sibling) {
    const Node& weights = graph[graph[sibling.product].inputs[1]];
    const Shape shape{sibling.columns, depth};
    Index position(column);
    append(position, sym::identity_index(shape));
    columns += sibling.columns;
    const View matrix{mapped(weights.as<View>()->index,
                             [&](const Expr& at) { return sym::substitute(at, sym::SymbolKind::Axis, position); })};
    return add(matrix, shape, {copies[weights.inputs[0]]}, weights.origin);
  });

  Shape shape = rows.shape();
  shape[column] = columns;
  const Index at = sym::identity_index(shape);
  const Id joined = add(Concat{.of_weights = true}, {columns, depth}, matrices, first.origin);
  const std::vector operands{add(rows.operation, shape, {copies[rows.inputs[0]]}, first.origin),
                             add(View{{at[column], at.back()}}, shape, {joined}, first.origin)};
  shape.pop_back();
  const Id product = add(first.operation, shape, operands, first.origin);
  int64_t start = 0;
  for (const Sibling& sibling : family) {
    const Node& own = graph[sibling.product];
    Index slice = sym::identity_index(own.shape());
    slice.back() += std::exchange(start, start + sibling.columns);
    copies[sibling.product] = add(View{slice}, own.shape(), {product}, own.origin);
  }
}

}  // namespace

Graph join_sibling_products(const Graph& graph) {
  const auto constant = find_constant_nodes(graph);
  const auto families = find_families(graph, constant);
  if (families.empty()) return graph;
  std::map<Id, const std::vector<Sibling>*> by_first;
  for (const auto& family : families) by_first[family.front().product] = &family;

  // Constants go first, so that all weights are there when the first sibling comes.
  auto order = iota_range(0, graph.size());
  std::ranges::stable_partition(order, [&](Id id) { return constant[id]; });
  Graph result{.origins = graph.origins};
  std::vector<Id> copies(graph.size(), -1);
  for (const Id id : order) {
    if (const auto family = by_first.find(id); family != by_first.end())
      add_joined(graph, *family->second, copies, result);
    if (copies[id] >= 0) continue;
    Node node = graph[id];
    for (Id& input : node.inputs) input = copies[input];
    copies[id] = add_node(std::move(node), result);
  }
  result.outputs = mapped(graph.outputs, [&](Id output) { return copies[output]; });
  return rewrite(result, add_node);
}

}  // namespace symfuse::prim
