#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/file_lease.h"
#include "base/memory.h"

namespace symfuse {
namespace {

constexpr size_t kSmallestMappedFile = size_t{1} << 20;

/// The deleter of a mapping. Its type is also how a tensor's owner is recognised as one.
struct Unmap {
  void* start;
  size_t length;
  std::shared_ptr<void> lease;  // which may map something else here, and so ends first

  void operator()(const void* /*owned*/) {
    lease.reset();
    munmap(start, length);
  }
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

bool is_worth_a_file(size_t length) {
  rlimit limit = {};  // Writing past it raises a signal.
  return length >= kSmallestMappedFile && getrlimit(RLIMIT_FSIZE, &limit) == 0 && length <= limit.rlim_cur;
}

std::string folder_for_copies() {
  // Unlike /tmp, /var/tmp is seldom in memory itself.
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): symfuse never changes the environment
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

bool write_whole(int file, std::string_view bytes) {
  fallocate(file, 0, 0, static_cast<off_t>(bytes.size()));  // only makes the writes faster
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

/// A file without a name that holds the bytes: in the folder if that has room, or else in memory.
Descriptor write_copy(std::string_view bytes, const std::string& folder) {
  std::string path = folder + "/symfuse-XXXXXX";
  Descriptor on_disk(mkostemp(path.data(), O_CLOEXEC));
  if (on_disk.number() >= 0 && unlink(path.c_str()) == 0 && write_whole(on_disk.number(), bytes)) return on_disk;
  Descriptor in_memory(memfd_create("symfuse", MFD_CLOEXEC));
  return write_whole(in_memory.number(), bytes) ? std::move(in_memory) : Descriptor(-1);
}

/// Puts a copy under a mapping, at the same address, so that those who read it notice nothing.
bool move_to_copy(std::string_view mapped, const std::string& folder) {
  const Descriptor copy = write_copy(mapped, folder);
  void* start = const_cast<char*>(mapped.data());
  return copy.number() >= 0 &&
         mmap(start, mapped.size(), PROT_READ, MAP_PRIVATE | MAP_FIXED, copy.number(), 0) == start;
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
    return length < kSmallestMappedFile ? read_whole(file, length, path) : map_whole(file, length, path);
  });
}

SharedBytes snapshot_file(const std::string& path) {
  return with_regular_file(path, [&](int file, size_t length) {
    if (!is_worth_a_file(length)) return read_whole(file, length, path);
    SharedBytes mapped = map_whole(file, length, path);
    const auto move = [bytes = mapped.bytes, folder = folder_for_copies()] { return move_to_copy(bytes, folder); };
    std::shared_ptr<void>& lease = std::get_deleter<Unmap>(mapped.owner)->lease;
    lease = lease_file(file, move);
    if (!lease && !move()) fail_to_read(path, errno);
    return mapped;
  });
}

SharedBytes snapshot(std::string_view bytes) {
  const Descriptor copy = is_worth_a_file(bytes.size()) ? write_copy(bytes, folder_for_copies()) : Descriptor(-1);
  if (copy.number() >= 0) return map_whole(copy.number(), bytes.size(), "a copy of the model");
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
