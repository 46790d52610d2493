#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace symfuse {

enum class InstructionSet : uint8_t { X86Baseline, Avx2, Avx512, Neon };

/// What the scheduler and the code generator know of a CPU.
struct Target {
  InstructionSet instruction_set = InstructionSet::X86Baseline;
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  /// Whether a masked load or store costs about as much as a plain one.
  bool has_cheap_masks = false;
  /// Whether one instruction sums four products of bytes: AVX-512 VNNI.
  bool has_byte_products = false;
  int64_t l1_bytes = 32 << 10;  // for each core
  int64_t l2_bytes = 512 << 10;
  int64_t l3_bytes = 16 << 20;  // shared

  int float_lanes() const { return vector_bytes / 4; }
};

/// "x86-64", "avx2", "avx512" or "neon".
std::string_view to_string(InstructionSet instruction_set);

/// The best that this machine runs.
Target host_target();
/// The named instruction set with this machine's caches; an unknown name is an error. It may be one that this
/// machine cannot run.
Target target_named(std::string_view name);
bool host_can_run(InstructionSet instruction_set);

}  // namespace symfuse
