#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "primitives/graph.h"
#include "symbolic/shape_env.h"

namespace symfuse::prim {

/// The nodes of a graph under construction. Equal nodes are shared, and those whose elements follow from small
/// constants and sizes are evaluated at once, so that shape arithmetic never becomes a kernel.
class NodeTable {
 public:
  NodeTable(sym::ShapeEnv& env, int64_t fold_limit) : env_(env), fold_limit_(fold_limit) {}

  int64_t fold_limit() const { return fold_limit_; }
  Id add(Node node);
  int add_origin(Origin origin);
  const Graph& graph() const { return graph_; }
  const Node& operator[](Id id) const { return graph_.nodes[id]; }
  /// Simplified under the guards so far.
  Shape shape(Id id) const { return env_.simplify(graph_[id].shape()); }
  /// The elements, if they are known now.
  std::optional<std::vector<Expr>> elements(Id id) const;

  /// The nodes that the outputs need, simplified once more under all guards.
  Graph finish(const std::vector<Id>& outputs) const;

 private:
  using Elements = std::shared_ptr<const std::vector<Expr>>;

  Elements try_evaluate(const Node& node) const;
  std::optional<Id> bypass(Node& node) const;
  Id intern(Node node, Elements elements);

  sym::ShapeEnv& env_;
  int64_t fold_limit_;
  Graph graph_;
  std::vector<Elements> known_;
  std::unordered_multimap<uint64_t, Id> by_hash_;
};

}  // namespace symfuse::prim
