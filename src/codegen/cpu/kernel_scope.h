#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "codegen/cpu/function_builder.h"
#include "schedule/schedule.h"

namespace symfuse::codegen::cpu {

/// What the stages of one kernel function have in common: its arguments, and the current value of each axis.
class KernelScope {
 public:
  KernelScope(FunctionBuilder& builder, const schedule::Group& group, const Target& target);

  FunctionBuilder& f;
  const schedule::Group& group;
  const loop::Graph& graph;
  const Target& target;
  const std::vector<std::vector<loop::AxisId>> varying;

  /// A field of the runtime::KernelCall.
  llvm::Value* call_field(size_t offset, llvm::Type* type) const { return f.field(f.argument(0), offset, type); }
  /// Whether the launch asks for streaming stores. Null for a kernel that never has any.
  llvm::Value* streams() const { return streams_; }

  /// Terms are summed from the outermost loop inward, so that each partial sum can leave the loops inside it.
  void bind(loop::AxisId axis, llvm::Value* value, int depth) { axes_[axis] = {value, depth}; }
  llvm::Value* extent(loop::AxisId axis) { return evaluate(graph.axis(axis).size); }

  /// An int64 scalar, or a vector if a bound axis or one of `indirect` is one.
  llvm::Value* evaluate(const sym::Expr& expr, llvm::ArrayRef<llvm::Value*> indirect = {});
  /// The same for the lanes that start at the bound value of `axis`.
  llvm::Value* evaluate_lanes(const sym::Expr& expr, loop::AxisId axis, int lanes,
                              llvm::ArrayRef<llvm::Value*> indirect);
  llvm::Value* evaluate_lane(const sym::Expr& expr, loop::AxisId axis, int lane, llvm::ArrayRef<llvm::Value*> indirect);
  /// The address of an element, or of one for each lane.
  llvm::Value* address(const loop::Node& array, llvm::Value* offset);
  llvm::Type* memory_type(DType dtype) const;

  /// The array that a Store writes.
  const loop::Node& target_of(loop::NodeId store) const { return graph[consumers_[store].front()]; }

 private:
  struct Binding {
    llvm::Value* value;
    int depth;
  };

  /// That of the innermost loop that moves the atom; -1 if it uses no index.
  int depth_of(const sym::Atom& atom) const;
  llvm::Value* product_of(llvm::Value* first, std::span<const sym::AtomPtr> factors,
                          llvm::ArrayRef<llvm::Value*> indirect);
  /// Of terms that use no index. It is computed where the function starts, and each of its products only once.
  llvm::Value* fixed_sum(std::span<const sym::Term> terms);
  llvm::Value* fixed_product(const std::vector<sym::AtomPtr>& factors);
  llvm::Value* atom(const sym::Atom& atom, llvm::ArrayRef<llvm::Value*> indirect);
  llvm::Value* divide(const sym::Atom& atom, llvm::Value* a, llvm::Value* b);
  void match_shapes(llvm::Value*& a, llvm::Value*& b);

  std::vector<std::vector<loop::NodeId>> consumers_;
  std::vector<llvm::Value*> sizes_;
  std::vector<llvm::Value*> arrays_;
  std::vector<llvm::Value*> scratch_;
  std::map<loop::AxisId, Binding> axes_;
  std::unordered_map<sym::Expr, llvm::Value*, sym::ExprHash> fixed_products_;
  llvm::Value* streams_ = nullptr;
};

}  // namespace symfuse::codegen::cpu
