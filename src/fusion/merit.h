#pragma once

#include "fusion/region_lowering.h"

namespace symfuse::fusion {

/// What decides whether a kernel is better than the two that it would replace.
struct Merit {
  double work = 0;  // instructions and memory traffic, for nominal sizes
  int loads = 0;
  int divisions = 0;      // in offsets
  int store_shapes = 0;   // distinct sets of axes among the stores
  int split_columns = 0;  // products with weights whose columns are more than one axis
  int dot_products = 0;   // contractions that lack rows or columns
  int operators = 0;
  bool reduces = false;
  /// Why its loops would run badly, or null.
  const char* flaw = nullptr;
};

Merit assess(const LoweredRegion& region, const FusionSettings& settings);

/// Why the two should stay apart, or null. Siblings only share an input; otherwise one reads the other.
const char* reason_against(const Merit& merged, const Merit& first, const Merit& second, bool siblings);

}  // namespace symfuse::fusion
