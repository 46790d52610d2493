#pragma once

#include <optional>

#include "loop/graph.h"

/// Reductions that set each element of a row against all others. As written they take the square of its length, and
/// each has a form that takes far less.
namespace symfuse::schedule::gpu {

/// total(i) = reduce(j <= i ? term(j) : identity, over j), or with j < i.
struct Scan {
  loop::NodeId total = 0;
  loop::NodeId term = 0;
  loop::AxisId along = loop::kNoAxis;  // i
  loop::AxisId over = loop::kNoAxis;   // j
  bool is_exclusive = false;
};
std::optional<Scan> match_scan(const loop::Graph& part);

/// rank(i) = sum(j < i ? key(j) <= key(i) : key(j) < key(i), over j), with unsigned keys. That is the place of i after
/// a stable sort. Nothing is stored for a rank of `kept` or more.
struct Ranking {
  loop::NodeId rank = 0;
  loop::NodeId key = 0;
  loop::AxisId along = loop::kNoAxis;  // i
  sym::Expr kept;
};
std::optional<Ranking> match_ranking(const loop::Graph& part);

}  // namespace symfuse::schedule::gpu
