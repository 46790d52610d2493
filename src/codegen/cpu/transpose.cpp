#include "codegen/cpu/transpose.h"

#include <llvm/IR/Module.h>

#include <vector>

#include "codegen/cpu/function_builder.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;

/// Swaps ever larger squares across the diagonal.
void transpose_in_registers(FunctionBuilder& f, std::vector<Value*>& rows) {
  const int lanes = static_cast<int>(rows.size());
  for (int size = 1; size < lanes; size *= 2) {
    std::vector<int> low(lanes);
    std::vector<int> high(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      low[lane] = (lane & size) != 0 ? lanes + lane - size : lane;
      high[lane] = low[lane] + size;
    }
    for (int row = 0; row < lanes; ++row) {
      if ((row & size) != 0) continue;
      Value* first = rows[row];
      rows[row] = f.CreateShuffleVector(first, rows[row + size], low);
      rows[row + size] = f.CreateShuffleVector(first, rows[row + size], high);
    }
  }
}

}  // namespace

void emit_transpose(llvm::Module& module, const Target& target) {
  llvm::Type* count = llvm::Type::getInt64Ty(module.getContext());
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  FunctionBuilder f(module, kTransposeFunction, {pointer, count, pointer, count, count, count});
  const int lanes = target.float_lanes();
  llvm::Type* vector = llvm::FixedVectorType::get(f.getFloatTy(), lanes);
  const auto at = [&](unsigned array, Value* major, int more, Value* minor) {
    Value* offset = f.CreateAdd(f.CreateMul(f.CreateAdd(major, f.integer(more)), f.argument(array + 1)), minor);
    return f.CreateGEP(f.getFloatTy(), f.argument(array), offset);
  };
  f.for_range(f.integer(0), f.argument(5), lanes, [&](Value* column) {
    f.for_range(f.integer(0), f.argument(4), lanes, [&](Value* row) {
      Value* rows_left = f.CreateSub(f.argument(4), row);
      Value* columns_left = f.CreateSub(f.argument(5), column);
      std::vector<Value*> block(lanes);
      const auto whole = [&] {
        for (int k = 0; k < lanes; ++k) block[k] = f.load_lanes(vector, at(0, column, k, row));
        transpose_in_registers(f, block);
        for (int k = 0; k < lanes; ++k) f.store_lanes(block[k], at(2, row, k, column));
      };
      const auto partial = [&] {
        Value* row_mask = f.first_lanes(rows_left, lanes);
        Value* column_mask = f.first_lanes(columns_left, lanes);
        for (int k = 0; k < lanes; ++k) {
          llvm::AllocaInst* line = f.variable(llvm::Constant::getNullValue(vector));
          f.when(f.CreateICmpSLT(f.integer(k), columns_left),
                 [&] { f.CreateStore(f.load_lanes(vector, at(0, column, k, row), row_mask), line); });
          block[k] = f.get(line);
        }
        transpose_in_registers(f, block);
        for (int k = 0; k < lanes; ++k) {
          f.when(f.CreateICmpSLT(f.integer(k), rows_left),
                 [&] { f.store_lanes(block[k], at(2, row, k, column), column_mask); });
        }
      };
      f.when(f.CreateICmpSGE(f.smaller(rows_left, columns_left), f.integer(lanes)), whole, partial);
    });
  });
  f.CreateRetVoid();
}

}  // namespace symfuse::codegen::cpu
