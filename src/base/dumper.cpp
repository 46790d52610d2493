#include "base/dumper.h"

#include <filesystem>
#include <fstream>

#include "base/log.h"

namespace symfuse {

void Dumper::write(std::string_view stage, const std::function<std::string()>& contents) const {
  if (!enabled()) return;
  const std::string path = format("{}/{}{}", directory_, prefix_, stage);
  std::error_code error;
  std::filesystem::create_directories(directory_, error);
  if (error) return warn("cannot write the dump '{}': {}", path, error.message());
  std::ofstream file(path, std::ios::binary);
  file << contents();
  file.close();
  if (!file) warn("cannot write the dump '{}'", path);
}

}  // namespace symfuse
