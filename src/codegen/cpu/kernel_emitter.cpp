#include "codegen/cpu/kernel_emitter.h"

#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <array>
#include <bit>
#include <cstddef>
#include <functional>

#include "base/algorithm.h"
#include "codegen/cpu/loop_nest.h"
#include "codegen/cpu/node_emitter.h"
#include "codegen/cpu/spared_passes.h"
#include "codegen/cpu/window_nest.h"
#include "loop/queries.h"
#include "runtime/kernel_abi.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;
using loop::NodeId;
using schedule::Stage;

const sym::Expr& offset_of(const loop::Node& access) {
  return access.is<loop::Load>() ? access.as<loop::Load>()->offset : access.as<loop::Store>()->offset;
}

Value* address_of(KernelScope& scope, NodeId access) {
  const loop::Node& node = scope.graph[access];
  return scope.address(node.is<loop::Load>() ? scope.graph[node.inputs[0]] : scope.target_of(access),
                       scope.evaluate(offset_of(node)));
}

void call_routine(KernelScope& scope, size_t function, std::vector<Value*> arguments, bool with_table) {
  FunctionBuilder& f = scope.f;
  Value* table = scope.call_field(offsetof(runtime::KernelCall, routines), f.getPtrTy());
  if (with_table) arguments.insert(arguments.begin(), table);
  auto* type =
      llvm::FunctionType::get(f.getVoidTy(), mapped(arguments, [](Value* value) { return value->getType(); }), false);
  f.CreateCall(type, f.field(table, function, f.getPtrTy()), arguments);
}

/// The address of an entry in a product's tables of offsets.
Value* table_entry(KernelScope& scope, const Stage& stage, const sym::Expr& entry) {
  return scope.address({loop::Workspace{stage.gemm.offset_tables.value_or(0)}, DType::Int64}, scope.evaluate(entry));
}

const loop::Node& product_of(const KernelScope& scope, const Stage& stage) {
  return scope.graph[scope.graph[stage.stores.front()].inputs[0]];
}

/// Writes the offset for each position of the axes, row-major, and leaves them at 0.
void fill_table(KernelScope& scope, Value* table, const std::vector<loop::AxisId>& axes, const sym::Expr& offset) {
  FunctionBuilder& f = scope.f;
  llvm::AllocaInst* next = f.variable(table);
  const std::function<void(int)> visit = [&](int level) {
    if (level == count_of(axes)) {
      f.CreateStore(scope.evaluate(offset), f.get(next));
      f.CreateStore(f.field_address(f.get(next), sizeof(int64_t)), next);
      return;
    }
    f.for_range(f.integer(0), scope.extent(axes[level]), 1, [&](Value* index) {
      scope.bind(axes[level], index, level + 1);
      visit(level + 1);
    });
  };
  visit(0);
  for (const loop::AxisId axis : axes) scope.bind(axis, f.integer(0), 0);
}

/// The part of the first operand's offset that these axes make.
sym::Expr offset_along(const KernelScope& scope, const loop::Node& product, const std::vector<loop::AxisId>& axes) {
  sym::Expr part;
  for (const loop::AxisId axis : axes) {
    part += scope.graph.axis(axis).index() *
            sym::coefficient_of(offset_of(scope.graph[product.inputs[0]]), {sym::SymbolKind::Axis, axis}).value_or(0);
  }
  return part;
}

/// Zeroes the lanes after the last column in each row of B.
void clear_padding(KernelScope& scope, const schedule::GemmShape& shape, Value* b) {
  FunctionBuilder& f = scope.f;
  const int lanes = scope.target.float_lanes();
  Value* columns = scope.evaluate(shape.columns);
  Value* depth = scope.evaluate(shape.depth);
  Value* stride = scope.evaluate(shape.b_depth_stride);
  Value* rest = f.CreateAnd(columns, lanes - 1);
  f.when(f.CreateIsNotNull(rest), [&] {
    auto* words = llvm::FixedVectorType::get(f.getInt32Ty(), lanes);
    Value* kept = f.CreateSExt(f.first_lanes(rest, lanes), words);
    Value* last = f.CreateGEP(f.getInt32Ty(), b, f.CreateSub(columns, rest));
    f.for_range(f.integer(0), depth, 1, [&](Value* step) {
      Value* address = f.CreateGEP(f.getInt32Ty(), last, f.CreateMul(step, stride));
      f.store_lanes(f.CreateAnd(f.load_lanes(words, address), kept), address);
    });
  });
}

void emit_gemm(KernelScope& scope, const Stage& stage) {
  FunctionBuilder& f = scope.f;
  const NodeId store = stage.stores.front();
  const loop::Node& product = product_of(scope, stage);
  const schedule::GemmShape& shape = stage.gemm;
  // In the order of runtime::GemmTile.
  std::vector fields{address_of(scope, product.inputs[0].node), address_of(scope, product.inputs[1].node),
                     address_of(scope, store)};
  if (shape.clears_padding) clear_padding(scope, shape, fields[1]);
  for (const sym::Expr& size : {shape.rows, shape.columns, shape.depth, shape.a_row_stride, shape.a_depth_stride,
                                shape.b_depth_stride, shape.b_panel_stride, shape.c_row_stride}) {
    fields.push_back(scope.evaluate(size));
  }
  fields.push_back(f.integer(shape.routines_key()));
  if (shape.offset_tables) {
    const auto rows = filtered(stage.inner_axes, [&](loop::AxisId axis) {
      return axis != stage.vector_axis && !contains(product.reduced_axes(), axis);
    });
    fields.push_back(table_entry(scope, stage, shape.depth));
    fill_table(scope, fields.back(), rows, offset_along(scope, product, rows));
    fields.push_back(table_entry(scope, stage, 0));
  } else if (!stage.prefetches.empty()) {
    fields.resize(fields.size() + 2, f.integer(0));
  }
  for (const schedule::Prefetch& range : stage.prefetches) {
    fields.push_back(scope.address(range.array, scope.evaluate(range.offset)));
    fields.push_back(scope.evaluate(range.bytes));
  }
  Value* call = f.slot(llvm::ArrayType::get(f.getInt64Ty(), sizeof(runtime::GemmTile) / sizeof(int64_t)));
  if (const size_t used = fields.size() * sizeof(int64_t); used < sizeof(runtime::GemmTile))
    f.CreateMemSet(f.field_address(call, used), f.getInt8(0), sizeof(runtime::GemmTile) - used, llvm::Align(8));
  for (size_t k = 0; k < fields.size(); ++k) f.CreateStore(fields[k], f.field_address(call, k * sizeof(int64_t)));
  // In the order of schedule::GemmShape::Walk.
  constexpr std::array kDrivers{offsetof(runtime::SharedRoutines, multiply),
                                offsetof(runtime::SharedRoutines, multiply_along_columns),
                                offsetof(runtime::SharedRoutines, multiply_along_depth)};
  call_routine(scope, kDrivers.at(static_cast<size_t>(shape.walk)), {call}, true);
}

void emit_transposed_copy(KernelScope& scope, const Stage& stage) {
  const NodeId store = stage.stores.front();
  const NodeId load = scope.graph[store].inputs[0].node;
  const loop::AxisId row = stage.inner_axes[0];
  const loop::AxisId column = stage.inner_axes[1];
  const auto stride = [&](NodeId access, loop::AxisId axis) {
    return scope.evaluate(
        sym::coefficient_of(offset_of(scope.graph[access]), {sym::SymbolKind::Axis, axis}).value_or(0));
  };
  const size_t routine = std::countr_zero(element_size(scope.graph[load].dtype));
  call_routine(scope, offsetof(runtime::SharedRoutines, transposes) + routine * sizeof(void*),
               {address_of(scope, load), stride(load, column), address_of(scope, store), stride(store, row),
                scope.extent(row), scope.extent(column)},
               false);
}

/// Loops around a call of a shared routine, which starts at the beginning of the inner axes.
void emit_around_call(KernelScope& scope, const Stage& stage, int level) {
  if (level < count_of(stage.loops)) {
    scope.f.for_range(scope.f.integer(0), scope.extent(stage.loops[level]), 1, [&](Value* index) {
      scope.bind(stage.loops[level], index, level + 1);
      emit_around_call(scope, stage, level + 1);
    });
    return;
  }
  for (const loop::AxisId axis : stage.inner_axes) scope.bind(axis, scope.f.integer(0), 0);
  stage.kind == Stage::Kind::Gemm ? emit_gemm(scope, stage) : emit_transposed_copy(scope, stage);
}

void emit_stage(KernelScope& scope, const Stage& stage) {
  if (stage.window) return emit_window_nest(scope, stage);
  stage.kind == Stage::Kind::Loops ? emit_loop_nest(scope, stage) : emit_around_call(scope, stage, 0);
}

void emit_key_range(KernelScope& scope, const schedule::KeyRange& range) {
  FunctionBuilder& f = scope.f;
  llvm::AllocaInst* first = f.variable(f.integer(INT64_MAX));
  llvm::AllocaInst* end = f.variable(f.integer(0));
  const std::function<void(int)> visit_rows = [&](int level) {
    if (level < count_of(range.rows)) {
      return f.for_range(f.integer(0), scope.extent(range.rows[level]), 1, [&](Value* index) {
        scope.bind(range.rows[level], index, level + 1);
        visit_rows(level + 1);
      });
    }
    NodeEmitter nodes(scope, loop::kNoAxis);
    for (const NodeId bound : {range.first, range.end}) {
      for (const NodeId id : loop::cone_of(scope.graph, bound)) {
        if (!scope.graph[id].is_array()) nodes.emit(id);
      }
    }
    f.CreateStore(f.smaller(f.get(first), nodes[{range.first, 0}]), first);
    f.CreateStore(f.larger(f.get(end), nodes[{range.end, 0}]), end);
  };
  visit_rows(0);
  const std::array<Value*, 2> bounds{f.smaller(f.get(first), f.get(end)), f.get(end)};
  scope.bind(range.start_axis, scope.evaluate(range.start, bounds), 0);
  scope.bind(range.length_axis, scope.evaluate(range.length, bounds), 0);
}

}  // namespace

void emit_kernel(llvm::Module& module, const schedule::Group& group, const Target& target) {
  llvm::Type* count = llvm::Type::getInt64Ty(module.getContext());
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  FunctionBuilder f(module, kKernelFunction, {pointer, count, count, pointer});
  spare_idle_passes(*f.GetInsertBlock()->getParent(), group, target);
  KernelScope scope(f, group, target);
  const auto tile_counts = mapped(group.grid, [&](const schedule::GridAxis& axis) { return scope.extent(axis.axis); });
  const auto last_keys = mapped(group.stages, [&](const Stage&) { return f.variable(f.integer(-1)); });

  for (const Stage& stage : group.stages) {
    if (!stage.gemm.offset_tables) continue;
    const loop::Node& product = product_of(scope, stage);
    fill_table(scope, table_entry(scope, stage, 0), product.reduced_axes(),
               offset_along(scope, product, product.reduced_axes()));
  }

  Value* end = f.argument(2);
  if (loop::updates_an_array(group.hint)) {
    // All checks were made by earlier groups. If one has failed, no task runs.
    Value* fault = scope.call_field(offsetof(runtime::KernelCall, fault), f.getPtrTy());
    Value* label = f.field(fault, offsetof(runtime::IndexFault, label), f.getInt64Ty());
    end = f.CreateSelect(f.CreateIsNeg(label), end, f.argument(1));
  }
  f.for_range(f.argument(1), end, 1, [&](Value* task) {
    for (size_t k = group.grid.size(); k-- > 0;) {
      Value* outer = k == 0 ? nullptr : f.small_quotient(task, tile_counts[k]);
      scope.bind(group.grid[k].axis, k == 0 ? task : f.CreateSub(task, f.CreateMul(outer, tile_counts[k])), 0);
      task = outer;
    }
    if (group.key_range) emit_key_range(scope, *group.key_range);
    for (size_t k = 0; k < group.stages.size(); ++k) {
      const Stage& stage = group.stages[k];
      if (!stage.refresh_axes) {
        emit_stage(scope, stage);
        continue;
      }
      sym::Expr tile;
      for (const loop::AxisId axis : *stage.refresh_axes)
        tile = tile * group.impl.axis(axis).size + group.impl.axis(axis).index();
      Value* key = scope.evaluate(tile);
      f.when(f.CreateICmpNE(key, f.get(last_keys[k])), [&] { emit_stage(scope, stage); });
      f.CreateStore(key, last_keys[k]);
    }
  });
  // On x86, streaming stores are not ordered with the signal that the task is done.
  if (scope.streams() != nullptr && target.instruction_set != InstructionSet::Neon) {
    f.when(scope.streams(), [&] { f.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {}, {}); });
  }
  f.CreateRetVoid();
}

}  // namespace symfuse::codegen::cpu
