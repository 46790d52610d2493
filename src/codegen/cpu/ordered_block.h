#pragma once

#include "codegen/cpu/microkernels.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

/// A runtime::GemmRoutines::Block for a microkernel that takes the steps of a panel in the order that lies before it;
/// see runtime/cpu/step_order.h. It takes the whole depth, and never adds to earlier sums.
void emit_ordered_block(llvm::Module& module, const Target& target, const MicrokernelRow& row, int rows, int vectors);

}  // namespace symfuse::codegen::cpu
