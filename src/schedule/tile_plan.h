#pragma once

#include <map>
#include <optional>
#include <vector>

#include "schedule/schedule.h"
#include "schedule/store_parts.h"

namespace symfuse::schedule {

/// Where a value of one tile lies in scratch.
struct ScratchLayout {
  std::vector<AxisId> axes;  // outermost first
  Expr offset;
  Expr element_count;
};

/// A node that a stage writes: a Store, or a value that goes to scratch.
struct Sink {
  NodeId node = 0;
  Stage stage;  // without its stores
  /// Loads that its microkernel reads from their arrays, even if another stage lays them out in scratch.
  std::vector<NodeId> in_place;
  std::optional<NodeId> total;  // a Store that its window stage makes too
};

/// Decides which values of a tile pass through scratch, and how the loops that compute each are ordered and vectorized.
/// Those values are reductions, the operands that a product cannot read in place, transposed accesses, and what is
/// expensive and constant along an outer loop.
class TilePlan {
 public:
  /// Adds to the group's impl graph a Broadcast for each operand that must be copied, and sets the preferred tiles.
  TilePlan(Group& group, const CpuOptions& options);

  const std::vector<Sink>& sinks() const { return sinks_; }
  const std::map<NodeId, ScratchLayout>& scratch() const { return scratch_; }
  const std::vector<AxisId>& varying(NodeId node) const { return varying_[node]; }
  /// The axes inside a tile that the node varies along, outermost first.
  std::vector<AxisId> loops_of(NodeId node) const;
  /// The nodes that a stage needs for this sink, down to those that it reads from scratch.
  std::vector<NodeId> cone(NodeId sink) const;
  /// Cycles that computing one vector of these nodes takes.
  double cycles(const std::vector<NodeId>& nodes, NodeId sink, AxisId vector_axis) const;
  ScratchLayout lay_out(std::vector<AxisId> axes, AxisId innermost) const;
  /// Whether both are stores of one interleaving along this axis.
  bool interleaves(NodeId a, NodeId b, AxisId axis) const;

 private:
  struct ProductAxes {
    std::vector<AxisId> batch;
    std::vector<AxisId> rows;
    AxisId column = loop::kNoAxis;
  };

  /// A reduction that is no sink, but part of the stages that need it.
  struct InlinedWindow {
    NodeId reduction;
    WindowBlock block;
    AxisId vector_axis;
    std::optional<NodeId> total;
  };

  ProductAxes classify(const loop::Node& product, NodeId id) const;
  std::optional<Expr> run_stride(const Expr& offset, const std::vector<AxisId>& axes) const;
  GemmShape::Walk walk_of(const loop::Node& product, const ProductAxes& axes) const;
  bool fills_whole_vectors(AxisId column) const;
  bool readable_in_place(const loop::Node& product, const ProductAxes& axes, int operand) const;
  bool needs_offset_tables(const loop::Node& product, const ProductAxes& axes) const;
  void copy_operands();
  void plan_product(NodeId id);

  std::optional<WindowBlock> find_window(NodeId reduction, AxisId vector_axis) const;
  std::optional<NodeId> find_block_total(const WindowBlock& block) const;
  bool has_plain_epilogue(const InlinedWindow& window) const;
  std::optional<InlinedWindow> window_inside(NodeId sink) const;
  void plan_window(NodeId id, NodeId reduction, const WindowBlock& block, AxisId vector_axis);

  std::optional<Expr> offset_of(NodeId node, NodeId sink) const;
  bool is_dense(NodeId node, NodeId sink, AxisId axis) const;
  std::optional<AxisId> transposable_along(NodeId node, NodeId sink, AxisId vector_axis) const;
  double node_cycles(NodeId node, NodeId sink, AxisId vector_axis) const;
  AxisId choose_vector_axis(NodeId sink, const std::vector<AxisId>& loops) const;
  void plan_loops(NodeId id, AxisId forced_vector_axis = loop::kNoAxis);
  AxisId vector_axis_of_sibling(NodeId id) const;
  bool only_finishes_rows(const Stage& stage) const;
  bool plan_transpose(NodeId id, const std::vector<AxisId>& loops);
  void set_apart(NodeId sink, const std::vector<AxisId>& loops, AxisId vector_axis);
  void prefer_tile(AxisId inner, int64_t size, int64_t granule = 1);

  Group& group_;
  loop::Graph& graph_;
  const CpuOptions& options_;
  const Target& target_;
  std::vector<std::vector<AxisId>> varying_;
  std::map<NodeId, ScratchLayout> scratch_;
  std::vector<Sink> sinks_;
  std::optional<InlinedWindow> inlined_;
  std::vector<Interleaving> interleavings_;
  bool multiplies_ = false;
  std::vector<double> volume_;  // by node: its nominal number of elements in a tile
  double largest_volume_ = 1;
};

}  // namespace symfuse::schedule
