#include "codegen/cpu/llvm_passes.h"

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>

#include <array>

#include "base/algorithm.h"

namespace symfuse::codegen::cpu {
namespace {

/// Passes of the back end that look for what no kernel has, and need analyses to do so.
constexpr std::array kIdlePasses = {
    "Expand large div/rem",
    "Expand large fp convert",
    "Expand Atomic instructions",
    "Lower AMX intrinsics",
    "Lower AMX type for load/store",
    "Type-Based Alias Analysis",
    "Scoped NoAlias Alias Analysis",
    "Merge contiguous icmps into a memcmp",
    "Expand memcmp() to load/stores",
    "Lower Garbage Collection Instructions",
    "Shadow Stack GC Lowering",
    "Lower constant intrinsics",
    "Replace intrinsics with calls to vector library",
    "Partially inline calls to library functions",
    "Expand vector predication intrinsics",
    "TLS Variable Hoist",
    "Expand indirectbr instructions",
    "Exception handling preparation",
    "Prepare callbr",
    "Safe Stack instrumentation pass",
    "Local Dynamic TLS Access Clean-up",
    "X86 Optimize Call Frame",
    "X86 Load Value Injection (LVI) Load Hardening",
    "X86 Atom pad short functions",
    "Register Allocation Pass Scoring",
    "Shrink Wrapping analysis",
    "Live DEBUG_VALUE analysis",
    "Stack Frame Layout Analysis",
};

/// These polish scalar code, of which a vector loop has too little for that to show.
constexpr std::array kPolishingPasses = {
    "Canonicalize Freeze Instructions in Loops",
    "Loop Strength Reduction",
    "Constant Hoisting",
    "X86 Domain Reassignment Pass",
    "Early Tail Duplication",
    "Early If-Conversion",
    "Machine InstCombiner",
    "X86 cmov Conversion",
    "Machine code sinking",
    "Live Range Shrink",
    "X86 LEA Optimize",
    "X86 Avoid Store Forwarding Blocks",
    "Machine Copy Propagation Pass",
    "Machine Loop Invariant Code Motion",
    "PostRA Machine Sink",
    "Machine Late Instructions Cleanup Pass",
    "Tail Duplication",
    "X86 LEA Fixup",
};

/// A back end's list of passes is fixed, and its switches would hold for every user of LLVM in the process.
class SelectivePassManager final : public llvm::legacy::PassManager {
 public:
  explicit SelectivePassManager(Effort effort) : effort_(effort) {}

  void add(llvm::Pass* pass) override {
    const llvm::StringRef name = pass->getPassName();
    if (contains(kIdlePasses, name) || (effort_ != Effort::Full && contains(kPolishingPasses, name))) {
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }

 private:
  Effort effort_;
};

}  // namespace

std::unique_ptr<llvm::legacy::PassManager> make_passes(llvm::TargetMachine& machine, Effort effort,
                                                       llvm::raw_pwrite_stream& stream,
                                                       llvm::CodeGenFileType file_type) {
  auto passes = std::make_unique<SelectivePassManager>(effort);
  llvm::TargetLibraryInfoImpl library(machine.getTargetTriple());
  library.disableAllFunctions();  // or passes would invent calls that the loader does not know
  passes->add(new llvm::TargetLibraryInfoWrapperPass(library));
  passes->add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  // Kernels arrive vectorized, unrolled and rotated, so they need only tidying and hoisting.
  passes->add(llvm::createSROAPass());
  passes->add(llvm::createEarlyCSEPass());
  if (effort != Effort::Least) passes->add(llvm::createInstructionCombiningPass());
  passes->add(llvm::createCFGSimplificationPass());
  passes->add(llvm::createLICMPass());
  passes->add(llvm::createEarlyCSEPass());
  passes->add(llvm::createCFGSimplificationPass());
  if (machine.addPassesToEmitFile(*passes, stream, nullptr, file_type)) return nullptr;
  return passes;
}

}  // namespace symfuse::codegen::cpu
