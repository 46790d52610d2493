#pragma once

#include <cstdint>
#include <vector>

#include "base/attributes.h"

namespace symfuse {

/// A tree ensemble in one form for all of ONNX's, checked. It travels to its library step as attributes.
/// A child or root is the position of a branch, or ~k for leaf k. Branches come after their children, and may share
/// them.
struct Forest {
  enum Test : int64_t { AtMost, Below, Among };
  enum Aggregate : int64_t { Average, Sum, Min, Max };  // as ONNX numbers them

  // For each branch. Only `Among` has other than one bound, and no bound is NaN.
  std::vector<int64_t> features, tests, if_true, if_false, missing_is_true;
  std::vector<int64_t> first_bounds{0};  // and the end
  std::vector<double> bounds;

  std::vector<int64_t> first_votes{0};  // for each leaf, and the end
  std::vector<int64_t> targets;
  std::vector<double> weights;

  std::vector<int64_t> roots;
  std::vector<double> base_values;  // one for each target
  int64_t aggregate = Sum;

  Attributes to_attributes() &&;
  static Forest from_attributes(const Attributes& attributes);
};

}  // namespace symfuse
