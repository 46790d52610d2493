#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"

namespace symfuse::graph {

/// The files beside a model that hold its weights. Each is mapped once.
class ExternalFiles {
 public:
  /// An empty path stands for a model that came as bytes. A folder takes the place of the model's own.
  explicit ExternalFiles(std::string model_path, std::string folder = {})
      : model_path_(std::move(model_path)), folder_(std::move(folder)) {}

  /// Stands in for the file at a location.
  void provide(std::string_view location, SharedBytes contents);

  /// Refuses a location that leads out of the model's folder, by its text or through a link. Where the model's file is
  /// itself a link, as in the Hugging Face cache, a link may also lead into the folder of that file's target.
  const SharedBytes& open(std::string_view location);

  bool has_opened(const std::filesystem::path& canonical) const;

 private:
  std::string resolve(std::string_view location) const;

  std::string model_path_;
  std::string folder_;
  std::map<std::string, SharedBytes> files_;  // by the location's normal form
  std::vector<std::string> opened_;
};

}  // namespace symfuse::graph
