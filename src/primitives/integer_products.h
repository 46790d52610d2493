#pragma once

#include <optional>
#include <string>

#include "primitives/graph.h"

namespace symfuse::prim {

/// Up to this many products of two bytes, each less its zero point, fit an int32.
constexpr int64_t kDeepestByteProduct = INT32_MAX / (255 * 255);

/// Whether an operand of a contraction reads dequantized bytes.
bool reads_dequantized_bytes(const Graph& graph, Id operand);

/// Moves zero points and scales out of the contractions whose operands are dequantized bytes, which leaves an exact
/// product of bytes:  sum((a - p)(b - q)) = sum(ab) - p sum(b - q) - q sum(a).
/// b becomes int8, and a the type `bytes`. Without one, that is uint8, and contractions of float32 stay as they are.
Graph multiply_in_integers(const Graph& graph, std::optional<DType> bytes);

/// What a contraction multiplies after that pass, and why not integers if an operand is quantized.
std::string describe_product(const Graph& graph, Id contraction);

}  // namespace symfuse::prim
