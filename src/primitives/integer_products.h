#pragma once

#include <string>

#include "primitives/graph.h"

namespace symfuse::prim {

/// Up to this many products of two bytes, each less its zero point, fit an int32.
constexpr int64_t kDeepestByteProduct = INT32_MAX / (255 * 255);

/// Whether an operand of a contraction reads dequantized bytes.
bool reads_dequantized_bytes(const Graph& graph, Id operand);

/// Moves zero points and scales out of the contractions whose operands are dequantized bytes, which leaves an exact
/// product of unsigned with signed bytes:  sum((a - p)(b - q)) = sum(ab) - p sum(b - q) - q sum(a).
/// Contractions of float32 are rewritten only if `also_floats`.
Graph multiply_in_integers(const Graph& graph, bool also_floats);

/// What a contraction multiplies after that pass, and why not integers if an operand is quantized.
std::string describe_product(const Graph& graph, Id contraction);

}  // namespace symfuse::prim
