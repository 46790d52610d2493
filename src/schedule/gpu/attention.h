#pragma once

#include <optional>
#include <vector>

#include "loop/graph.h"
#include "schedule/key_bounds.h"

/// Products whose results, the scores, are reduced along one axis, the keys, and so need never be stored.
namespace symfuse::schedule::gpu {

struct Attention {
  /// A contraction, with the operand that has the rows first.
  struct Product {
    loop::NodeId node = 0;
    loop::NodeId of_rows = 0;
    loop::NodeId of_columns = 0;
  };
  /// One walk over the keys, which computes the scores anew.
  struct Pass {
    std::vector<loop::NodeId> totals;  // reductions, with one result for each row
    std::vector<Product> products;     // of weights and values
  };
  /// With online softmax, one pass does. It keeps `peak` up to date, and shrinks the sums that are multiples of
  /// exp(-shift) whenever that grows.
  struct Online {
    loop::NodeId peak = 0;
    loop::NodeId shift = 0;
    std::vector<loop::NodeId> shrinking;
    std::vector<KeyBound> bounds;  // past which keys add nothing
  };

  loop::AxisId keys = loop::kNoAxis;
  std::vector<loop::AxisId> rows;     // along which keys and values stay the same: queries, and grouped heads
  std::vector<loop::AxisId> columns;  // the features of the values
  std::vector<Product> scores;
  std::vector<Pass> passes;
  std::optional<Online> online;
};

/// Sends through workspaces what separates attention from the other reductions of its graph.
loop::Graph isolate_attention(const loop::Graph& graph);

/// Nothing unless all contractions of the part belong to one attention, whose weights are not stored.
std::optional<Attention> match_attention(const loop::Graph& part);

/// Whether it only reduces the results of parts of an axis, which are so few that each thread may do that again.
bool combines_parts(const loop::Graph& graph, const loop::Node& reduction);

}  // namespace symfuse::schedule::gpu
