#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"

namespace symfuse {
namespace {

constexpr size_t kSmallestMapped = size_t{1} << 20;

/// The deleter of a mapping. Its type is also how a tensor's owner is recognised as one.
struct Unmap {
  void* start;
  size_t length;
  void operator()(const void* /*owned*/) const { munmap(start, length); }
};

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  int number() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_to_read(const std::string& path, int error) {
  ErrorCode code = ErrorCode::InvalidArgument;
  if (error == ENOENT || error == ENOTDIR) code = ErrorCode::NotFound;
  if (error == ENOMEM) code = ErrorCode::OutOfMemory;
  fail(code, "cannot read '{}': {}", path, std::generic_category().message(error));
}

SharedBytes read_whole(int descriptor, size_t length, const std::string& path) {
  const std::shared_ptr<void> buffer = allocate_buffer(length);
  auto* start = static_cast<char*>(buffer.get());
  size_t filled = 0;
  while (filled < length) {
    const ssize_t count = read(descriptor, start + filled, length - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to_read(path, errno);
    if (count > 0) filled += count;
  }
  return {{start, filled}, buffer};
}

SharedBytes map_whole(int descriptor, size_t length, const std::string& path) {
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) fail_to_read(path, errno);
  return {{static_cast<const char*>(start), length}, std::shared_ptr<const void>(start, Unmap{start, length})};
}

/// Maps a new file without a name, which `write_some(descriptor, offset)` fills. Gives no owner if that fails.
template <typename WriteSome>
SharedBytes map_copy(size_t length, const WriteSome& write_some) {
  rlimit limit = {};  // Writing past it raises a signal.
  if (length < kSmallestMapped || getrlimit(RLIMIT_FSIZE, &limit) != 0 || length > limit.rlim_cur) return {};
  // Unlike /tmp, /var/tmp is seldom in memory itself.
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): symfuse never changes the environment
  std::string path = format("{}/symfuse-XXXXXX", chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp");
  const Descriptor copy(mkostemp(path.data(), O_CLOEXEC));
  if (copy.number() >= 0) {
    unlink(path.c_str());
    fallocate(copy.number(), 0, 0, static_cast<off_t>(length));  // only makes the writes faster
  }
  size_t filled = 0;
  while (copy.number() >= 0 && filled < length) {
    const ssize_t count = write_some(copy.number(), filled);
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) filled += count;
  }
  if (filled == length) return map_whole(copy.number(), length, path);
  log_info("{} bytes of a model stay in memory, since '{}' cannot be written", length, path);
  return {};
}

/// Gives `use(descriptor, length)`.
template <typename Use>
SharedBytes with_regular_file(const std::string& path, const Use& use) {
  if (path.find('\0') != std::string::npos) fail(ErrorCode::InvalidArgument, "a path cannot hold a null character");
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_to_read(path, errno);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::InvalidArgument, "cannot read '{}': it is {}", path,
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  return use(file.number(), static_cast<size_t>(status.st_size));
}

}  // namespace

SharedBytes map_file(const std::string& path) {
  return with_regular_file(path, [&](int file, size_t length) {
    return length < kSmallestMapped ? read_whole(file, length, path) : map_whole(file, length, path);
  });
}

SharedBytes snapshot_file(const std::string& path) {
  return with_regular_file(path, [&](int file, size_t length) {
    const SharedBytes mapped = map_copy(length, [&](int copy, size_t filled) {
      auto offset = static_cast<off_t>(filled);
      return sendfile(copy, file, &offset, length - filled);
    });
    return mapped.owner ? mapped : read_whole(file, length, path);
  });
}

SharedBytes snapshot(std::string_view bytes) {
  SharedBytes mapped = map_copy(
      bytes.size(), [&](int copy, size_t filled) { return write(copy, bytes.data() + filled, bytes.size() - filled); });
  if (mapped.owner) return mapped;
  const std::shared_ptr<void> buffer = allocate_buffer(bytes.size());
  auto* start = static_cast<char*>(buffer.get());
  std::ranges::copy(bytes, start);
  return {{start, bytes.size()}, buffer};
}

void release_mapped_pages(const Tensor& tensor) {
  const Unmap* mapping = std::get_deleter<Unmap>(tensor.owner());
  if (mapping == nullptr) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t offset = reinterpret_cast<uintptr_t>(tensor.data()) - reinterpret_cast<uintptr_t>(mapping->start);
  if (offset >= mapping->length) return;
  const size_t first = (offset + page - 1) / page * page;
  const size_t last = std::min(offset + tensor.byte_size(), mapping->length) / page * page;
  if (first < last) madvise(static_cast<char*>(mapping->start) + first, last - first, MADV_DONTNEED);
}

}  // namespace symfuse
