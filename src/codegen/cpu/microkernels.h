#pragma once

#include <string>

#include "base/target.h"

namespace llvm {
class Module;
}

/// The routines of runtime::Microkernels.
namespace symfuse::codegen::cpu {

constexpr const char* kTransposeFunction = "transpose";

std::string block_function(int rows, int vectors);
/// The register blocks of a product that are this many vectors wide.
void emit_matmul_blocks(llvm::Module& module, const Target& target, int vectors, bool of_bytes);
void emit_transpose(llvm::Module& module, const Target& target);

}  // namespace symfuse::codegen::cpu
