#pragma once

#include "codegen/cpu/kernel_scope.h"

namespace symfuse::codegen::cpu {

/// Emits a stage that has a `window`: the sums of a block of positions stay in registers, and share what they load.
void emit_window_nest(KernelScope& scope, const schedule::Stage& stage);

}  // namespace symfuse::codegen::cpu
