#pragma once

#include <map>
#include <optional>

#include "codegen/cpu/kernel_scope.h"

namespace symfuse::codegen::cpu {

/// The lanes that one copy of a loop's body handles.
struct Lanes {
  int count = 0;                // 0 outside the vector loop
  llvm::Value* mask = nullptr;  // null if all are active
};

/// Emits the nodes of one stage. A value is a vector if it varies along the vector axis, and a scalar otherwise.
class NodeEmitter {
 public:
  NodeEmitter(KernelScope& scope, loop::AxisId vector_axis)
      : scope_(scope), f_(scope.f), graph_(scope.graph), vector_axis_(vector_axis) {}

  void set_lanes(Lanes lanes) { lanes_ = lanes; }
  const Lanes& lanes() const { return lanes_; }
  bool is_vector(loop::NodeId id) const;
  llvm::Value* operator[](loop::Edge edge) const { return values_.at(edge.node); }

  /// Any node but an array, a reduction or a Store.
  void emit(loop::NodeId id);
  void store(loop::NodeId id, llvm::Value* value);
  /// All the stores of a schedule::Interleaving along the vector axis.
  void store_interleaved(const std::vector<loop::NodeId>& stores);
  /// What the Store's array holds now at its place.
  llvm::Value* stored_value(loop::NodeId id);
  /// The address of the first lane, if the Store writes whole lines of an output that may be streamed; else null.
  llvm::Value* streamable_address(loop::NodeId id);

  // For nests that put loads together themselves.
  void set(loop::NodeId id, llvm::Value* value) { values_[id] = value; }
  llvm::Value* compute(loop::NodeId id, std::vector<llvm::Value*> operands);
  /// How far the expression moves from lane to lane, if that is one number.
  std::optional<int64_t> lane_stride(const sym::Expr& expr, llvm::ArrayRef<llvm::Value*> indirect) const;
  /// Null if there are no conditions.
  llvm::Value* all_hold(const std::vector<sym::Expr>& conditions, llvm::ArrayRef<llvm::Value*> indirect);
  /// Either may be null.
  llvm::Value* both(llvm::Value* a, llvm::Value* b);
  /// Reads lanes that lie `stride` elements apart. The mask may be null.
  llvm::Value* load_spaced(llvm::Type* element, llvm::Value* address, int64_t stride, llvm::Value* mask);
  /// The address of so many copies of a scalar.
  llvm::Value* memory_holding(llvm::Value* scalar, int count);
  llvm::Value* from_memory(llvm::Value* value, DType dtype);

 private:
  std::vector<llvm::Value*> indirect_values(const loop::Node& node, size_t first) const;
  llvm::Value* spaced(llvm::Value* vector, int64_t stride);
  llvm::Value* load(loop::NodeId id);
  /// A padded load as one plain load, from the array or from a vector of the fill. A masked one takes hundreds of
  /// cycles where no memory is mapped. Null unless all lanes lie on one side of the border.
  llvm::Value* load_or_fill(loop::NodeId id, llvm::Value* fill);
  /// What does a Compute and the nodes before it in fewer instructions than they would take one by one; or null.
  llvm::Value* shortcut(loop::NodeId id);
  /// Whether the target lacks such a masked access. LLVM would write out a branch for each lane, and take long over it.
  bool goes_by_lane(llvm::Type* element, llvm::Value* mask) const;
  void copy_lanes(llvm::Type* element, llvm::Value* from, llvm::Value* to, llvm::Value* mask);
  llvm::Value* load_vector(const loop::Node& array, const sym::Expr& offset, llvm::ArrayRef<llvm::Value*> indirect,
                           llvm::Value* mask);
  llvm::Value* lane_addresses(const loop::Node& array, const sym::Expr& offset, llvm::ArrayRef<llvm::Value*> indirect);
  llvm::Value* to_memory(llvm::Value* value, DType dtype);
  /// The memory form of what a Store that combines leaves in place of `old`, which is in memory form too.
  llvm::Value* combined(const loop::Node& store, llvm::Value* old, llvm::Value* value);
  void store_element(const loop::Node& store, llvm::Value* value, llvm::Value* address);
  void store_lane_by_lane(const loop::Node& store, llvm::Value* value, llvm::Value* addresses, llvm::Value* mask);
  void store_vector(loop::NodeId id, llvm::Value* value, llvm::ArrayRef<llvm::Value*> indirect, llvm::Value* mask);
  void store_dense(loop::NodeId id, llvm::Value* value, llvm::Value* address, llvm::Value* mask);
  llvm::Value* scalar_value(loop::NodeId id);
  llvm::Value* checked_index(loop::NodeId id);

  KernelScope& scope_;
  FunctionBuilder& f_;
  const loop::Graph& graph_;
  loop::AxisId vector_axis_;
  Lanes lanes_;
  std::map<loop::NodeId, llvm::Value*> values_;
  std::map<std::pair<llvm::Value*, int>, llvm::Value*> fills_;  // memory that holds a scalar in so many lanes
};

}  // namespace symfuse::codegen::cpu
