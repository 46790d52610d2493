#include "codegen/cpu/function_builder.h"

#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

namespace symfuse::codegen::cpu {

FunctionBuilder::FunctionBuilder(llvm::Module& module, std::string_view name, llvm::ArrayRef<llvm::Type*> parameters)
    : IRBuilder(module.getContext()),
      function_(llvm::Function::Create(llvm::FunctionType::get(getVoidTy(), parameters, false),
                                       llvm::Function::ExternalLinkage, llvm::StringRef(name), module)) {
  SetInsertPoint(block());
}

llvm::Value* FunctionBuilder::extreme(llvm::Intrinsic::ID which, llvm::Value* a, llvm::Value* b) {
  // The builder folds a choice between constants, but no intrinsic.
  if (llvm::isa<llvm::Constant>(a) && llvm::isa<llvm::Constant>(b))
    return CreateSelect(CreateICmp(llvm::MinMaxIntrinsic::getPredicate(which), a, b), a, b);
  return CreateBinaryIntrinsic(which, a, b);
}

llvm::Value* FunctionBuilder::small_quotient(llvm::Value* a, llvm::Value* b) {
  llvm::Type* real = a->getType()->getWithNewType(getDoubleTy());
  // A constant stays an integer, which shared code can take as a parameter.
  const auto as_real = [&](llvm::Value* number) {
    return CreateSIToFP(llvm::isa<llvm::ConstantInt>(number) ? CreateFreeze(number) : number, real);
  };
  llvm::Value* dividend = as_real(a);
  return CreateFreeze(CreateFPToSI(CreateFDiv(dividend, as_real(b)), a->getType()));
}

llvm::AllocaInst* FunctionBuilder::slot(llvm::Type* type) {
  llvm::BasicBlock& entry = function_->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

llvm::AllocaInst* FunctionBuilder::variable(llvm::Value* initial) {
  llvm::AllocaInst* result = slot(initial->getType());
  CreateStore(initial, result);
  return result;
}

void FunctionBuilder::when(llvm::Value* condition, Body body, Body otherwise) {
  llvm::BasicBlock* taken = block();
  llvm::BasicBlock* other = otherwise ? block() : nullptr;
  llvm::BasicBlock* after = block();
  CreateCondBr(condition, taken, otherwise ? other : after);
  SetInsertPoint(taken);
  body();
  CreateBr(after);
  if (otherwise) {
    SetInsertPoint(other);
    otherwise();
    CreateBr(after);
  }
  SetInsertPoint(after);
}

void FunctionBuilder::rarely(llvm::Value* condition, Body body) {
  llvm::BasicBlock* before = GetInsertBlock();
  when(condition, body);
  before->getTerminator()->setMetadata(llvm::LLVMContext::MD_prof,
                                       llvm::MDBuilder(getContext()).createUnlikelyBranchWeights());
}

void FunctionBuilder::repeat(llvm::function_ref<llvm::Value*()> body) {
  llvm::BasicBlock* top = block();
  CreateBr(top);
  SetInsertPoint(top);
  llvm::Value* again = body();
  llvm::BasicBlock* after = block();
  CreateCondBr(again, top, after);
  SetInsertPoint(after);
}

void FunctionBuilder::for_range(llvm::Value* begin, llvm::Value* end, int64_t step,
                                llvm::function_ref<void(llvm::Value*)> body) {
  const auto* first = llvm::dyn_cast<llvm::ConstantInt>(begin);
  const auto* last = llvm::dyn_cast<llvm::ConstantInt>(end);
  if (first != nullptr && last != nullptr && last->getSExtValue() - first->getSExtValue() <= step) {
    if (first->getSExtValue() < last->getSExtValue()) body(begin);
    return;
  }
  when(CreateICmpSLT(begin, end), [&] {
    llvm::BasicBlock* before = GetInsertBlock();
    repeat([&] {
      llvm::PHINode* index = CreatePHI(getInt64Ty(), 2);
      index->addIncoming(begin, before);
      body(index);
      llvm::Value* next = CreateNSWAdd(index, integer(step));
      index->addIncoming(next, GetInsertBlock());
      return CreateICmpSLT(next, end);
    });
  });
}

llvm::Value* FunctionBuilder::spread(llvm::Value* value, int lanes) {
  return value->getType()->isVectorTy() ? value : CreateVectorSplat(lanes, value);
}

llvm::Constant* FunctionBuilder::lane_numbers(llvm::Type* type, int lanes, int64_t step) {
  llvm::SmallVector<llvm::Constant*, 64> numbers;
  for (int lane = 0; lane < lanes; ++lane) numbers.push_back(llvm::ConstantInt::getSigned(type, lane * step));
  return llvm::ConstantVector::get(numbers);
}

llvm::Value* FunctionBuilder::first_lanes(llvm::Value* count, int lanes) {
  llvm::Value* bounded = CreateTrunc(larger(smaller(count, integer(lanes)), integer(0)), getInt32Ty());
  return CreateICmpSLT(lane_numbers(getInt32Ty(), lanes), spread(bounded, lanes));
}

llvm::Value* FunctionBuilder::load_lanes(llvm::Type* vector, llvm::Value* address, llvm::Value* mask) {
  if (mask == nullptr) return CreateAlignedLoad(vector, address, llvm::Align(1));
  return CreateMaskedLoad(vector, address, llvm::Align(1), mask, llvm::Constant::getNullValue(vector));
}

void FunctionBuilder::store_lanes(llvm::Value* value, llvm::Value* address, llvm::Value* mask) {
  if (mask == nullptr) {
    CreateAlignedStore(value, address, llvm::Align(1));
  } else {
    CreateMaskedStore(value, address, llvm::Align(1), mask);
  }
}

void FunctionBuilder::prefetch(llvm::Value* address, int level) {
  CreateIntrinsic(llvm::Intrinsic::prefetch, {getPtrTy()}, {address, getInt32(0), getInt32(4 - level), getInt32(1)});
}

}  // namespace symfuse::codegen::cpu
