#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace symfuse::codegen {

/// A 128-bit hash of the bytes, as 32 hexadecimal digits.
std::string content_hash(std::string_view bytes);

/// Changes whenever the code that the compiler generates may have.
std::string_view compiler_build_id();

/// Blobs on disk, by a `content_hash`. Safe for many threads and processes at once. A corrupt, foreign or unwritable
/// cache only misses: nothing here throws.
class DiskCache {
 public:
  static constexpr uint64_t kDefaultMostBytes = uint64_t{1} << 30;

  /// An empty directory turns the cache off.
  explicit DiskCache(std::string directory, uint64_t most_bytes = kDefaultMostBytes);

  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, std::string_view bytes) const;

  struct Usage {
    uint64_t entries = 0;
    uint64_t bytes = 0;
  };
  Usage usage() const;
  /// Deletes the files that the cache wrote and no others, and tells what they were.
  Usage clear() const;

 private:
  void warn_if_unreadable() const;
  void warn_once(std::string_view problem, std::string_view reason) const;

  std::string directory_;
  uint64_t most_bytes_;
  std::shared_ptr<std::atomic_flag> has_warned_ = std::make_shared<std::atomic_flag>();
};

}  // namespace symfuse::codegen
