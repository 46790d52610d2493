#pragma once

#include <optional>
#include <span>
#include <string>

#include "symfuse/tensor.h"

/// What the compiler assumes of the inputs of a graph, and a run checks.
namespace symfuse {

enum class DatumKind : uint8_t {
  Tensor,
  Sequence,  // only library steps can look inside
  None,      // an empty optional or omitted operand
  Pending,   // a result whose shape, or even kind, only the run will tell: it can only be an output
};

/// What holds of an input, beyond the guards on its symbols.
struct InputSignature {
  DatumKind kind = DatumKind::None;
  DType dtype = DType::Undefined;
  int rank = 0;
  /// Of an input whose contents decide a shape, and that cannot be had as symbols.
  std::optional<Tensor> contents;

  bool matches(const Datum& input) const;
};

/// Such as "a tensor of float32 with shape [2, 3]".
std::string describe(const Datum& datum);
std::string describe(const InputSignature& signature);

/// An input past the end of the list counts as omitted.
inline const Datum& input_at(std::span<const Datum> inputs, size_t index) {
  static const Datum kOmitted;
  return index < inputs.size() ? inputs[index] : kOmitted;
}

/// Where a symbol's value is read on each run.
struct SymbolSource {
  enum class Kind : uint8_t {
    Dimension,  // size `index` of the input's shape
    Element,    // element `index` of the input, as a Scalar
    Sum,        // the total of the input's elements
  };
  Kind kind = Kind::Dimension;
  int input = 0;
  int index = 0;
};

/// The value of a symbol, for inputs that match the signature. An element past the end reads as 0: the guards on the
/// input's sizes come first, and fail.
int64_t read_symbol(const SymbolSource& source, std::span<const Datum> inputs);

}  // namespace symfuse
