#pragma once

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Target/TargetMachine.h>

#include <memory>

#include "codegen/cpu/machine_code.h"

namespace symfuse::codegen::cpu {

/// All passes from emitted code to a file in the stream. They can run on one module after another. Null if the machine
/// cannot write such a file.
std::unique_ptr<llvm::legacy::PassManager> make_passes(llvm::TargetMachine& machine, Effort effort,
                                                       llvm::raw_pwrite_stream& stream,
                                                       llvm::CodeGenFileType file_type);

}  // namespace symfuse::codegen::cpu
