#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "operators/inputs.h"
#include "operators/part.h"
#include "primitives/graph.h"
#include "symbolic/shape_env.h"

namespace symfuse::ops {

struct LoweringOptions {
  /// Whether an If on a computed condition waits for the next part, rather than calling its branches.
  bool sliced = true;
  /// Takes the examples as constants, and evaluates all that follows from them.
  bool reference = false;
};

/// Where an input of the remainder comes from.
struct Handover {
  bool from_result = false;  // else it is an input of the part before the cut
  int index = 0;
};

struct Lowered {
  /// Its outputs are those of the part's that are finished, in order, and then what else the remainder reads.
  prim::Graph graph;
  std::vector<InputSignature> signature;
  /// For each output of the part, its type if it is finished. The others are the remainder's, in order.
  std::vector<std::optional<prim::Type>> outputs;
  std::optional<Part> remainder;
  std::vector<Handover> handovers;
  /// The graphs that its nodes may call, by index. Each takes its own inputs, followed by what its node captures.
  std::map<int, Part> nested;
  std::vector<std::pair<graph::ValueId, prim::Type>> value_types;  // of all that the nodes computed
};

/// Turns as much of the part into primitives as can be inferred symbolically, for all inputs that are like the
/// examples: those that match the signature and pass the guards that are left in `env`. A node that needs a size or a
/// value that only a run can tell is left, with its descendants, to the remainder.
/// Only the examples that have a `Need` must hold elements.
Lowered lower(const graph::Model& model, const Part& part, std::span<const Need> needs, std::span<const Datum> examples,
              sym::ShapeEnv& env, const LoweringOptions& options);

}  // namespace symfuse::ops
