#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string_view>

namespace symfuse::codegen::cpu {

constexpr int kCacheLine = 64;

/// An IRBuilder inside one function that returns nothing, with structured control flow. Variables are stack slots,
/// which LLVM turns into registers.
class FunctionBuilder : public llvm::IRBuilder<> {
 public:
  using Body = llvm::function_ref<void()>;

  FunctionBuilder(llvm::Module& module, std::string_view name, llvm::ArrayRef<llvm::Type*> parameters);

  llvm::Value* argument(unsigned position) const { return function_->getArg(position); }
  llvm::Value* integer(int64_t value) { return getInt64(value); }
  llvm::Value* smaller(llvm::Value* a, llvm::Value* b) { return extreme(llvm::Intrinsic::smin, a, b); }
  llvm::Value* larger(llvm::Value* a, llvm::Value* b) { return extreme(llvm::Intrinsic::smax, a, b); }
  /// a / b, for 0 <= a < 2^53 and b > 0, as counts and positions in memory are. Doubles give the exact floor of those.
  llvm::Value* small_quotient(llvm::Value* a, llvm::Value* b);

  llvm::AllocaInst* slot(llvm::Type* type);
  llvm::AllocaInst* variable(llvm::Value* initial);
  llvm::Value* get(llvm::AllocaInst* variable) { return CreateLoad(variable->getAllocatedType(), variable); }
  /// The field of a struct at this offset in bytes.
  llvm::Value* field_address(llvm::Value* base, size_t offset) { return CreateConstGEP1_64(getInt8Ty(), base, offset); }
  llvm::Value* field(llvm::Value* base, size_t offset, llvm::Type* type) {
    return CreateLoad(type, field_address(base, offset));
  }

  void when(llvm::Value* condition, Body body, Body otherwise = {});
  void rarely(llvm::Value* condition, Body body);
  /// Runs the body, and again for as long as it returns true.
  void repeat(llvm::function_ref<llvm::Value*()> body);
  /// begin, begin + step, ... below end.
  void for_range(llvm::Value* begin, llvm::Value* end, int64_t step, llvm::function_ref<void(llvm::Value*)> body);

  /// The value in every lane; a vector stays as it is.
  llvm::Value* spread(llvm::Value* value, int lanes);
  /// 0, step, 2 * step, ...
  llvm::Constant* lane_numbers(llvm::Type* type, int lanes, int64_t step = 1);
  /// True in the lanes below `count`, which may be any size.
  llvm::Value* first_lanes(llvm::Value* count, int lanes);
  /// With a null mask, of all lanes. Other lanes read as 0.
  llvm::Value* load_lanes(llvm::Type* vector, llvm::Value* address, llvm::Value* mask = nullptr);
  void store_lanes(llvm::Value* value, llvm::Value* address, llvm::Value* mask = nullptr);
  /// Into the cache of this level.
  void prefetch(llvm::Value* address, int level);

 private:
  llvm::BasicBlock* block() { return llvm::BasicBlock::Create(getContext(), "", function_); }
  llvm::Value* extreme(llvm::Intrinsic::ID which, llvm::Value* a, llvm::Value* b);

  llvm::Function* function_;
};

}  // namespace symfuse::codegen::cpu
