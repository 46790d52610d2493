#pragma once

#include "codegen/cpu/microkernels.h"
#include "schedule/record_format.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

/// A function of the type runtime::GemmRoutines::Block, for operands in records. The block may span several panels.
void emit_record_block(llvm::Module& module, const Target& target, const MicrokernelRow& row,
                       const schedule::RecordFormat& format, schedule::RegisterBlock block);

}  // namespace symfuse::codegen::cpu
