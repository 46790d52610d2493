#include "codegen/cpu/microkernels.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <vector>

#include "base/algorithm.h"
#include "base/format.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/function_builder.h"
#include "schedule/schedule.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;

/// The arithmetic of one step of a product, which may take several passes over the sums.
class Multiplier {
 public:
  Multiplier(FunctionBuilder& f, const Target& target, bool of_bytes) : f_(f), target_(target), of_bytes_(of_bytes) {
    if (!of_bytes || !target.features.covers({Feature::Avx512Vnni})) return;
    llvm::Function* function = f.GetInsertBlock()->getParent();
    function->addFnAttr("target-features", "+avx512vnni");
  }

  llvm::Type* element() const { return of_bytes_ ? f_.getInt32Ty() : f_.getFloatTy(); }
  /// Without an instruction for bytes, the even and the odd ones are multiplied as 16-bit numbers.
  int passes() const { return of_bytes_ && !target_.features.covers({Feature::Avx512Vnni}) ? 2 : 1; }

  Value* operand(Value* vector, int pass, bool is_signed) const {
    if (passes() == 1) return vector;
    Value* pairs = f_.CreateBitCast(vector, llvm::FixedVectorType::get(f_.getInt16Ty(), 2 * target_.float_lanes()));
    Value* high = pass == 0 ? f_.CreateShl(pairs, 8) : pairs;
    return is_signed ? f_.CreateAShr(high, 8) : f_.CreateLShr(high, 8);
  }

  Value* multiply_add(Value* x, Value* weights, Value* sum) const {
    if (!of_bytes_) return emit_fma(f_, target_, x, weights, sum);
    if (passes() == 1) return f_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpdpbusd_512, {}, {sum, x, weights});
    return f_.CreateAdd(sum, pair_products(x, weights));
  }

  Value* add(Value* a, Value* b) const { return of_bytes_ ? f_.CreateAdd(a, b) : f_.CreateFAdd(a, b); }

 private:
  Value* pair_products(Value* x, Value* weights) const {
    namespace intrinsic = llvm::Intrinsic;
    switch (target_.instruction_set) {
      case InstructionSet::X86Baseline: return f_.CreateIntrinsic(intrinsic::x86_sse2_pmadd_wd, {}, {x, weights});
      case InstructionSet::Avx2: return f_.CreateIntrinsic(intrinsic::x86_avx2_pmadd_wd, {}, {x, weights});
      case InstructionSet::Avx512: return f_.CreateIntrinsic(intrinsic::x86_avx512_pmaddw_d_512, {}, {x, weights});
      case InstructionSet::Neon: break;
    }
    // The product of an unsigned and a signed byte fits in 16 bits.
    return f_.CreateIntrinsic(llvm::FixedVectorType::get(f_.getInt32Ty(), target_.float_lanes()),
                              intrinsic::aarch64_neon_saddlp, {f_.CreateMul(x, weights)});
  }

  FunctionBuilder& f_;
  const Target& target_;
  bool of_bytes_;
};

void emit_block(llvm::Module& module, const Target& target, int rows, int vectors, bool of_bytes) {
  llvm::Type* count = llvm::Type::getInt64Ty(module.getContext());
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  FunctionBuilder f(module, block_function(rows, vectors),
                    {count, pointer, count, pointer, count, pointer, count, count, pointer, count, count});
  Value* depth = f.argument(0);
  Value* a = f.argument(1);
  Value* a_row_stride = f.argument(2);
  llvm::AllocaInst* b = f.variable(f.argument(3));
  Value* b_depth_stride = f.argument(4);
  Value* c = f.argument(5);
  Value* c_row_stride = f.argument(6);
  Value* accumulate = f.argument(7);
  llvm::AllocaInst* ahead = f.variable(f.argument(8));
  Value* ahead_step = f.argument(9);
  Value* a_depth_stride = f.argument(10);

  const int lanes = target.float_lanes();
  const Multiplier multiplier(f, target, of_bytes);
  llvm::Type* vector = llvm::FixedVectorType::get(multiplier.element(), lanes);
  const auto at = [&](Value* base, Value* offset) { return f.CreateGEP(multiplier.element(), base, offset); };
  const auto row_of = [&](Value* base, Value* stride, int row) {
    return at(base, f.CreateMul(stride, f.integer(row)));
  };
  std::vector<llvm::AllocaInst*> sums(static_cast<size_t>(rows) * vectors);
  for (auto& sum : sums) sum = f.variable(llvm::Constant::getNullValue(vector));
  const auto for_each_sum = [&](const auto& visit) {
    for (int k = 0; k < rows * vectors; ++k)
      visit(sums[k], at(row_of(c, c_row_stride, k / vectors), f.integer(int64_t{k % vectors} * lanes)));
  };

  // One pointer serves three rows through scaled addressing. Hidden from LLVM, it is not derived from another
  // at each step.
  constexpr int kRowsPerPointer = 3;
  auto* opaque = llvm::InlineAsm::get(llvm::FunctionType::get(pointer, {pointer}, false), "", "=r,0", false);
  std::vector<llvm::AllocaInst*> row_pointers;
  for (int row = 0; row < rows; row += kRowsPerPointer)
    row_pointers.push_back(f.variable(f.CreateCall(opaque, {row_of(a, a_row_stride, row)})));
  const auto run_pass = [&](int pass) {
    // Hidden again, the operands are loaded again, and need not be kept in registers since the pass before.
    const auto current = [&](llvm::AllocaInst* at_step) {
      return pass == 0 ? f.get(at_step) : f.CreateCall(opaque, {f.get(at_step)});
    };
    Value* panel = current(b);
    std::vector<Value*> weights(vectors);
    for (int v = 0; v < vectors; ++v) {
      weights[v] = multiplier.operand(f.load_lanes(vector, at(panel, f.integer(int64_t{v} * lanes))), pass, true);
    }
    const auto rows_at = mapped(row_pointers, current);
    for (int row = 0; row < rows; ++row) {
      Value* address = row_of(rows_at[row / kRowsPerPointer], a_row_stride, row % kRowsPerPointer);
      Value* x = multiplier.operand(f.spread(f.load_lanes(multiplier.element(), address), lanes), pass, false);
      for (int v = 0; v < vectors; ++v) {
        llvm::AllocaInst* sum = sums[row * vectors + v];
        f.CreateStore(multiplier.multiply_add(x, weights[v], f.get(sum)), sum);
      }
    }
  };
  const auto step = [&] {
    for (int line = 0; line == 0 || line < vectors * target.vector_bytes / 2; line += kCacheLine) {
      f.prefetch(f.field_address(f.get(ahead), line), 2);
    }
    f.CreateStore(f.CreateGEP(f.getInt8Ty(), f.get(ahead), ahead_step), ahead);
    for (int pass = 0; pass < multiplier.passes(); ++pass) run_pass(pass);
    f.CreateStore(at(f.get(b), b_depth_stride), b);
    for (llvm::AllocaInst* rows_at : row_pointers) f.CreateStore(at(f.get(rows_at), a_depth_stride), rows_at);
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
      f.CreateStore(multiplier.add(f.get(sum), f.load_lanes(vector, address)), sum);
    });
  });
  for_each_sum([&](llvm::AllocaInst* sum, Value* address) { f.store_lanes(f.get(sum), address); });
  f.CreateRetVoid();
}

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

std::string block_function(int rows, int vectors) { return format("block_{}x{}", rows, vectors); }

void emit_matmul_blocks(llvm::Module& module, const Target& target, int vectors, bool of_bytes) {
  for (int rows = 1; rows <= schedule::register_block(target).rows; ++rows) {
    emit_block(module, target, rows, vectors, of_bytes);
  }
}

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
