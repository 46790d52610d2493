#pragma once

#include <utility>
#include <vector>

#include "loop/graph.h"

namespace symfuse::schedule {

/// Adds arithmetic of one type to a graph.
class Formulas {
 public:
  using Edge = loop::Edge;

  Formulas(loop::Graph& graph, DType dtype) : graph_(&graph), dtype_(dtype) {}

  Edge literal(double value) const { return graph_->add(loop::ScalarValue{scalar_from_double(value, dtype_)}, dtype_); }

  template <typename... Edges>
  Edge apply(ScalarOp op, Edges... inputs) const {
    return graph_->add(loop::Compute{op}, is_comparison(op) ? DType::Bool : dtype_, {inputs...});
  }
  Edge add(Edge a, Edge b) const { return apply(ScalarOp::Add, a, b); }
  Edge subtract(Edge a, Edge b) const { return apply(ScalarOp::Sub, a, b); }
  Edge multiply(Edge a, Edge b) const { return apply(ScalarOp::Mul, a, b); }
  Edge equal(Edge a, Edge b) const { return apply(ScalarOp::Equal, a, b); }
  Edge at_most(Edge a, Edge b) const { return apply(ScalarOp::LessEqual, a, b); }
  Edge select(Edge condition, Edge a, Edge b) const { return apply(ScalarOp::Select, condition, a, b); }
  Edge reduce(loop::Reduction kind, Edge value, std::vector<loop::AxisId> over) const {
    return graph_->add(loop::Reduce{kind, std::move(over)}, graph_->type_of(value), {value});
  }

  /// True where no condition is negative.
  Edge holds(std::vector<sym::Expr> conditions) const {
    return graph_->add(loop::Predicate{std::move(conditions)}, DType::Bool);
  }
  Edge negation(Edge a) const { return graph_->add(loop::Compute{ScalarOp::Not}, DType::Bool, {a}); }
  Edge both(Edge a, Edge b) const { return graph_->add(loop::Compute{ScalarOp::And}, DType::Bool, {a, b}); }
  Edge either(Edge a, Edge b) const { return graph_->add(loop::Compute{ScalarOp::Or}, DType::Bool, {a, b}); }

 private:
  loop::Graph* graph_;
  DType dtype_;
};

}  // namespace symfuse::schedule
