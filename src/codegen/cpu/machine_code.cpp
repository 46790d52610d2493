#include "codegen/cpu/machine_code.h"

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

#include <array>

#include "base/error.h"
#include "codegen/cpu/llvm_passes.h"
#include "codegen/cpu/spared_passes.h"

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

std::unique_ptr<llvm::TargetMachine> make_machine(InstructionSet instruction_set) {
  [[maybe_unused]] static const bool initialized = initialize_llvm();
  const Processor& processor = kProcessors[static_cast<size_t>(instruction_set)];
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(processor.triple, problem);
  if (backend == nullptr) fail_in_llvm(problem);
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      processor.triple, processor.name, processor.features, {}, llvm::Reloc::PIC_, llvm::CodeModel::Small));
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

/// All that LLVM needs to compile for one processor. It takes milliseconds to set up, so it serves many modules.
class Pipeline {
 public:
  Pipeline(InstructionSet instruction_set, llvm::CodeGenFileType file_type)
      : machine_(make_machine(instruction_set)), file_type_(file_type) {
    context_.setDiscardValueNames(file_type == llvm::CodeGenFileType::ObjectFile);
    context_.setOptPassGate(gate_);
    context_.setDiagnosticHandlerCallBack(
        [](const llvm::DiagnosticInfo* diagnostic, void* self) {
          if (diagnostic->getSeverity() != llvm::DS_Error) return;
          llvm::raw_string_ostream text(static_cast<Pipeline*>(self)->errors_);
          llvm::DiagnosticPrinterRawOStream printer(text);
          diagnostic->print(printer);
        },
        this);
  }

  /// A context keeps the constants of all its modules.
  bool is_worn_out() const { return modules_made_ > kMostModules; }

  std::unique_ptr<llvm::Module> make_module() {
    auto module = std::make_unique<llvm::Module>("kernel", context_);
    module->setTargetTriple(machine_->getTargetTriple().str());
    module->setDataLayout(machine_->createDataLayout());
    ++modules_made_;
    return module;
  }

  std::string compile(llvm::Module& module, Effort effort) {
    if (llvm::any_of(module, [](const llvm::Function& f) { return f.hasFnAttribute(llvm::Attribute::AlwaysInline); })) {
      llvm::legacy::PassManager inliner;
      inliner.add(llvm::createAlwaysInlinerLegacyPass());
      inliner.run(module);
    }
    output_.clear();
    gate_.look_at(module);
    passes_for(effort).run(module);
    if (!errors_.empty()) fail_in_llvm(errors_);
    return std::string(output_);
  }

 private:
  static constexpr int kMostModules = 1024;

  llvm::legacy::PassManager& passes_for(Effort effort) {
    // The passes ask the machine for this both as they are made and as they run.
    machine_->setOptLevel(effort == Effort::Least ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Default);
    machine_->setFastISel(effort == Effort::Least);
    auto& passes = passes_.at(static_cast<size_t>(effort));
    if (!passes) passes = make_passes(*machine_, effort, stream_, file_type_);
    if (!passes) fail_in_llvm("the target cannot write this kind of file");
    return *passes;
  }

  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::CodeGenFileType file_type_;
  std::string errors_;
  PassGate gate_;
  llvm::LLVMContext context_;
  llvm::SmallString<0> output_;
  llvm::raw_svector_ostream stream_{output_};
  std::array<std::unique_ptr<llvm::legacy::PassManager>, 3> passes_;  // by effort
  int modules_made_ = 0;
};

/// A pipeline is not thread-safe, so each thread keeps its own.
std::unique_ptr<Pipeline>& pipeline_for(InstructionSet instruction_set) {
  thread_local std::array<std::unique_ptr<Pipeline>, kProcessors.size()> pipelines;
  std::unique_ptr<Pipeline>& pipeline = pipelines[static_cast<size_t>(instruction_set)];
  if (!pipeline || pipeline->is_worn_out())
    pipeline = std::make_unique<Pipeline>(instruction_set, llvm::CodeGenFileType::ObjectFile);
  return pipeline;
}

std::string compile(std::unique_ptr<Pipeline>& pipeline, const Target& target, const ModuleBuilder& build,
                    Effort effort) {
  auto module = pipeline->make_module();
  build(*module);
  set_attributes(*module, target);
#ifndef NDEBUG
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(*module, &stream)) fail_in_llvm(problems);
#endif
  const void* stack_trace = llvm::SavePrettyStackState();
  try {
    return pipeline->compile(*module, effort);
  } catch (...) {
    // LLVM does not clean up when an exception passes through it, so its objects are not even safe to destroy.
    llvm::RestorePrettyStackState(stack_trace);
    llvm::BuryPointer(std::move(module));
    llvm::BuryPointer(std::move(pipeline));
    throw;
  }
}

}  // namespace

void with_module(const Target& target, const ModuleBuilder& use) {
  use(*pipeline_for(target.instruction_set)->make_module());
}

std::string compile_object(const Target& target, const ModuleBuilder& build, Effort effort) {
  return compile(pipeline_for(target.instruction_set), target, build, effort);
}

std::string compile_assembly(const Target& target, const ModuleBuilder& build, Effort effort) {
  auto pipeline = std::make_unique<Pipeline>(target.instruction_set, llvm::CodeGenFileType::AssemblyFile);
  return compile(pipeline, target, build, effort);
}

}  // namespace symfuse::codegen::cpu
