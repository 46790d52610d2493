#pragma once

#include <span>
#include <vector>

#include "base/options.h"
#include "operators/value_dependence.h"
#include "runtime/backend.h"

/// The inputs of a model: checking real ones, and making up examples from hints.
namespace symfuse::jit {

/// Refuses inputs that disagree with what the model declares. With `need_data` off, a tensor may lack its elements.
/// Without a back end, all must be on the host.
void check_feeds(const graph::Model& model, const ops::Part& part, std::span<const Datum> feeds, bool need_data = true,
                 const runtime::Backend* backend = nullptr);

/// Whether it is a tensor with a shape but no elements.
bool lacks_data(const Datum& feed);

/// Finds the inputs that hints name. Refuses hints that disagree with what the model declares, or with each other.
void resolve_hints(const graph::Model& model, const ops::Part& part, GraphSettings& settings);

struct Examples {
  /// Sets of inputs to try in turn, the most general first. Only value-dependent inputs have elements.
  std::vector<std::vector<Datum>> candidates;
  /// The inputs for which a size or a value had to be made up.
  std::vector<std::string> defaulted;
};

/// Inputs to compile for: those given, as far as they go, then the hints, and then defaults.
Examples make_examples(const graph::Model& model, const ops::Part& part, std::span<const ops::Need> needs,
                       const GraphSettings& settings, std::span<const Datum> given);

}  // namespace symfuse::jit
