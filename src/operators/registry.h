#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "operators/context.h"

namespace symfuse::ops {

/// Everything that the compiler knows about an operator.
struct Operator {
  std::string_view name;
  /// Gives at least the outputs that the node wants, for every opset.
  Values (*lower)(Context&) = nullptr;
  /// The inputs whose contents decide a shape or the structure of the result.
  std::vector<int> value_inputs = {};
  std::string_view domain = {};
};

/// Null if the operator is not supported.
const Operator* find_operator(std::string_view domain, std::string_view name);
/// Sorted by domain and name.
std::span<const Operator> all_operators();

}  // namespace symfuse::ops
