#pragma once

#include <optional>
#include <span>
#include <vector>

#include "loop/graph.h"
#include "symfuse/tensor.h"

namespace symfuse::loop {

/// The memory that a call needs for one Output.
struct OutputPlan {
  DType dtype = DType::Undefined;
  /// If one Store fills it densely, the sizes of that Store's axes from the greatest stride to the least. Otherwise one
  /// size, up to the last element written.
  std::vector<int64_t> shape;
  bool dense = false;          // otherwise some elements may be left unwritten
  std::optional<int> initial;  // the array that it starts as a copy of, and has the shape of
};

/// Generated code checks no address, so a call of a hand-built graph is checked here first.
class CallChecker {
 public:
  /// The graph has passed `verify`.
  explicit CallChecker(Graph graph);

  const Graph& graph() const { return graph_; }
  /// The Data nodes, by their index.
  const std::vector<NodeId>& data_nodes() const { return data_; }

  /// Refuses sizes outside their ranges, and those that make an axis negative or overflow.
  void check_sizes(std::span<const int64_t> sizes) const;
  /// Also refuses, naming the node, a call in which a load or store would leave its array. Arrays count as flat.
  std::vector<OutputPlan> check(std::span<const Tensor> arrays, std::span<const int64_t> sizes) const;

 private:
  struct Result {
    NodeId node = 0;
    std::optional<std::vector<AxisId>> dense_order;
  };
  class Call;

  Graph graph_;
  std::vector<NodeId> data_;
  std::vector<Result> results_;
};

}  // namespace symfuse::loop
