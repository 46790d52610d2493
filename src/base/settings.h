#pragma once

#include <bitset>
#include <cstdint>
#include <string>

#include "base/target.h"

namespace symfuse {

/// What `autofuse_enable_pass` and `autofuse_disable_pass` name.
enum class FusionKind : uint8_t { Reduce, Concat, Split, Slice, Gather, Transpose, Matmul, Conv };

struct FusionSettings {
  static constexpr int kDefaultMostOperators = 256;

  /// Most operators in a kernel; 0 or 1 gives one kernel for each operator.
  int most_operators = kDefaultMostOperators;
  std::bitset<8> disabled;  // by FusionKind
  bool is_for_cpu = true;

  bool allows(FusionKind kind) const { return !disabled[static_cast<size_t>(kind)]; }
};

/// Where float32 products may round their operands to bfloat16.
enum class Bfloat16Use : uint8_t { Never, WhereNative, Always };

/// Which launches CUDA replays as a graph: none, a list that comes again unchanged, or also one at other sizes.
enum class Replay : uint8_t { Never, Unchanged, AnySize };

struct CudaSettings {
  Replay replay = Replay::Unchanged;
  bool tensor_cores = false;
  bool cudnn = false;
};

/// The options that the compiler reads, parsed.
struct CompileSettings {
  FusionSettings fusion;
  Target target = host_target();
  bool tune = false;  // autofuse_enable_pgo
  bool allow_tf32 = false;
  CudaSettings cuda;
  Bfloat16Use bfloat16 = Bfloat16Use::Never;
  bool untested_microkernels = false;
  bool winograd = true;
  std::string cache_directory;  // empty for no disk cache
};

}  // namespace symfuse
