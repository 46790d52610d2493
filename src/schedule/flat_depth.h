#pragma once

#include <vector>

#include "loop/graph.h"

namespace symfuse::schedule {

/// The summed axes of a contraction, which have fixed sizes, counted as one in row-major order.
class FlatDepth {
 public:
  FlatDepth(const loop::Graph& source, const loop::Node& product);

  const std::vector<loop::AxisId>& axes() const { return axes_; }
  int64_t steps() const { return steps_; }

  /// An expression of the source graph at one step.
  sym::Expr at(sym::Expr expr, const sym::Expr& step) const;
  /// Copies a value of the source graph to one step, and to one position of another axis if that is given. Past the end
  /// of either it reads nothing.
  loop::Edge at(loop::Edge value, const sym::Expr& step, loop::Graph& target, loop::AxisId other = loop::kNoAxis,
                const sym::Expr& position = 0) const;

 private:
  std::vector<std::pair<loop::AxisId, sym::Expr>> positions(const sym::Expr& step) const;

  const loop::Graph& source_;
  std::vector<loop::AxisId> axes_;
  int64_t steps_ = 1;
};

}  // namespace symfuse::schedule
