#pragma once

#include <cstdint>

#include "runtime/kernel_abi.h"

/// Without a dot product, x86 multiplies bytes fastest into 16-bit sums, which can saturate. Whether they can depends
/// on the weights alone, so the steps (the words of the depth) of a panel of packed bytes are put in an order in which
/// none does. A *run* is steps whose 16-bit sums can be added up in 16 bits. The order lies before the panel, as lists
/// of 16-bit numbers, each a count and then where so many steps lay at first:
///
///   a run, unless no step is safe;
///   steps whose 16-bit sums are safe only one at a time;
///   steps whose bytes must be widened before they are multiplied;
///   any number of further runs, and then an empty list.
namespace symfuse::runtime::cpu {

using OrderEntry = uint16_t;

constexpr int64_t kMostOrderedSteps = UINT16_MAX;
constexpr int64_t kOrderAlignment = 16;  // in words: a cache line
constexpr int64_t kOrderSpare = 2;       // likewise: the counts of the first three lists, and of the last

/// The words before a panel that its order may take.
constexpr int64_t order_words(int64_t depth) { return (depth + kOrderSpare + kOrderAlignment - 1) & -kOrderAlignment; }

/// `panel` points at the room for the order, which `depth` rows of `width` words of signed bytes follow. The order
/// holds for any unsigned bytes that they are multiplied with.
void order_steps(Word* panel, int64_t depth, int64_t width);

}  // namespace symfuse::runtime::cpu
