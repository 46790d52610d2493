#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "symfuse/tensor.h"

namespace symfuse {

/// A model, and what the caller puts in place of parts of it. All is copied when the graph is added.
struct ModelSource {
  std::string path;
  std::optional<std::string_view> bytes;  ///< The contents of a model's file, in place of the path.

  /// Replace the initializers of these names, and must have their types and shapes. One set may serve several models,
  /// so a name that the model lacks is passed over.
  std::map<std::string, Tensor> initializers;
  /// The same, but the model must have each name.
  std::map<std::string, Tensor> external_initializers;
  /// The contents of external data files, by their locations in the model.
  std::map<std::string, std::string_view> external_files;

  /// Fix the inputs' open dimensions that have these names, or these denotations in any case.
  std::map<std::string, int64_t> sizes_by_name;
  std::map<std::string, int64_t> sizes_by_denotation;
};

}  // namespace symfuse
