#include "codegen/cpu/machine_code.h"

#include <llvm/Analysis/ScopedNoAliasAA.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/BuryPointer.h>
#include <llvm/Support/PrettyStackTrace.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>

#include <array>

#include "base/error.h"

namespace symfuse::codegen::cpu {
namespace {

struct Processor {
  const char* triple;
  const char* name;
  const char* features;
};

// In the order of InstructionSet. Never the host's own name: objects are cached by instruction set.
// Without fast-gather, LLVM expands an AVX2 gather into a branch for each lane.
constexpr std::array<Processor, 4> kProcessors = {{
    {"x86_64-unknown-linux-gnu", "x86-64", ""},
    {"x86_64-unknown-linux-gnu", "x86-64-v3", "+fast-gather"},
    {"x86_64-unknown-linux-gnu", "x86-64-v4", "+fast-gather"},
    {"aarch64-unknown-linux-gnu", "generic", "+neon"},
}};

[[noreturn]] void fail_in_llvm(std::string_view reason) {
  fail(ErrorCode::Internal, "internal error, please report it: LLVM could not compile a kernel: {}", reason);
}

bool initialize_llvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  // LLVM ends the process if this handler returns.
  llvm::install_fatal_error_handler([](void*, const char* reason, bool) { fail_in_llvm(reason); });
  return true;
}

/// A machine takes milliseconds to set up and is not thread-safe, so each thread keeps its own.
std::unique_ptr<llvm::TargetMachine>& machine_for(InstructionSet instruction_set) {
  [[maybe_unused]] static const bool initialized = initialize_llvm();
  thread_local std::array<std::unique_ptr<llvm::TargetMachine>, kProcessors.size()> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[static_cast<size_t>(instruction_set)];
  if (machine) return machine;
  const Processor& processor = kProcessors[static_cast<size_t>(instruction_set)];
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(processor.triple, problem);
  if (backend == nullptr) fail_in_llvm(problem);
  machine.reset(backend->createTargetMachine(processor.triple, processor.name, processor.features, {},
                                             llvm::Reloc::PIC_, llvm::CodeModel::Small));
  return machine;
}

void set_attributes(llvm::Module& module, const Target& target) {
  const std::string width = std::to_string(8 * target.vector_bytes);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.setDoesNotThrow();
    function.setDSOLocal(true);
    function.addFnAttr("prefer-vector-width", width);
    function.addFnAttr("min-legal-vector-width", width);
  }
}

/// Kernels arrive vectorized, unrolled and rotated, so they need only tidying and hoisting. The legacy pass manager is
/// the one that the back end runs in.
void add_optimizations(llvm::legacy::PassManager& passes, const llvm::Module& module,
                       const llvm::TargetMachine& machine) {
  llvm::TargetLibraryInfoImpl library(machine.getTargetTriple());
  library.disableAllFunctions();  // or passes would invent calls that the loader does not know
  passes.add(new llvm::TargetLibraryInfoWrapperPass(library));
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createScopedNoAliasAAWrapperPass());
  if (llvm::any_of(module, [](const llvm::Function& f) { return f.hasFnAttribute(llvm::Attribute::AlwaysInline); })) {
    passes.add(llvm::createAlwaysInlinerLegacyPass());
  }
  passes.add(llvm::createSROAPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
}

/// All that LLVM holds for one module.
struct Compilation {
  Compilation() {
    context.setDiagnosticHandlerCallBack(
        [](const llvm::DiagnosticInfo* diagnostic, void* self) {
          if (diagnostic->getSeverity() != llvm::DS_Error) return;
          llvm::raw_string_ostream text(static_cast<Compilation*>(self)->errors);
          llvm::DiagnosticPrinterRawOStream printer(text);
          diagnostic->print(printer);
        },
        this);
  }

  std::string errors;
  llvm::LLVMContext context;
  llvm::Module module{"kernel", context};
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream{output};
  llvm::legacy::PassManager passes;
};

std::string compile(const Target& target, const ModuleBuilder& build, llvm::CodeGenFileType file_type) {
  std::unique_ptr<llvm::TargetMachine>& machine = machine_for(target.instruction_set);
  auto compilation = std::make_unique<Compilation>();
  llvm::Module& module = compilation->module;
  compilation->context.setDiscardValueNames(file_type == llvm::CodeGenFileType::ObjectFile);
  module.setTargetTriple(machine->getTargetTriple().str());
  module.setDataLayout(machine->createDataLayout());
  build(module);
  set_attributes(module, target);
#ifndef NDEBUG
  llvm::raw_string_ostream problems(compilation->errors);
  if (llvm::verifyModule(module, &problems)) fail_in_llvm(compilation->errors);
#endif

  add_optimizations(compilation->passes, module, *machine);
  if (machine->addPassesToEmitFile(compilation->passes, compilation->stream, nullptr, file_type)) {
    fail_in_llvm("the target cannot write this kind of file");
  }
  const void* stack_trace = llvm::SavePrettyStackState();
  try {
    compilation->passes.run(module);
  } catch (...) {
    // LLVM does not clean up when an exception passes through it, so its objects are not even safe to destroy.
    llvm::RestorePrettyStackState(stack_trace);
    llvm::BuryPointer(std::move(compilation));
    llvm::BuryPointer(std::move(machine));
    throw;
  }
  if (!compilation->errors.empty()) fail_in_llvm(compilation->errors);
  return std::string(compilation->output);
}

}  // namespace

std::string compile_object(const Target& target, const ModuleBuilder& build) {
  return compile(target, build, llvm::CodeGenFileType::ObjectFile);
}

std::string compile_assembly(const Target& target, const ModuleBuilder& build) {
  return compile(target, build, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace symfuse::codegen::cpu
