#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"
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

}  // namespace

SharedBytes map_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(ErrorCode::InvalidArgument, "a path cannot hold a null character");
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_to_read(path, errno);
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* open) { close(*open); });

  struct stat status = {};
  if (fstat(descriptor, &status) != 0) fail_to_read(path, errno);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::InvalidArgument, "cannot read '{}': it is {}", path,
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  const auto length = static_cast<size_t>(status.st_size);
  if (length < kSmallestMapped) return read_whole(descriptor, length, path);
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) fail_to_read(path, errno);
  return {{static_cast<const char*>(start), length}, std::shared_ptr<const void>(start, Unmap{start, length})};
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
