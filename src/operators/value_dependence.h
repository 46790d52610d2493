#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "operators/part.h"

namespace symfuse::ops {

/// The most elements of one input that become symbols.
constexpr int64_t kMostValueSymbols = 200;

/// What the shapes of a part need of an input's contents. Each implies those before it.
enum class Need : uint8_t {
  Nothing,
  Sum,       // only the total
  Picks,     // only elements at fixed places from its ends, so its length may vary
  Elements,  // through shape arithmetic: if there are too many for symbols, the graph is cut
  Contents,  // an operator reads them directly: if there are too many for symbols, they are guarded
};

/// For each input of the part. It follows `Operator::value_inputs` back through shape arithmetic, but not through
/// computation on data, such as the sum of a mask along one axis; there the graph is cut instead.
/// `examples` may be empty; they supply the types and ranks that the part leaves open.
std::vector<Need> find_needs(const graph::Model& model, const Part& part, std::span<const Datum> examples);

}  // namespace symfuse::ops
