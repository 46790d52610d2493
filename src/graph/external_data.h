#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/mapped_file.h"

namespace symfuse::graph {

/// The files beside a model that hold its weights. Each is mapped once.
class ExternalFiles {
 public:
  /// An empty path stands for a model that came as bytes.
  explicit ExternalFiles(std::string model_path) : model_path_(std::move(model_path)) {}

  /// Refuses a location that leads out of the model's folder, by its text or through a link. Where the model's file is
  /// itself a link, as in the Hugging Face cache, a link may also lead into the folder of that file's target.
  const SharedBytes& open(std::string_view location);

 private:
  std::string resolve(std::string_view location) const;

  std::string model_path_;
  std::map<std::string, SharedBytes, std::less<>> files_;
};

}  // namespace symfuse::graph
