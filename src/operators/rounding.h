#pragma once

#include <vector>

#include "operators/context.h"
#include "operators/part.h"

namespace symfuse::ops {

/// Floats narrower than float32 are computed in float32. A node's result is rounded to its own type before anything
/// reads it, so that it is the same number for all its readers; only a sole reader that is `Smooth` takes it as it is.
class NarrowFloats {
 public:
  NarrowFloats(const graph::Model& model, const Part& part) : model_(model), part_(part) {}

  /// The result that is bound to this value of the model, as its readers see it.
  Value as_read(graph::ValueId id, Value result);

 private:
  void find_readers();

  const graph::Model& model_;
  const Part& part_;
  std::vector<bool> must_round_;  // by value; filled on first use
};

}  // namespace symfuse::ops
