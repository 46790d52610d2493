#pragma once

#include <algorithm>
#include <optional>

#include "loop/graph.h"
#include "schedule/microkernel.h"

namespace symfuse::schedule {

/// How a product with quantized weights finds its operands. The depth is cut into records, in each of which a column
/// has one scale and one zero point. A weight is (code - zero point) * scale, and all that a microkernel needs of a
/// panel lies in one stream.
///
///   weights, for a panel:        [word of codes][column], then [column] scales, then [column] zero points
///   float32 activations, a row:  [step]
///   int8 activations, a row:     for each part, its words of bytes, its scale, and its offset
///
/// An offset is -scale * (the sum of the part's bytes): times a zero point, it takes that point out of the sum. Where
/// the weights have no zero points of their own, it is already multiplied by the one that they share.
struct RecordFormat {
  /// Longer parts would round activations more coarsely, and overflow the 16-bit sums of some microkernels.
  static constexpr int kMostPartSteps = 32;

  DType activations = DType::Float32;  // or Int8
  DType codes = DType::UInt4;          // or UInt2 or UInt8
  int steps = 0;
  DType scales = DType::Float32;
  std::optional<DType> zero_points;  // UInt8 or Float32; without them, the middle code stands for 0

  /// Nothing unless the contraction reads records.
  static std::optional<RecordFormat> of(const loop::Node& product);
  loop::Contraction contraction_over(loop::AxisId records) const;

  int bits() const;
  int middle_code() const { return 1 << (bits() - 1); }
  int codes_per_word() const { return 8 * kWordBytes / bits(); }
  /// Of one column.
  int code_words() const { return steps / codes_per_word(); }
  /// Where the scales and the zero points start in the record of a panel of this many columns, and where it ends.
  int64_t scales_at(int64_t columns) const { return columns * code_words(); }
  int64_t zero_points_at(int64_t columns) const;
  int64_t panel_words(int64_t columns) const;

  bool quantizes() const { return activations == DType::Int8; }
  /// Activations are rounded in parts, each with a scale of its own.
  int part_steps() const { return quantizes() ? std::min(steps, kMostPartSteps) : steps; }
  int parts() const { return steps / part_steps(); }
  /// Byte j of a part's word i is its step i + j * byte_words(), so that vectors of floats become words lane by lane.
  int byte_words() const { return part_steps() / kWordBytes; }
  int part_words() const { return quantizes() ? byte_words() + 2 : steps; }
  int row_words() const { return parts() * part_words(); }
  /// The step, within a part, of a code in one of its words. Codes count from the low bits. Beside int8 activations,
  /// one shift and one mask leave the four codes that meet one word of those.
  sym::Expr step_of(const sym::Expr& word, int code) const;

  /// Differs between any two formats, and is not 0.
  int64_t code() const;
  bool operator==(const RecordFormat&) const = default;
};

}  // namespace symfuse::schedule
