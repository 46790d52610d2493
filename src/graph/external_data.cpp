#include "graph/external_data.h"

#include <algorithm>
#include <filesystem>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::graph {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

std::string normal_form(std::string_view location) { return fs::path(location).lexically_normal().string(); }

}  // namespace

void ExternalFiles::provide(std::string_view location, SharedBytes contents) {
  files_[normal_form(location)] = std::move(contents);
}

const SharedBytes& ExternalFiles::open(std::string_view location) {
  const std::string key = normal_form(location);
  const auto found = files_.find(key);
  if (found != files_.end()) return found->second;
  return files_.emplace(key, map_file(opened_.emplace_back(resolve(location)))).first->second;
}

bool ExternalFiles::has_opened(const fs::path& canonical) const { return contains(opened_, canonical.string()); }

std::string ExternalFiles::resolve(std::string_view location) const {
  if (location.empty() || location.find('\0') != std::string_view::npos) {
    fail(ErrorCode::InvalidGraph, "its external data has no valid location");
  }
  if (model_path_.empty() && folder_.empty()) {
    fail(ErrorCode::InvalidArgument,
         "its external data is in the file '{}', which a model given as bytes cannot reach; give the model's path, "
         "or the option 'session.model_external_initializers_file_folder_path'",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail(ErrorCode::InvalidGraph, "its external data '{}' is outside the model's folder", location);
  }

  std::error_code error;
  const fs::path given = folder_.empty() ? fs::absolute(model_path_, error).parent_path() : fs::path(folder_);
  const fs::path folder = fs::canonical(given, error);
  if (error)
    fail(ErrorCode::NotFound, "cannot read the folder of its external data, '{}': {}", given.string(), error.message());
  const fs::path target_folder = fs::canonical(model_path_, error).parent_path();
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    fail(ErrorCode::NotFound, "its external data file '{}' is missing from '{}': {}", location, folder.string(),
         error.message());
  }
  if (!lies_in(file, folder) && !lies_in(file, target_folder)) {
    fail(ErrorCode::InvalidGraph, "its external data '{}' is a link to a file outside the model's folder", location);
  }
  return file.string();
}

}  // namespace symfuse::graph
