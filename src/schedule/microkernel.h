#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/target.h"
#include "loop/graph.h"

namespace symfuse::schedule {

/// Every microkernel reads its operands in words of this size, and keeps one sum in each such lane of a vector.
constexpr int kWordBytes = 4;

/// In place of a microkernel's second operand type: quantized weights in records, of any `RecordFormat`.
constexpr DType kRecords = DType::Undefined;

/// The sums that a microkernel holds in registers.
struct RegisterBlock {
  int rows;
  int vectors;
};

/// What the scheduler knows of the innermost routine of a GEMM. The table of them is in codegen/cpu/microkernels.cpp.
///
/// The packed layout follows from these fields. A word holds `depth_granule` neighbouring steps of the depth. The
/// second operand lies in panels that are as wide as the register block, as [panel][depth / granule][column in the
/// panel].
struct Microkernel {
  std::string_view name;
  std::array<DType, 2> operands;  // of one size, unless they are float32 and narrower weights
  DType accumulator;
  RegisterBlock block;
  double cycles;  // to add the products of one word to one vector of sums; with records, those of one step
  /// It serves only packed weights, each panel of which follows an order for its steps; see runtime/cpu/step_order.h.
  bool is_ordered = false;

  bool multiplies_bytes_and_codes() const { return operands == std::array{DType::Int8, kRecords}; }
  int depth_granule() const { return kWordBytes / static_cast<int>(element_size(operands[0])); }
  /// An element of float64 takes two words, and so a vector of them two registers.
  int words_per_sum() const { return static_cast<int>(element_size(accumulator)) / kWordBytes; }
  int panel_columns(const Target& target) const { return block.vectors * target.float_lanes(); }
};

/// All that decides how a hint graph is scheduled for a CPU.
struct CpuOptions {
  Target target;
  std::vector<Microkernel> microkernels;  // one for each pair of operand types
  bool winograd = true;
  bool has_every_case = false;  // also one that hardly ever wins, since a user of the loop IR may force it

  /// The position of the microkernel for these operand and accumulator types, or -1.
  int find_microkernel(std::array<DType, 2> operands, DType accumulator, bool ordered = false) const;
  /// Likewise, for those of a contraction: the elements of its words, or else its own type.
  int find_microkernel(const loop::Node& contraction, bool ordered = false) const;
  /// Whether the contraction's microkernel can find its first operand through tables of offsets.
  bool reads_windows_in_place(const loop::Node& contraction) const;
  /// For a contraction that has one.
  const Microkernel& microkernel_of(const loop::Node& contraction) const {
    return microkernels.at(find_microkernel(contraction));
  }
};

}  // namespace symfuse::schedule
