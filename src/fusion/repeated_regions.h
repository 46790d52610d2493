#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "fusion/merit.h"

namespace symfuse::fusion {

/// Lowers regions, each form only once. The layers of a model have the same forms over other nodes.
class RepeatedRegions {
 public:
  RepeatedRegions(const prim::Graph& graph, const Roles& roles, const FusionSettings& settings);

  /// Whether the graph has few kinds of node for its size, as one of many equal layers has.
  bool is_mostly_repeats() const;
  /// The arguments are those of `lower_region`. Several threads may call this at once.
  const Merit& merit_of(const std::vector<prim::Id>& members, const std::vector<prim::Id>& stored);
  /// With size variables of its own; `sizes` gets what each stands for.
  LoweredRegion kernel_of(const std::vector<prim::Id>& members, const std::vector<prim::Id>& stored,
                          std::vector<sym::Expr>& sizes);

 private:
  /// The nodes that lowering looks at and their operators, in an order that follows from the form alone.
  struct Instance {
    std::vector<prim::Id> nodes;
    std::vector<int> origins;
  };

  struct Form {
    Instance first;
    LoweredRegion lowered;
    Merit merit;
    std::optional<std::vector<sym::Expr>> sizes;  // once the graph has been given size variables
  };

  Form& form_of(const std::vector<prim::Id>& members, const std::vector<prim::Id>& stored, Instance& instance);

  const prim::Graph& graph_;
  const Roles& roles_;
  const FusionSettings& settings_;
  std::vector<int> kinds_;  // by node: equal where lowering cannot tell two apart but by their inputs
  std::mutex mutex_;
  std::map<std::vector<int>, Form> forms_;
};

}  // namespace symfuse::fusion
