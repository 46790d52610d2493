#include "codegen/cpu/ordered_block.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <vector>

#include "base/algorithm.h"
#include "codegen/cpu/function_builder.h"
#include "codegen/cpu/gemm_block.h"
#include "runtime/cpu/step_order.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;

class OrderedBlock {
 public:
  OrderedBlock(FunctionBuilder& f, const Target& target, const MicrokernelRow& row, int rows, int vectors)
      : f_(f), target_(target), row_(row), rows_(rows), vectors_(vectors), lanes_(target.float_lanes()) {
    using namespace runtime::cpu;
    Value* room = f.CreateAnd(f.CreateAdd(f.argument(kDepth), f.integer(kOrderSpare + kOrderAlignment - 1)),
                              f.integer(-kOrderAlignment));
    order_ = f.variable(at(f.argument(kB), f.CreateNeg(room)));
    ahead_ = f.variable(f.argument(kAhead));
  }

  void emit() {
    const Multiplier& multiplier = row_.multiplier;
    const auto sums = variables(words());
    for_each_step([&](Value* step) {
      for (int round = 0; round < multiplier.rounds; ++round) {
        const auto unpack = [&](Value* packed, int operand) {
          return multiplier.unpack(f_, packed, row_.microkernel.operands[operand], round);
        };
        for_each_pair(step, unpack, [&](int k, Value* a, Value* b) {
          f_.CreateStore(multiplier.multiply_add(f_, target_, a, b, f_.get(sums[k])), sums[k]);
        });
      }
    });
    for_each_step([&](Value* step) {
      for_each_short_sum(step, [&](int k, Value* sum) { add(sums[k], multiplier.widen_short_sums(f_, sum)); });
    });
    for_each_place([&](int k, Value* place) { f_.store_lanes(f_.get(sums[k]), place); });

    // The registers now go to the 16-bit sums of a run, and the whole sums stay in memory.
    const auto short_sums = variables(llvm::FixedVectorType::get(f_.getInt16Ty(), 2 * lanes_));
    llvm::AllocaInst* length = f_.variable(next_entry());
    f_.when(f_.CreateIsNotNull(f_.get(length)), [&] {
      f_.repeat([&] {
        for_each_short_sum(next_step(), [&](int k, Value* sum) { f_.CreateStore(sum, short_sums[k]); });
        repeat_times(f_.CreateSub(f_.get(length), f_.integer(1)),
                     [&] { for_each_short_sum(next_step(), [&](int k, Value* sum) { add(short_sums[k], sum); }); });
        for_each_place([&](int k, Value* place) {
          Value* added = multiplier.widen_short_sums(f_, f_.get(short_sums[k]));
          f_.store_lanes(f_.CreateAdd(added, f_.load_lanes(words(), place)), place);
        });
        f_.CreateStore(next_entry(), length);
        return f_.CreateIsNotNull(f_.get(length));
      });
    });
    f_.CreateRetVoid();
  }

 private:
  // The arguments of a block.
  /// x86 addresses p, p + stride and p + 2 * stride with two registers.
  static constexpr int kRowsPerPointer = 3;

  llvm::Type* words() const { return llvm::FixedVectorType::get(f_.getInt32Ty(), lanes_); }
  Value* at(Value* base, Value* offset) { return f_.CreateGEP(f_.getInt32Ty(), base, offset); }
  void add(llvm::AllocaInst* sum, Value* term) { f_.CreateStore(f_.CreateAdd(f_.get(sum), term), sum); }

  std::vector<llvm::AllocaInst*> variables(llvm::Type* type) {
    return mapped(iota_range(0, rows_ * vectors_),
                  [&](int) { return f_.variable(llvm::Constant::getNullValue(type)); });
  }

  /// LLVM cannot see through this, so it keeps neither a pointer for each row nor operands from round to round.
  Value* hidden(Value* pointer) {
    auto* type = llvm::FunctionType::get(f_.getPtrTy(), {f_.getPtrTy()}, false);
    return f_.CreateCall(llvm::InlineAsm::get(type, "", "=r,0", true), {pointer});
  }

  std::vector<Value*> row_addresses(Value* first, Value* stride) {
    Value* bytes = f_.CreateMul(stride, f_.integer(schedule::kWordBytes));
    const auto after = [&](Value* base, int rows) {
      return f_.CreateGEP(f_.getInt8Ty(), base, f_.CreateMul(bytes, f_.integer(rows)));
    };
    std::vector<Value*> addresses;
    for (int row = 0; row < rows_; ++row) {
      const int later = row % kRowsPerPointer;
      addresses.push_back(later == 0 ? hidden(after(first, row)) : after(addresses[row - later], later));
    }
    return addresses;
  }

  Value* next_entry() {
    Value* place = f_.get(order_);
    f_.CreateStore(f_.field_address(place, sizeof(runtime::cpu::OrderEntry)), order_);
    return f_.CreateZExt(f_.load_lanes(f_.getInt16Ty(), place), f_.getInt64Ty());
  }

  Value* next_step() {
    for (int line = 0; line == 0 || line < vectors_ * target_.vector_bytes / 2; line += kCacheLine)
      f_.prefetch(f_.field_address(f_.get(ahead_), line), 2);
    f_.CreateStore(f_.CreateGEP(f_.getInt8Ty(), f_.get(ahead_), f_.argument(kAheadStep)), ahead_);
    return next_entry();
  }

  /// The count is at least 1.
  void repeat_times(Value* count, FunctionBuilder::Body body) {
    llvm::AllocaInst* left = f_.variable(count);
    f_.repeat([&] {
      body();
      f_.CreateStore(f_.CreateSub(f_.get(left), f_.integer(1)), left);
      return f_.CreateIsNotNull(f_.get(left));
    });
  }

  /// Walks the next list of the order.
  void for_each_step(llvm::function_ref<void(Value*)> body) {
    Value* count = next_entry();
    f_.when(f_.CreateIsNotNull(count), [&] { repeat_times(count, [&] { body(next_step()); }); });
  }

  /// Visits the words of both operands that each sum takes at this step.
  void for_each_pair(Value* step, llvm::function_ref<Value*(Value*, int)> unpack,
                     llvm::function_ref<void(int, Value*, Value*)> visit) {
    Value* panel = hidden(at(f_.argument(kB), f_.CreateMul(step, f_.argument(kBDepthStride))));
    const auto weights = mapped(iota_range(0, vectors_), [&](int v) {
      return unpack(f_.load_lanes(words(), at(panel, f_.integer(int64_t{v} * lanes_))), 1);
    });
    const auto rows =
        row_addresses(at(f_.argument(kA), f_.CreateMul(step, f_.argument(kADepthStride))), f_.argument(kARowStride));
    for (int row = 0; row < rows_; ++row) {
      Value* a = unpack(f_.spread(f_.load_lanes(f_.getInt32Ty(), rows[row]), lanes_), 0);
      for (int v = 0; v < vectors_; ++v) visit(row * vectors_ + v, a, weights[v]);
    }
  }

  void for_each_short_sum(Value* step, llvm::function_ref<void(int, Value*)> visit) {
    for_each_pair(
        step, [](Value* packed, int /*operand*/) { return packed; },
        [&](int k, Value* a, Value* b) { visit(k, row_.multiplier.short_sums(f_, a, b)); });
  }

  void for_each_place(llvm::function_ref<void(int, Value*)> visit) {
    const auto rows = row_addresses(f_.argument(kC), f_.argument(kCRowStride));
    for (int k = 0; k < rows_ * vectors_; ++k)
      visit(k, at(rows[k / vectors_], f_.integer(int64_t{k % vectors_} * lanes_)));
  }

  FunctionBuilder& f_;
  const Target& target_;
  const MicrokernelRow& row_;
  int rows_;
  int vectors_;
  int lanes_;
  llvm::AllocaInst* order_;
  llvm::AllocaInst* ahead_;
};

}  // namespace

void emit_ordered_block(llvm::Module& module, const Target& target, const MicrokernelRow& row, int rows, int vectors) {
  FunctionBuilder f(module, block_function(rows, vectors), block_parameters(module));
  OrderedBlock(f, target, row, rows, vectors).emit();
}

}  // namespace symfuse::codegen::cpu
