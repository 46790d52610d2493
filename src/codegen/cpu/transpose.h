#pragma once

#include "base/target.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

constexpr const char* kTransposeFunction = "transpose";

/// The function of the type runtime::SharedRoutines::Transpose.
void emit_transpose(llvm::Module& module, const Target& target);

}  // namespace symfuse::codegen::cpu
