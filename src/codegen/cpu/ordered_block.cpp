#include "codegen/cpu/ordered_block.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <functional>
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
    weights_ = f.variable(f.argument(kB));
    a_step_bytes_ = f.CreateMul(f.argument(kADepthStride), f.integer(schedule::kWordBytes));
    for (int row = 0; row < rows; ++row)
      a_rows_.push_back(hidden(at(f.argument(kA), f.CreateMul(f.argument(kARowStride), f.integer(row)))));
  }

  void emit() {
    const Multiplier& multiplier = row_.multiplier;
    const auto sums = variables(words());
    Value* first_length = next_entry();
    f_.when(f_.CreateIsNotNull(first_length), [&] {
      const auto run = sum_run(first_length);
      for (size_t k = 0; k < sums.size(); ++k) f_.CreateStore(run(k), sums[k]);
    });
    for_each_step(
        [&] { for_each_short_sum([&](int k, Value* sum) { add(sums[k], multiplier.widen_short_sums(f_, sum)); }); });
    for_each_step([&] { add_widened_step(sums); });
    for_each_place([&](int k, Value* place) { f_.store_lanes(f_.get(sums[k]), place); });

    // The registers now go to the 16-bit sums of a run, and the whole sums stay in memory.
    llvm::AllocaInst* length = f_.variable(next_entry());
    f_.when(f_.CreateIsNotNull(f_.get(length)), [&] {
      f_.repeat([&] {
        const auto run = sum_run(f_.get(length));
        for_each_place([&](int k, Value* place) {
          Value* added = run(k);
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

  struct Step {
    Value* a_offset;  // in bytes
    Value* weights;
  };

  llvm::Type* words() const { return llvm::FixedVectorType::get(f_.getInt32Ty(), lanes_); }
  Value* at(Value* base, Value* offset) { return f_.CreateGEP(f_.getInt32Ty(), base, offset); }
  void add(llvm::AllocaInst* sum, Value* term) { f_.CreateStore(f_.CreateAdd(f_.get(sum), term), sum); }

  std::vector<llvm::AllocaInst*> variables(llvm::Type* type) {
    return mapped(iota_range(0, rows_ * vectors_),
                  [&](int) { return f_.variable(llvm::Constant::getNullValue(type)); });
  }

  /// LLVM cannot see through this, so it neither derives one address from another nor keeps what it has loaded.
  Value* hidden(Value* address) {
    auto* type = llvm::FunctionType::get(address->getType(), {address->getType()}, false);
    return f_.CreateCall(llvm::InlineAsm::get(type, "", "=r,0", true), {address});
  }

  Value* next_entry() {
    Value* place = f_.get(order_);
    f_.CreateStore(f_.field_address(place, sizeof(runtime::cpu::OrderEntry)), order_);
    return f_.CreateZExt(f_.load_lanes(f_.getInt16Ty(), place), f_.getInt64Ty());
  }

  Step next_step() {
    const Step step{f_.CreateMul(next_entry(), a_step_bytes_), f_.get(weights_)};
    f_.CreateStore(at(step.weights, f_.argument(kBDepthStride)), weights_);
    return step;
  }

  void prefetch_for(Value* steps) {
    f_.prefetch(f_.get(ahead_), 2);
    f_.CreateStore(f_.CreateGEP(f_.getInt8Ty(), f_.get(ahead_), f_.CreateMul(f_.argument(kAheadStep), steps)), ahead_);
  }

  /// Where the order will stand after so many steps.
  Value* end_of(Value* steps) { return f_.CreateGEP(f_.getInt16Ty(), f_.get(order_), steps); }

  void repeat_until(Value* end, FunctionBuilder::Body take_step) {
    const auto is_unfinished = [&] { return f_.CreateICmpNE(f_.get(order_), end); };
    f_.when(is_unfinished(), [&] {
      f_.repeat([&] {
        take_step();
        f_.CreateStore(hidden(f_.get(order_)), order_);
        return is_unfinished();
      });
    });
  }

  /// Walks the next list of the order.
  void for_each_step(FunctionBuilder::Body take_step) {
    repeat_until(end_of(next_entry()), [&] {
      prefetch_for(f_.integer(1));
      take_step();
    });
  }

  /// Takes a run of at least one step. The result widens one of its sums.
  std::function<Value*(size_t)> sum_run(Value* length) {
    const auto sums = variables(llvm::FixedVectorType::get(f_.getInt16Ty(), 2 * lanes_));
    Value* end = end_of(length);
    prefetch_for(length);
    for_each_short_sum([&](int k, Value* sum) { f_.CreateStore(sum, sums[k]); });
    repeat_until(end, [&] { for_each_short_sum([&](int k, Value* sum) { add(sums[k], sum); }); });
    return [this, sums](size_t k) { return row_.multiplier.widen_short_sums(f_, f_.get(sums[k])); };
  }

  /// Visits the words of both operands that each sum takes at this step.
  void for_each_pair(const Step& step, llvm::function_ref<Value*(Value*, int)> unpack,
                     llvm::function_ref<void(int, Value*, Value*)> visit) {
    const auto weights = mapped(iota_range(0, vectors_), [&](int v) {
      return unpack(f_.load_lanes(words(), at(step.weights, f_.integer(int64_t{v} * lanes_))), 1);
    });
    for (int row = 0; row < rows_; ++row) {
      Value* word = f_.load_lanes(f_.getInt32Ty(), f_.CreateGEP(f_.getInt8Ty(), a_rows_[row], step.a_offset));
      Value* a = unpack(f_.spread(word, lanes_), 0);
      for (int v = 0; v < vectors_; ++v) visit(row * vectors_ + v, a, weights[v]);
    }
  }

  void for_each_short_sum(llvm::function_ref<void(int, Value*)> visit) {
    for_each_pair(
        next_step(), [](Value* packed, int /*operand*/) { return packed; },
        [&](int k, Value* a, Value* b) { visit(k, row_.multiplier.short_sums(f_, a, b)); });
  }

  void add_widened_step(const std::vector<llvm::AllocaInst*>& sums) {
    const Multiplier& multiplier = row_.multiplier;
    const Step step = next_step();
    for (int round = 0; round < multiplier.rounds; ++round) {
      const auto unpack = [&](Value* packed, int operand) {
        return multiplier.unpack(f_, packed, row_.microkernel.operands[operand], round);
      };
      for_each_pair({hidden(step.a_offset), hidden(step.weights)}, unpack, [&](int k, Value* a, Value* b) {
        f_.CreateStore(pinned(multiplier.multiply_add(f_, target_, a, b, f_.get(sums[k]))), sums[k]);
      });
    }
  }

  /// Keeps LLVM from adding up the rounds first, for which it lacks the registers.
  Value* pinned(Value* sum) {
    return f_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(words(), {words()}, false), "", "=v,0", true),
                         {sum});
  }

  void for_each_place(llvm::function_ref<void(int, Value*)> visit) {
    Value* first = nullptr;
    for (int row = 0; row < rows_; ++row) {
      const auto rows_on = [&](Value* base, int rows) {
        return at(base, f_.CreateMul(f_.argument(kCRowStride), f_.integer(rows)));
      };
      if (row % kRowsPerPointer == 0) first = hidden(rows_on(f_.argument(kC), row));
      for (int v = 0; v < vectors_; ++v)
        visit(row * vectors_ + v, at(rows_on(first, row % kRowsPerPointer), f_.integer(int64_t{v} * lanes_)));
    }
  }

  FunctionBuilder& f_;
  const Target& target_;
  const MicrokernelRow& row_;
  int rows_;
  int vectors_;
  int lanes_;
  llvm::AllocaInst* order_;
  llvm::AllocaInst* ahead_;
  llvm::AllocaInst* weights_;
  Value* a_step_bytes_;
  std::vector<Value*> a_rows_;
};

}  // namespace

void emit_ordered_block(llvm::Module& module, const Target& target, const MicrokernelRow& row, int rows, int vectors) {
  FunctionBuilder f(module, block_function(rows, vectors), block_parameters(module));
  OrderedBlock(f, target, row, rows, vectors).emit();
}

}  // namespace symfuse::codegen::cpu
