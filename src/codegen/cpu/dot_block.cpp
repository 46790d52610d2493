#include "codegen/cpu/dot_block.h"

#include <llvm/IR/Module.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "base/algorithm.h"
#include "base/format.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/function_builder.h"
#include "runtime/kernel_abi.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;

/// A short vector whose lane k is the total of the lanes of sums[k]. There are a power of two of those.
Value* totals_of_lanes(FunctionBuilder& f, std::vector<Value*> sums, int lanes) {
  const int count = count_of(sums);
  for (int distance = 1; distance < count; distance *= 2) {
    const auto own =
        mapped(iota_range(0, lanes), [&](int lane) { return lane + ((lane & distance) != 0 ? lanes : 0); });
    const auto partners = mapped(own, [&](int place) { return place ^ distance; });
    for (int k = 0; k < count; k += 2 * distance) {
      sums[k] = f.CreateFAdd(f.CreateShuffleVector(sums[k], sums[k + distance], own),
                             f.CreateShuffleVector(sums[k], sums[k + distance], partners));
    }
  }
  Value* totals = sums[0];
  for (int length = lanes; length > count; length /= 2) {
    totals = f.CreateFAdd(f.CreateShuffleVector(totals, iota_range(0, length / 2)),
                          f.CreateShuffleVector(totals, iota_range(length / 2, length)));
  }
  return totals;
}

void emit_dot_block(llvm::Module& module, const Target& target, int rows) {
  llvm::Type* count = llvm::Type::getInt64Ty(module.getContext());
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  FunctionBuilder f(module, dot_function(rows), {count, pointer, count, pointer, count, count, pointer, count, count});
  Value* depth = f.argument(0);
  Value* columns = f.argument(5);
  Value* ahead = f.argument(8);
  const int lanes = target.float_lanes();
  constexpr int kOperandRegisters = 4;
  const int width = static_cast<int>(std::bit_floor<unsigned>(
      std::min({(target.vector_registers - kOperandRegisters) / rows, lanes, runtime::GemmRoutines::kBusySums})));
  llvm::Type* vector = llvm::FixedVectorType::get(f.getFloatTy(), lanes);
  const auto at = [&](Value* base, Value* offset) { return f.CreateGEP(f.getFloatTy(), base, offset); };
  // Each array is followed by its stride.
  const auto line_of = [&](unsigned array, Value* line) {
    return at(f.argument(array), f.CreateMul(line, f.argument(array + 1)));
  };
  const auto a = mapped(iota_range(0, rows), [&](int row) { return line_of(1, f.integer(row)); });
  Value* whole_vectors = f.CreateAnd(depth, f.integer(-lanes));

  f.for_range(f.integer(0), columns, width, [&](Value* column) {
    // Past the last column that one is taken again, and its sums go into the padding of C.
    const auto b = mapped(iota_range(0, width), [&](int k) {
      return line_of(3, f.smaller(f.CreateAdd(column, f.integer(k)), f.CreateSub(columns, f.integer(1))));
    });
    std::vector<std::vector<llvm::AllocaInst*>> sums(rows, std::vector<llvm::AllocaInst*>(width));
    for (auto& row : sums) std::ranges::generate(row, [&] { return f.variable(llvm::Constant::getNullValue(vector)); });
    const auto step = [&](Value* done, Value* mask) {
      const auto x = mapped(a, [&](Value* row) { return f.load_lanes(vector, at(row, done), mask); });
      for (int k = 0; k < width; ++k) {
        Value* y = f.load_lanes(vector, at(b[k], done), mask);
        f.prefetch(at(b[k], f.CreateAdd(done, ahead)), 2);
        for (int row = 0; row < rows; ++row)
          f.CreateStore(emit_fma(f, target, x[row], y, f.get(sums[row][k])), sums[row][k]);
      }
    };
    f.for_range(f.integer(0), whole_vectors, lanes, [&](Value* done) { step(done, nullptr); });
    f.rarely(f.CreateICmpNE(whole_vectors, depth),
             [&] { step(whole_vectors, f.first_lanes(f.CreateSub(depth, whole_vectors), lanes)); });
    for (int row = 0; row < rows; ++row) {
      const auto parts = mapped(sums[row], [&](llvm::AllocaInst* sum) { return f.get(sum); });
      f.store_lanes(totals_of_lanes(f, parts, lanes), at(line_of(6, f.integer(row)), column));
    }
  });
  f.CreateRetVoid();
}

}  // namespace

std::string dot_function(int rows) { return format("dots_{}", rows); }

void emit_dot_blocks(llvm::Module& module, const Target& target) {
  for (int rows = 1; rows <= runtime::SharedRoutines::kMostDotRows; ++rows) emit_dot_block(module, target, rows);
}

}  // namespace symfuse::codegen::cpu
