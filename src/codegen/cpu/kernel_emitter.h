#pragma once

#include "schedule/schedule.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

constexpr const char* kKernelFunction = "kernel";

/// Emits a group as a runtime::KernelFunction.
void emit_kernel(llvm::Module& module, const schedule::Group& group, const Target& target);

}  // namespace symfuse::codegen::cpu
