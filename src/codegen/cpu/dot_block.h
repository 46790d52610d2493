#pragma once

#include <string>

#include "base/target.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

std::string dot_function(int rows);

/// A function of the type runtime::SharedRoutines::Dots for each number of rows.
void emit_dot_blocks(llvm::Module& module, const Target& target);

}  // namespace symfuse::codegen::cpu
