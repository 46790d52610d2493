#include "codegen/cpu/spared_passes.h"

#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/strides.h"

namespace symfuse::codegen::cpu {
namespace {

// LLVM's names for the passes also serve as the attributes that mark a function.
constexpr const char* kCombining = "Combine redundant instructions";
constexpr const char* kScheduling = "Machine Instruction Scheduler";
constexpr const char* kHoistingOfConstants = "Early Machine Loop Invariant Code Motion";

/// Cheap arithmetic on float32, at linear offsets.
bool is_plain(const loop::Graph& graph, const loop::Node& node) {
  const auto* compute = node.as<loop::Compute>();
  if (compute != nullptr && info(compute->op).cost > info(ScalarOp::Div).cost) return false;
  int divisions = 0;
  loop::for_each_expr(node, [&](const sym::Expr& expr) { divisions += loop::count_nonlinear_factors(expr); });
  return (node.dtype == DType::Float32 || node.is<loop::Predicate>()) &&
         (divisions == 0 || schedule::is_packed(graph, node));
}

}  // namespace

void spare_idle_passes(llvm::Function& function, const schedule::Group& group, const Target& target) {
  using schedule::Stage;
  const loop::Graph& graph = group.hint;
  // Streaming stores are sensitive to the order of the instructions around them.
  const bool is_all_plain =
      !group.may_stream && all_of(graph.nodes, [&](const loop::Node& node) { return is_plain(graph, node); });
  const bool slides = any_of(group.stages, [](const Stage& stage) { return stage.window.has_value(); });
  if (is_all_plain && !slides) function.addFnAttr(kCombining);

  // Windows come in the best order as they are. Elsewhere the order matters only where registers are short.
  const auto is_wide = [&](const Stage& stage) {
    return stage.kind == Stage::Kind::Loops && !stage.window && stage.unroll > 1 && !is_all_plain;
  };
  const bool has_wide_stage = any_of(group.stages, is_wide);
  const auto has_many_stores = [](const Stage& stage) { return count_of(stage.stores) >= schedule::kManyStores; };
  if (!has_wide_stage && !any_of(group.stages, has_many_stores)) function.addFnAttr(kScheduling);

  // A few constants cost nothing to load, but in the short rows after a product. Many would crowd out the vectors.
  constexpr int kFewRegisters = 16;
  if ((is_all_plain || (has_wide_stage && target.vector_registers <= kFewRegisters)) &&
      !loop::has_node<loop::Contraction>(graph)) {
    function.addFnAttr(kHoistingOfConstants);
  }
}

void PassGate::look_at(const llvm::Module& module) {
  spared_.clear();
  for (const char* name : {kCombining, kScheduling, kHoistingOfConstants}) {
    if (any_of(module, [&](const llvm::Function& function) { return function.hasFnAttribute(name); }))
      spared_.emplace_back(name);
  }
}

bool PassGate::shouldRunPass(llvm::StringRef name, llvm::StringRef /*unit*/) { return !contains(spared_, name); }

}  // namespace symfuse::codegen::cpu
