#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/affinity.h"
#include "base/hints.h"
#include "base/settings.h"

namespace symfuse {

using OptionMap = std::map<std::string, std::string>;

constexpr std::string_view kHintShapeOption = "ge.inputHintShape";
constexpr std::string_view kHintValueOption = "ge.inputHintValue";

/// All options of a graph, parsed.
struct GraphSettings {
  static constexpr int kDefaultMostVariants = 64;

  CompileSettings compile;
  /// The one predicate that says whether a graph is under AutoFuse. Without it there is no fusion and no slicing.
  bool autofuse = true;
  bool slicing = true;
  int thread_count = 0;                       // 0 for one thread on each core
  std::vector<Processors> thread_affinities;  // none, or one for each thread but the caller
  bool denormals_as_zero = false;
  int most_variants = kDefaultMostVariants;  // in each guard cache
  std::vector<Hint> hint_shapes;
  std::vector<Hint> hint_values;
  std::string dump_directory;
  std::vector<Target> cached_targets;  // which compilations also fill the disk cache for
};

/// Takes no option from the environment. A malformed value is an error, and an unknown key a warning.
GraphSettings parse_options(const OptionMap& options);

/// The graph's options, over the session's, over those of the environment.
GraphSettings resolve_options(const OptionMap& session, const OptionMap& graph);

}  // namespace symfuse
