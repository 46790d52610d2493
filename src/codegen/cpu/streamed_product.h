#pragma once

#include "base/target.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

constexpr const char* kStreamFunction = "stream";

/// The functions `multiply_along_columns` and `multiply_along_depth` of runtime::SharedRoutines.
void emit_streamed_columns(llvm::Module& module, const Target& target);
void emit_streamed_depth(llvm::Module& module, const Target& target);

}  // namespace symfuse::codegen::cpu
