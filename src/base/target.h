#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace symfuse {

enum class InstructionSet : uint8_t { X86Baseline, Avx2, Avx512, Neon };

/// Instructions that some processors of an instruction set have and others lack. Only microkernels use them.
enum class Feature : uint8_t { AvxVnni, Avx512Vnni, ArmDotProduct, Avx512Bf16 };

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
  double worth_keeping = 5;      // a vector that costs this much is kept in scratch rather than computed again,
  double worth_hoisting = 8;     // or gets a stage outside the loops that repeat it
  double unrolled_body = 192;    // the most that one iteration of an unrolled loop may take
  double overlapping_body = 32;  // and up to which a core overlaps enough iterations by itself
};

/// How tiles are shaped, where no cache's size says.
struct Tiles {
  int64_t dense_run = 1024;    // elements along a vector axis, for the hardware's prefetcher to catch on
  int64_t short_side = 64;     // elements along any other axis that a stage gains from
  double scattered_run = 256;  // elements in a piece of a row at which memory is half as fast
  /// Of a GEMM: the words of B and the sums that a tile aims at, and the bounds on its columns and rows.
  double gemm_weights = 32768;
  double gemm_sums = 12288;
  std::pair<double, double> gemm_columns{64, 256};
  std::pair<double, double> gemm_rows{48, 192};
  std::pair<int64_t, int64_t> gemm_depth{128, 512};  // words that a microkernel takes in one call
  int64_t softmax_chunk = 512;                       // keys that online softmax takes at a time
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
  Tiles tiles;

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
