#pragma once

#include <optional>

#include "primitives/spread.h"

/// How quantization reads among primitives, whichever operators it was written with.
namespace symfuse::prim {

/// (codes - zero) * scale in float32, or codes - zero in float32 or int32. All three have one shape, and the zero point
/// holds numbers of the codes' type.
struct Dequantization {
  Id codes = -1;  // integers of at most 16 bits
  std::optional<Id> zero;
  std::optional<Id> scale;
};

std::optional<Dequantization> as_dequantization(const Graph& graph, Id id);

/// Whether the node is a dequantization that is cheaper to repeat than to store: of bytes, with one scale for all.
bool is_cheap_dequantization(const Graph& graph, Id id);

/// round(real / scale) + zero, saturated to an integer type. The scale is one known, positive number, and the zero
/// point a known one of that type.
struct Quantization {
  Id real = -1;
  double scale = 1;
  double zero = 0;
  DType type = DType::Undefined;
};

/// The node need not be in the graph, but its inputs are.
std::optional<Quantization> as_quantization(const Graph& graph, const Node& node);

}  // namespace symfuse::prim
