#pragma once

#include <optional>
#include <vector>

#include "primitives/graph.h"

/// Tools for passes that move small tensors, such as scales, past views and contractions.
namespace symfuse::prim {

/// A value as the elements of `source` that it reads, by an index in the value's own axes.
struct Spread {
  Id source = -1;
  Index index;
  /// If it was traced through pads: where one of these is negative, the value is one of the scalars `fills`.
  std::vector<Expr> conditions;
  std::vector<Id> fills;

  bool moves_along(int axis) const;
  bool is_uniform() const;
};

/// Follows views and reshapes from the element of a node at `index` back to what they read.
Spread trace(const Graph& graph, Id id, Index index, bool through_pads = false);
Spread trace(const Graph& graph, Id id, bool through_pads = false);

/// The row-major elements of a small node that follows from constants by maps and views.
std::optional<std::vector<Scalar>> known_elements(const Graph& graph, Id id);
/// The one number that a value holds everywhere, if that is known.
std::optional<double> known_number(const Graph& graph, const Spread& value);

/// Appends nodes for values of one shape. It shares none, so what it adds for one reader is computed by that reader.
class SpreadWriter {
 public:
  SpreadWriter(Graph& graph, Shape shape, int origin) : graph_(graph), shape_(std::move(shape)), origin_(origin) {}

  Id add(Operation operation, DType dtype, Shape shape, std::vector<Id> inputs = {});
  /// Over inputs of one shape.
  Id map(ScalarOp op, DType dtype, std::vector<Id> inputs);
  /// A node of the writer's shape.
  Id expand(const Spread& value) { return view(value, shape_); }
  /// A node of another shape, which must agree with the writer's in the axes that the value moves along.
  Id view(const Spread& value, Shape shape);
  /// A node whose sizes are those of the writer, or 1.
  Spread spread(Id id) const { return {id, sym::identity_index(graph_[id].shape())}; }

  Spread literal(double number, DType dtype);
  /// Computed once for each distinct element, and at once if the operands are known.
  Spread apply(ScalarOp op, DType dtype, const std::vector<Spread>& operands);

 private:
  Graph& graph_;
  Shape shape_;
  int origin_;
};

}  // namespace symfuse::prim
