#pragma once

#include <string>

#include "codegen/cpu/microkernels.h"
#include "schedule/schedule.h"

namespace llvm {
class Module;
class Type;
}  // namespace llvm

namespace symfuse::codegen::cpu {

/// The parameters of runtime::GemmRoutines::Block: their types, and their positions.
std::vector<llvm::Type*> block_parameters(llvm::Module& module);
enum BlockArgument : uint8_t {
  kDepth,
  kA,
  kARowStride,
  kB,
  kBDepthStride,
  kC,
  kCRowStride,
  kAccumulate,
  kAhead,
  kAheadStep,
  kADepthStride,
  kBPanelStride,
  kCPanelStride,
  kRowOffsets,
  kStepOffsets
};

/// Over 1 if a block of this shape has a wide form too, which takes so many panels at once.
int panels_of_wide_block(const schedule::Microkernel& microkernel, int rows, int vectors);

/// `vectors` counts those of all its panels.
std::string block_function(int rows, int vectors);

/// A microkernel's functions of the type runtime::GemmRoutines::Block that are this many vectors wide: one for each
/// number of rows. At its full width, also the blocks of few rows that take several panels at once.
void emit_gemm_blocks(llvm::Module& module, const Target& target, const MicrokernelRow& row,
                      const schedule::GemmShape& product, int vectors);

}  // namespace symfuse::codegen::cpu
