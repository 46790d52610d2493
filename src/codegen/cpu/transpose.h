#pragma once

#include "base/target.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

constexpr const char* kTransposeFunction = "transpose";

/// The function of the type runtime::SharedRoutines::Transpose for elements of this size.
void emit_transpose(llvm::Module& module, const Target& target, int element_bytes);

}  // namespace symfuse::codegen::cpu
