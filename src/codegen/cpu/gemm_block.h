#pragma once

#include <string>

#include "codegen/cpu/microkernels.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

/// `vectors` counts those of all its panels.
std::string block_function(int rows, int vectors);

/// A microkernel's functions of the type runtime::GemmRoutines::Block that are this many vectors wide: one for each
/// number of rows. At its full width, also the blocks of few rows that take several panels at once.
void emit_gemm_blocks(llvm::Module& module, const Target& target, const MicrokernelRow& row, int vectors);

}  // namespace symfuse::codegen::cpu
