#pragma once

#include <optional>
#include <vector>

#include "loop/graph.h"

/// What can share a kernel with a depthwise convolution or a pool, although it has other parallel axes.
namespace symfuse::loop {

/// A product with few weights whose other operand is computed from sliding windows, as a pointwise convolution after a
/// depthwise one is. A CPU takes the two in bands, so that what lies between them stays in the cache.
struct SeparableProduct {
  NodeId product = 0;
  int operand = 0;           // the one that is computed
  std::vector<AxisId> rows;  // of the product, outermost first
  int image_rows = 0;        // how many of those reach up to the first side of an image
};

/// Nothing unless the graph has one such product, and no reductions but its own.
std::optional<SeparableProduct> find_separable_product(const Graph& graph);

/// A sum over the image that sliding windows give, as squeeze-and-excitation begins with. A CPU adds up each block of
/// positions as it stores them.
struct Squeeze {
  NodeId sum = 0;
  AxisId position = kNoAxis;  // the innermost side of the image
};

/// Nothing unless the graph stores that image with channels last, and what follows from the sum, and no more.
std::optional<Squeeze> find_squeeze(const Graph& graph);

}  // namespace symfuse::loop
