#include "codegen/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <system_error>
#include <tuple>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/log.h"

// The cache is one private folder inside the given directory, which may thus hold other things or be shared:
//   <key>.entry            the format's name, the key, a hash of the blob, and the blob
//   <key>.<random>.partial an entry being written; renaming publishes it
//   ledger                 one byte for each block in use. Appending is atomic, so counting needs no lock

namespace symfuse::codegen {
namespace {

constexpr std::string_view kFolder = "/kernels";
constexpr std::string_view kFormat = "symfuse cache 1\n";
constexpr std::string_view kEntrySuffix = ".entry";
constexpr std::string_view kPartialSuffix = ".partial";
constexpr const char* kLedger = "ledger";
constexpr size_t kHashLength = 32;
constexpr size_t kHeaderLength = kFormat.size() + 2 * kHashLength;
constexpr uint64_t kBlockBytes = 4096;
/// No link is followed, and a pipe put in a file's place cannot block.
constexpr int kOpenFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

uint64_t blocks_for(uint64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

bool is_key(std::string_view text) {
  return text.size() == kHashLength && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string entry_name(const std::string& key) { return key + std::string(kEntrySuffix); }

std::string header_for(const std::string& key, std::string_view blob) {
  return std::string(kFormat) + key + content_hash(blob);
}

/// Root could change the program itself. Any other user who filled the cache must be named, by number.
bool is_trusted_owner(uid_t owner) {
  const char* named = std::getenv("SYMFUSE_CACHE_OWNER");  // NOLINT(concurrency-mt-unsafe)
  return owner == geteuid() || owner == 0 || (named != nullptr && std::to_string(owner) == named);
}

/// A file or folder that is open only if no stranger could have written it: entries hold code that will be run.
class PrivateFile {
 public:
  PrivateFile(int folder, const std::string& name, int flags)
      : descriptor_(openat(folder, name.c_str(), flags | kOpenFlags, S_IRUSR | S_IWUSR)) {
    if (descriptor_ < 0) return;
    if (fstat(descriptor_, &status_) == 0 && (S_ISREG(status_.st_mode) || (flags & O_DIRECTORY) != 0) &&
        is_trusted_owner(status_.st_uid) && (status_.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
      return;
    }
    close(descriptor_);
    descriptor_ = -1;
    errno = EPERM;
  }
  ~PrivateFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  uint64_t size_when_opened() const { return status_.st_size; }

  bool write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) return false;
      bytes.remove_prefix(written);
    }
    return true;
  }

 private:
  int descriptor_;
  struct stat status_ = {};
};

PrivateFile open_folder(const std::string& directory) {
  return {AT_FDCWD, directory.empty() ? "" : directory + std::string(kFolder), O_RDONLY | O_DIRECTORY};
}

void create_folder(const std::string& directory) {
  const std::string path = directory + std::string(kFolder);
  if (mkdir(path.c_str(), S_IRWXU) == 0 || errno != ENOENT) return;
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

/// Why a PrivateFile is not open.
std::string reason_for(int error) {
  return error == EPERM ? "another user could write to it (see SYMFUSE_CACHE_OWNER)"
                        : std::generic_category().message(error);
}

struct ListedFile {
  std::string name;
  uint64_t bytes;
  timespec last_used;

  bool is_entry() const { return name.ends_with(kEntrySuffix); }
};

/// The entries and partial entries.
std::vector<ListedFile> list_files(const PrivateFile& folder) {
  std::vector<ListedFile> files;
  const int descriptor = openat(folder.descriptor(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR* listing = fdopendir(descriptor);
  if (listing == nullptr) return files;
  while (const dirent* item = readdir(listing)) {
    const std::string_view name = item->d_name;
    if (!is_key(name.substr(0, kHashLength))) continue;
    if (name.substr(kHashLength) != kEntrySuffix && !name.ends_with(kPartialSuffix)) continue;
    struct stat status = {};
    if (fstatat(descriptor, item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode)) continue;
    files.push_back({std::string(name), static_cast<uint64_t>(status.st_size), status.st_mtim});
  }
  closedir(listing);
  return files;
}

bool remove_file(const PrivateFile& folder, const std::string& name) {
  return unlinkat(folder.descriptor(), name.c_str(), 0) == 0;
}

/// Deletes the least recently used files until the rest fit, and gives their blocks. What a killed process left
/// half written ages like the others.
uint64_t trim(const PrivateFile& folder, uint64_t most_blocks) {
  std::vector<ListedFile> files = list_files(folder);
  std::ranges::sort(files, {}, [](const ListedFile& file) {
    return std::tie(file.last_used.tv_sec, file.last_used.tv_nsec, file.name);
  });
  uint64_t blocks = 0;
  for (const ListedFile& file : files) blocks += blocks_for(file.bytes);
  for (const ListedFile& file : files) {
    if (blocks <= most_blocks) break;
    remove_file(folder, file.name);
    blocks -= blocks_for(file.bytes);
  }
  return blocks;
}

/// Lists the folder only when the ledger is new or full, and then makes room for many more stores.
void account_for(const PrivateFile& folder, uint64_t blocks, uint64_t most_blocks) {
  const PrivateFile ledger(folder.descriptor(), kLedger, O_WRONLY | O_CREAT | O_APPEND);
  const uint64_t before = ledger.size_when_opened();
  const bool recorded = ledger.is_open() && ledger.write_all(std::string(blocks, '\0'));
  if (recorded && before != 0 && before + blocks <= most_blocks) return;
  const uint64_t kept = trim(folder, most_blocks - most_blocks / 4);
  // Others may have stored meanwhile. Counting theirs twice only brings the next listing forward.
  const off_t meanwhile = lseek(ledger.descriptor(), 0, SEEK_END) - static_cast<off_t>(before + blocks);
  if (!recorded || ftruncate(ledger.descriptor(), static_cast<off_t>(kept) + std::max<off_t>(meanwhile, 0)) != 0) {
    remove_file(folder, kLedger);
  }
}

/// Gives 0 or an errno. There is no fsync: an entry torn by a power cut fails its checksum.
int publish(const PrivateFile& folder, const std::string& key, std::string_view blob) {
  uint64_t unique = 0;
  if (getrandom(&unique, sizeof(unique), GRND_NONBLOCK) < 0) unique = syscall(SYS_gettid);
  const std::string partial = format("{}.{:x}{}", key, unique, kPartialSuffix);
  const PrivateFile file(folder.descriptor(), partial, O_WRONLY | O_CREAT | O_EXCL);
  if (file.is_open() && file.write_all(header_for(key, blob).append(blob)) &&
      renameat(folder.descriptor(), partial.c_str(), folder.descriptor(), entry_name(key).c_str()) == 0) {
    return 0;
  }
  const int error = errno;
  if (error != EEXIST) remove_file(folder, partial);
  return error;
}

}  // namespace

std::string content_hash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return format("{:016x}{:016x}", hash.high64, hash.low64);
}

DiskCache::DiskCache(std::string directory, uint64_t most_bytes)
    : directory_(std::move(directory)), most_bytes_(most_bytes) {}

std::optional<std::string> DiskCache::load(const std::string& key) const {
  if (directory_.empty() || !is_key(key)) return std::nullopt;
  const PrivateFile folder = open_folder(directory_);
  const PrivateFile file(folder.descriptor(), entry_name(key), O_RDONLY);
  if (folder.is_open() && !file.is_open() && errno != ENOENT) {
    warn_once("an entry is ignored in", reason_for(errno));
  }
  const uint64_t size = file.size_when_opened();
  if (!file.is_open() || size < kHeaderLength || size > most_bytes_) return std::nullopt;
  std::string contents(size, '\0');
  if (read(file.descriptor(), contents.data(), size) != static_cast<ssize_t>(size)) return std::nullopt;
  if (!contents.starts_with(header_for(key, std::string_view(contents).substr(kHeaderLength)))) return std::nullopt;
  futimens(file.descriptor(), nullptr);  // the time of last change serves as that of last use
  contents.erase(0, kHeaderLength);
  return contents;
}

void DiskCache::store(const std::string& key, std::string_view bytes) const {
  const uint64_t blocks = blocks_for(kHeaderLength + bytes.size());
  const uint64_t most_blocks = most_bytes_ / kBlockBytes;
  if (directory_.empty() || !is_key(key) || blocks > most_blocks / 2) return;
  create_folder(directory_);
  const PrivateFile folder = open_folder(directory_);
  const int error = folder.is_open() ? publish(folder, key, bytes) : errno;
  if (error == 0) {
    account_for(folder, blocks, most_blocks);
  } else if (!folder.is_open() || error != ENOENT) {  // else a clear or trim got there first
    warn_once("compiled kernels are not being kept in", error == ENOENT ? "it cannot be created" : reason_for(error));
  }
}

void DiskCache::warn_if_unreadable() const {
  const PrivateFile folder = open_folder(directory_);
  if (!folder.is_open() && errno != ENOENT) warn_once("cannot use the cache", reason_for(errno));
}

DiskCache::Usage DiskCache::usage() const {
  warn_if_unreadable();
  Usage usage;
  for (const ListedFile& file : list_files(open_folder(directory_))) {
    usage.entries += file.is_entry() ? 1 : 0;
    usage.bytes += file.bytes;
  }
  return usage;
}

DiskCache::Usage DiskCache::clear() const {
  warn_if_unreadable();
  const PrivateFile folder = open_folder(directory_);
  Usage removed;
  for (const ListedFile& file : list_files(folder)) {
    if (!remove_file(folder, file.name)) continue;
    removed.entries += file.is_entry() ? 1 : 0;
    removed.bytes += file.bytes;
  }
  remove_file(folder, kLedger);
  return removed;
}

void DiskCache::warn_once(std::string_view problem, std::string_view reason) const {
  if (has_warned_->test_and_set()) return;
  try {
    warn("{} {}{}: {}", problem, directory_, kFolder, reason);
  } catch (...) {  // A log sink that throws must not fail the compilation
  }
}

}  // namespace symfuse::codegen
