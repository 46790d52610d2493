#include "graph/external_data.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"

namespace symfuse::graph {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

}  // namespace

const SharedBytes& ExternalFiles::open(std::string_view location) {
  const auto found = files_.find(location);
  if (found != files_.end()) return found->second;
  return files_.emplace(location, map_file(resolve(location))).first->second;
}

std::string ExternalFiles::resolve(std::string_view location) const {
  if (location.empty() || location.find('\0') != std::string_view::npos) {
    fail(ErrorCode::InvalidGraph, "its external data has no valid location");
  }
  if (model_path_.empty()) {
    fail(ErrorCode::InvalidArgument,
         "its external data is in the file '{}', which a model given as bytes cannot reach; give the model's path",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail(ErrorCode::InvalidGraph, "its external data '{}' is outside the model's folder", location);
  }

  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path_, error).parent_path(), error);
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
