#include "codegen/cpu/gemm_block.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <vector>

#include "base/algorithm.h"
#include "base/format.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/function_builder.h"
#include "codegen/cpu/ordered_block.h"
#include "codegen/cpu/record_block.h"
#include "runtime/kernel_abi.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;

void emit_block(llvm::Module& module, const Target& target, const MicrokernelRow& entry, int rows, int vectors,
                bool has_tables) {
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  FunctionBuilder f(module, block_function(rows, vectors), block_parameters(module));
  Value* depth = f.argument(kDepth);
  Value* a = f.argument(kA);
  Value* a_row_stride = f.argument(kARowStride);
  llvm::AllocaInst* b = f.variable(f.argument(kB));
  Value* b_depth_stride = f.argument(kBDepthStride);
  Value* c = f.argument(kC);
  Value* c_row_stride = f.argument(kCRowStride);
  Value* accumulate = f.argument(kAccumulate);
  llvm::AllocaInst* ahead = f.variable(f.argument(kAhead));
  Value* ahead_step = f.argument(kAheadStep);
  Value* a_depth_stride = f.argument(kADepthStride);
  Value* b_panel_stride = f.argument(kBPanelStride);
  const int panel_vectors = entry.microkernel.block.vectors;

  const int lanes = target.float_lanes();
  const Multiplier& multiplier = entry.multiplier;
  if (entry.features != Features())
    f.GetInsertBlock()->getParent()->addFnAttr("target-features", to_string(entry.features));
  const bool sums_floats = is_float(entry.microkernel.accumulator);
  llvm::Type* sum_type = register_type(module.getContext(), entry.microkernel.accumulator);
  llvm::Type* word = entry.microkernel.operands[0] == entry.microkernel.accumulator ? sum_type : f.getInt32Ty();
  llvm::Type* sum_vector = llvm::FixedVectorType::get(sum_type, lanes);
  const auto unpacked = [&](Value* words, int operand, int round) {
    return multiplier.unpack == nullptr ? words
                                        : multiplier.unpack(f, words, entry.microkernel.operands[operand], round);
  };
  const DType first = entry.microkernel.operands[0];
  const DType second = entry.microkernel.operands[1];
  const bool widens = element_size(second) < element_size(first);
  llvm::Type* vector = llvm::FixedVectorType::get(widens ? register_type(module.getContext(), second) : word, lanes);
  const auto at = [&](Value* base, Value* offset) { return f.CreateGEP(f.getInt32Ty(), base, offset); };
  const auto row_of = [&](Value* base, Value* stride, int row) {
    return at(base, f.CreateMul(stride, f.integer(row)));
  };
  std::vector<llvm::AllocaInst*> sums(static_cast<size_t>(rows) * vectors);
  for (auto& sum : sums) sum = f.variable(llvm::Constant::getNullValue(sum_vector));
  const auto for_each_sum = [&](const auto& visit) {
    for (int k = 0; k < rows * vectors; ++k) {
      Value* panel =
          row_of(row_of(c, c_row_stride, k / vectors), f.argument(kCPanelStride), k % vectors / panel_vectors);
      visit(sums[k], f.CreateConstGEP1_64(sum_vector, panel, k % vectors % panel_vectors));
    }
  };

  // x86 can address three rows of A from one pointer: p, p + stride and p + 2 * stride. LLVM would rather compute each
  // pointer from the first on every step, so they pass through an empty piece of assembly, which it cannot see into.
  constexpr int kRowsPerPointer = 3;
  auto* opaque = llvm::InlineAsm::get(llvm::FunctionType::get(pointer, {pointer}, false), "", "=r,0", false);
  std::vector<llvm::AllocaInst*> row_pointers;
  for (int row = 0; row < rows; row += has_tables ? 1 : kRowsPerPointer) {
    Value* start = has_tables ? at(a, f.field(f.argument(kRowOffsets), row * sizeof(int64_t), f.getInt64Ty()))
                              : row_of(a, a_row_stride, row);
    row_pointers.push_back(f.variable(f.CreateCall(opaque, {start})));
  }
  llvm::AllocaInst* step_offset = f.variable(f.argument(kStepOffsets));
  const auto run_round = [&](int round) {
    // A later round hides its pointers too. LLVM then loads the operands again, and does not spill them in between.
    const auto current = [&](llvm::AllocaInst* at_step) {
      return round == 0 ? f.get(at_step) : f.CreateCall(opaque, {f.get(at_step)});
    };
    Value* panel = current(b);
    std::vector<Value*> weights(vectors);
    for (int v = 0; v < vectors; ++v) {
      Value* address =
          f.CreateConstGEP1_64(vector, row_of(panel, b_panel_stride, v / panel_vectors), v % panel_vectors);
      weights[v] = unpacked(f.load_lanes(vector, address), 1, round);
      if (widens) weights[v] = emit_elementwise(f, target, {ScalarOp::Cast, second, first}, {weights[v]});
    }
    const auto rows_at = mapped(row_pointers, current);
    for (int row = 0; row < rows; ++row) {
      Value* address = has_tables ? at(rows_at[row], f.CreateLoad(f.getInt64Ty(), f.get(step_offset)))
                                  : row_of(rows_at[row / kRowsPerPointer], a_row_stride, row % kRowsPerPointer);
      Value* x = unpacked(f.spread(f.load_lanes(word, address), lanes), 0, round);
      for (int v = 0; v < vectors; ++v) {
        llvm::AllocaInst* sum = sums[row * vectors + v];
        f.CreateStore(multiplier.multiply_add(f, target, x, weights[v], f.get(sum)), sum);
      }
    }
  };
  const auto step = [&] {
    // A block of several panels is alone in its tile, with nobody to fetch for.
    for (int line = 0; vectors <= panel_vectors && (line == 0 || line < vectors * target.vector_bytes / 2);
         line += kCacheLine) {
      f.prefetch(f.field_address(f.get(ahead), line), 2);
    }
    f.CreateStore(f.CreateGEP(f.getInt8Ty(), f.get(ahead), ahead_step), ahead);
    for (int round = 0; round < multiplier.rounds; ++round) run_round(round);
    f.CreateStore(at(f.get(b), b_depth_stride), b);
    if (has_tables) {
      f.CreateStore(f.field_address(f.get(step_offset), sizeof(int64_t)), step_offset);
    } else {
      for (llvm::AllocaInst* rows_at : row_pointers) f.CreateStore(at(f.get(rows_at), a_depth_stride), rows_at);
    }
  };
  // Unrolled, LLVM would move the loads of later steps up and run out of registers.
  llvm::AllocaInst* left = f.variable(depth);
  f.when(f.CreateIsNotNull(depth), [&] {
    f.repeat([&] {
      step();
      f.CreateStore(f.CreateSub(f.get(left), f.integer(1)), left);
      return f.CreateIsNotNull(f.get(left));
    });
  });
  // Adding at the end hides the wait for C, and sums long products in blocks, which is more accurate.
  f.when(f.CreateIsNotNull(accumulate), [&] {
    for_each_sum([&](llvm::AllocaInst* sum, Value* address) {
      Value* added = f.get(sum);
      Value* earlier = f.load_lanes(sum_vector, address);
      f.CreateStore(sums_floats ? f.CreateFAdd(added, earlier) : f.CreateAdd(added, earlier), sum);
    });
  });
  for_each_sum([&](llvm::AllocaInst* sum, Value* address) { f.store_lanes(f.get(sum), address); });
  f.CreateRetVoid();
}

}  // namespace

std::vector<llvm::Type*> block_parameters(llvm::Module& module) {
  llvm::Type* count = llvm::Type::getInt64Ty(module.getContext());
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  return {count,   pointer, count, pointer, count, pointer, count,  count,
          pointer, count,   count, count,   count, pointer, pointer};
}

int panels_of_wide_block(const schedule::Microkernel& microkernel, int rows, int vectors) {
  // Sums of bytes and codes wait for nothing, so only a lone row, which waits for memory, gains.
  if (vectors != microkernel.block.vectors || microkernel.is_ordered || microkernel.words_per_sum() > 1 ||
      (microkernel.multiplies_bytes_and_codes() && rows > 1))
    return 1;
  return static_cast<int>(runtime::GemmRoutines::panels_at_once(rows, vectors));
}

std::string block_function(int rows, int vectors) { return format("block_{}x{}", rows, vectors); }

void emit_gemm_blocks(llvm::Module& module, const Target& target, const MicrokernelRow& row,
                      const schedule::GemmShape& product, int vectors) {
  const auto emit = [&](int rows, int width) {
    if (product.records) return emit_record_block(module, target, row, *product.records, {rows, width});
    if (row.microkernel.is_ordered) return emit_ordered_block(module, target, row, rows, width);
    emit_block(module, target, row, rows, width, product.offset_tables.has_value());
  };
  for (int rows = 1; rows <= row.microkernel.block.rows; ++rows) {
    emit(rows, vectors);
    if (const int panels = panels_of_wide_block(row.microkernel, rows, vectors); panels > 1)
      emit(rows, panels * vectors);
  }
}

}  // namespace symfuse::codegen::cpu
