#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace symfuse {

enum class InstructionSet : uint8_t { X86Baseline, Avx2, Avx512, Neon };

/// Instructions that some processors of an instruction set have and others lack. Only microkernels use them.
enum class Feature : uint8_t { AvxVnni, Avx512Vnni, ArmDotProduct };

class Features {
 public:
  constexpr Features(std::initializer_list<Feature> features = {}) {
    for (const Feature feature : features) add(feature);
  }
  constexpr void add(Feature feature) { bits_ |= 1U << static_cast<int>(feature); }
  constexpr bool covers(Features needed) const { return (needed.bits_ & ~bits_) == 0; }
  bool operator==(const Features&) const = default;

 private:
  uint32_t bits_ = 0;
};

/// What one core reads or writes from each level of memory.
struct BytesPerCycle {
  double l1 = 64;
  double l2 = 28;
  double l3 = 18;
  double memory = 7;
  double packed_weights = 12;  // which a microkernel prefetches
};

/// What the scheduler and the cost model take things to cost, beside the arithmetic in base/scalar_op.h.
struct Cycles {
  double launch = 60;            // of a kernel
  double task = 40;              // of one tile
  double dispatch = 1500;        // to hand tasks to other threads and wait for them
  double worth_a_thread = 5000;  // the least work that one more thread pays for
  double loop = 3;               // to enter a loop
  double horizontal = 10;        // to fold the lanes of a vector
  double partial_vector = 8;     // at the end of a row, without cheap masks
  double transposed_vector = 6;
  double gathered_lane = 2;
  double worth_keeping = 5;   // a vector that costs this much is kept in scratch rather than computed again,
  double worth_hoisting = 8;  // or gets a stage outside the loops that repeat it
};

/// The machine model: all that the scheduler, the cost model and the code generator know of a CPU.
struct Target {
  static constexpr int64_t kCacheLineBytes = 64;

  InstructionSet instruction_set = InstructionSet::X86Baseline;
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  /// Whether a masked load or store costs about as much as a plain one.
  bool has_cheap_masks = false;
  Features features;
  int64_t l1_bytes = 32 << 10;  // for each core
  int64_t l2_bytes = 512 << 10;
  int64_t l3_bytes = 16 << 20;  // shared
  BytesPerCycle bytes_per_cycle;
  Cycles cycles;

  int float_lanes() const { return vector_bytes / 4; }
  Target with_features(Features only) const;
};

/// "x86-64", "avx2", "avx512" or "neon".
std::string_view to_string(InstructionSet instruction_set);
/// As LLVM names them, such as "+avxvnni,+avx512vnni".
std::string to_string(Features features);

/// The best that this machine runs.
Target host_target();
/// The named instruction set with this machine's caches, and with its features if that is its own set; an unknown name
/// is an error. It may be one that this machine cannot run.
Target target_named(std::string_view name);
bool host_can_run(InstructionSet instruction_set);

}  // namespace symfuse
