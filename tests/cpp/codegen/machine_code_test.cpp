#include <gtest/gtest.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/Compiler.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#if LLVM_ADDRESS_SANITIZER_BUILD
#include <sanitizer/lsan_interface.h>
#endif

#include "base/error.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/elementwise_kernel.h"

namespace symfuse::codegen::cpu {
namespace {

llvm::Function* define(llvm::Module& module, const std::string& name, llvm::ArrayRef<llvm::Type*> parameters) {
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()), parameters, false);
  llvm::Function* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  llvm::BasicBlock::Create(module.getContext(), "", function);
  return function;
}

void define_loop(llvm::Module& module, const Target& target, const std::string& name, const ElementwiseLoop& loop) {
  llvm::LLVMContext& context = module.getContext();
  llvm::IRBuilder<> builder(context);
  llvm::Type* pointer = builder.getPtrTy();
  llvm::Function* function = define(module, name, {builder.getInt64Ty(), pointer, pointer, pointer, pointer});
  llvm::BasicBlock* body = llvm::BasicBlock::Create(context, "", function);
  llvm::BasicBlock* exit = llvm::BasicBlock::Create(context, "", function);
  builder.SetInsertPoint(&function->getEntryBlock());
  builder.CreateBr(body);
  builder.SetInsertPoint(body);
  llvm::PHINode* index = builder.CreatePHI(builder.getInt64Ty(), 2);

  const auto in_memory = [&](DType type) {
    llvm::Type* element = register_type(context, type == DType::Bool ? DType::UInt8 : type);
    return loop.lanes == 1 ? element : llvm::FixedVectorType::get(element, loop.lanes);
  };
  const auto address = [&](int argument, DType type) {
    return builder.CreateGEP(in_memory(type)->getScalarType(), function->getArg(argument), index);
  };
  const TypedOp op = loop.function;
  llvm::SmallVector<llvm::Value*> operands;
  for (int position = 0; position < info(op.op).arity; ++position) {
    const DType type = op.op == ScalarOp::Select && position == 0 ? DType::Bool : op.operand;
    llvm::Value* value = builder.CreateAlignedLoad(in_memory(type), address(2 + position, type), llvm::Align(1));
    operands.push_back(type == DType::Bool ? builder.CreateIsNotNull(value) : value);
  }
  if (loop.constant) {
    llvm::Value* constant = scalar_constant(context, *loop.constant, op.operand);
    operands[1] = loop.lanes == 1 ? constant : builder.CreateVectorSplat(loop.lanes, constant);
  }
  llvm::Value* result = emit_elementwise(builder, target, op, operands);
  if (op.result == DType::Bool) result = builder.CreateZExt(result, in_memory(op.result));
  builder.CreateAlignedStore(result, address(1, op.result), llvm::Align(1));

  llvm::Value* next = builder.CreateAdd(index, builder.getInt64(loop.lanes));
  index->addIncoming(builder.getInt64(0), &function->getEntryBlock());
  index->addIncoming(next, body);
  builder.CreateCondBr(builder.CreateICmpSLT(next, function->getArg(0)), body, exit);
  builder.SetInsertPoint(exit);
  builder.CreateRetVoid();
}

}  // namespace

std::vector<Target> all_targets() {
  return {target_named("x86-64"), target_named("avx2"), target_named("avx512"), target_named("neon")};
}

std::vector<Target> runnable_targets() {
  std::vector<Target> targets = all_targets();
  std::erase_if(targets, [](const Target& target) { return !host_can_run(target.instruction_set); });
  return targets;
}

ModuleBuilder module_of(const Target& target, std::vector<ElementwiseLoop> loops) {
  return [target, loops = std::move(loops)](llvm::Module& module) {
    for (size_t index = 0; index < loops.size(); ++index) {
      define_loop(module, target, format("loop{}", index), loops[index]);
    }
  };
}

void ElementwiseKernels::run(size_t loop, int64_t count, void* results, const void* a, const void* b,
                             const void* c) const {
  using Loop = void (*)(int64_t, void*, const void*, const void*, const void*);
  reinterpret_cast<Loop>(object_.address_of(format("loop{}", loop)))(count, results, a, b, c);
}

namespace {

ElementwiseLoop on_floats(ScalarOp op, int lanes) { return {{op, DType::Float32, DType::Float32}, lanes}; }

/// Needs a constant pool and an outside function.
bool compiles_and_runs() {
  const ElementwiseKernels kernels(host_target(), {on_floats(ScalarOp::Exp, 1), on_floats(ScalarOp::Cosh, 1)});
  const float zero = 0;
  float results[2] = {};
  for (size_t loop = 0; loop < 2; ++loop) kernels.run(loop, 1, &results[loop], &zero, nullptr);
  return results[0] == 1 && results[1] == 1;
}

TEST(MachineCode, EachTargetUsesItsWholeRegisters) {
  for (const auto& [name, instruction] :
       {std::pair{"x86-64", "addps\t%xmm"}, {"avx2", "%ymm"}, {"avx512", "%zmm"}, {"neon", ".4s"}}) {
    const Target target = target_named(name);
    const std::string text = compile_assembly(target, module_of(target, {on_floats(ScalarOp::Add, 64)}));
    EXPECT_NE(text.find(instruction), std::string::npos) << text;
  }
}

TEST(MachineCode, ThreadsAndRepeatsGiveTheSameBytes) {
  const auto compile = [] {
    return compile_object(host_target(), module_of(host_target(), {on_floats(ScalarOp::Erf, 32)}));
  };
  std::vector<std::string> objects(4);
  std::vector<std::thread> threads;
  for (std::string& object : objects) {
    threads.emplace_back([&] {
      EXPECT_TRUE(compiles_and_runs());
      object = compile();
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::string& object : objects) EXPECT_EQ(object, compile());
}

TEST(MachineCode, WorksAfterFork) {
  ASSERT_TRUE(compiles_and_runs());
  const pid_t child = fork();
  if (child == 0) _exit(compiles_and_runs() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(MachineCode, AnInstructionThatTheTargetLacksIsAnError) {
#if LLVM_ADDRESS_SANITIZER_BUILD
  const __lsan::ScopedDisabler leaks_allowed;  // LLVM frees nothing when an exception passes through it
#endif
  const ModuleBuilder avx512 = module_of(target_named("avx512"), {on_floats(ScalarOp::Exp, 16)});
  for (int repeat = 0; repeat < 2; ++repeat) EXPECT_THROW(compile_object(target_named("x86-64"), avx512), Error);
  EXPECT_TRUE(compiles_and_runs());
}

TEST(LoadedObject, RefusesWhatItCannotRun) {
  EXPECT_THROW(LoadedObject(""), Error);
  EXPECT_THROW(LoadedObject(std::string(200, 'x')), Error);
  const Target foreign = target_named(host_can_run(InstructionSet::Neon) ? "avx2" : "neon");
  EXPECT_THROW(ElementwiseKernels(foreign, {on_floats(ScalarOp::Add, 1)}), Error);
  EXPECT_THROW(ElementwiseKernels(host_target(), {on_floats(ScalarOp::Add, 1)}).run(1, 1, {}, {}, {}), Error);

  const std::string calls_getpid = compile_object(host_target(), [](llvm::Module& module) {
    llvm::IRBuilder<> builder(&define(module, "kernel", {})->getEntryBlock());
    builder.CreateCall(module.getOrInsertFunction("getpid", builder.getInt32Ty()));
    builder.CreateRetVoid();
  });
  EXPECT_THROW(LoadedObject{calls_getpid}, Error);
}

}  // namespace
}  // namespace symfuse::codegen::cpu
