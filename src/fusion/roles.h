#pragma once

#include <vector>

#include "base/settings.h"
#include "primitives/graph.h"

namespace symfuse::fusion {

/// Where a primitive is computed. Fusion decides only about anchors, and the rest follows them.
enum class Role : uint8_t {
  Inlined,  // computed wherever it is used
  Anchor,   // computed in one kernel, and stored if another needs it
  Source,   // in memory already, or a call
};

/// A view that divides its index repeats it, so a chain of such views makes an index grow exponentially. Past this many
/// divisions a value is stored, and its index starts afresh.
constexpr int kMostNestedDivisions = 128;

/// What fusion knows of each primitive before it forms regions.
struct Roles {
  std::vector<Role> role;
  std::vector<bool> constant;
  /// Whether it must be stored in row-major order: a call or the caller reads it, or it is an update or starts one.
  std::vector<bool> exported;
  /// The order of its axes in memory, outermost first.
  std::vector<std::vector<int>> layout;
  /// By origin: whether the settings keep this operator from fusing with any other.
  std::vector<bool> isolated;
  /// By origin: whether this operator is nothing but views and reshapes.
  std::vector<bool> only_moves;

  bool is_isolated(const prim::Node& node) const { return node.origin >= 0 && isolated[node.origin]; }
};

/// Anchors are reductions, contractions, concatenations, updates, exported values, and what would otherwise be computed
/// twice.
Roles assign_roles(const prim::Graph& graph, const FusionSettings& settings);

/// The node whose memory holds this one: itself, unless it is a reshape.
prim::Id storage_of(const prim::Graph& graph, prim::Id id);

}  // namespace symfuse::fusion
