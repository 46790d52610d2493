#pragma once

#include <vector>

#include "loop/graph.h"

namespace symfuse::schedule {

/// The arrays that a kernel computes once from its constants, for all its cases. They are told apart by what they hold
/// and how it lies, so cases that ask for the same share one copy.
class PackedArrays {
 public:
  /// Gives an array to load from, which holds what these stores write. Unless an earlier call has made an equal one, it
  /// also adds the workspace that they write into.
  loop::Edge add(loop::Graph& graph, const std::vector<loop::Edge>& stores, const sym::Expr& element_count);

 private:
  std::vector<loop::Graph> recipes_;
};

/// Packed arrays have negative buffer ids, apart from those that a user or a cut gives.
inline bool holds_packed_constants(const loop::Node& node) {
  return node.is<loop::Workspace>() && node.as<loop::Workspace>()->buffer < 0;
}

}  // namespace symfuse::schedule
