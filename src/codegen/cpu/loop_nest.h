#pragma once

#include "codegen/cpu/kernel_scope.h"

namespace symfuse::codegen::cpu {

/// Emits a stage of kind Loops. Each node is computed in the outermost loop that it can be.
void emit_loop_nest(KernelScope& scope, const schedule::Stage& stage);

}  // namespace symfuse::codegen::cpu
