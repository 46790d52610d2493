#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse {
namespace {

constexpr size_t kSmallestMapped = size_t{256} << 10;
constexpr size_t kSmallestPooled = size_t{16} << 10;
constexpr int64_t kMostElements = int64_t{1} << 58;

size_t page_size() { return sysconf(_SC_PAGESIZE); }
size_t aligned_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

[[noreturn]] void fail_to_allocate(size_t bytes) {
  fail(ErrorCode::OutOfMemory, "cannot allocate {} bytes: out of memory", bytes);
}

/// Maps `length` bytes; the result points at their start.
std::shared_ptr<char> map_pages(size_t length) {
  // The kernel may promise more than the machine has, and kill the process when it is touched.
  if (length / page_size() > static_cast<size_t>(sysconf(_SC_PHYS_PAGES))) fail_to_allocate(length);
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_to_allocate(length);
  return {static_cast<char*>(start), [length](char* pages) { munmap(pages, length); }};
}

std::shared_ptr<void> allocate_guarded(size_t bytes) {
  static std::atomic<unsigned> turn;
  const size_t page = page_size();
  const size_t usable = aligned_up(bytes, page);
  const auto pages = map_pages(usable + 2 * page);
  mprotect(pages.get(), page, PROT_NONE);
  mprotect(pages.get() + page + usable, page, PROT_NONE);
  return {pages, pages.get() + page + (turn++ % 3 == 0 ? 0 : usable - bytes)};
}

std::shared_ptr<void> allocate_in_huge_pages(size_t bytes) {
  const auto pages = map_pages(bytes + kHugePage);
  const auto address = reinterpret_cast<uintptr_t>(pages.get());
  char* start = pages.get() + (aligned_up(address, kHugePage) - address);
  // A partly used last huge page would only waste memory.
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {pages, start};
}

/// Eight classes to each power of two, so that similar sizes share buffers.
size_t size_class(size_t bytes) { return aligned_up(bytes, std::bit_floor(bytes) / 8); }

}  // namespace

bool guard_pages_enabled() {
  static const bool enabled = std::getenv("SYMFUSE_GUARD_PAGES") != nullptr;
  return enabled;
}

std::shared_ptr<void> allocate_buffer(size_t bytes) {
  if (bytes > static_cast<size_t>(INT64_MAX)) fail_to_allocate(bytes);
  if (guard_pages_enabled()) return allocate_guarded(bytes);
  if (bytes >= kHugePage) return allocate_in_huge_pages(bytes);
  if (bytes >= kSmallestMapped) return map_pages(bytes);
  // One block holds the count of owners too, and aligning by hand keeps it on malloc's fast path.
  auto block = std::make_shared_for_overwrite<char[]>(bytes + kBufferAlignment);  // NOLINT(*-avoid-c-arrays)
  const auto address = reinterpret_cast<uintptr_t>(block.get());
  char* start = block.get() + (aligned_up(address, kBufferAlignment) - address);
  return {std::move(block), start};
}

int64_t checked_element_count(std::span<const int64_t> shape) {
  if (any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorCode::InvalidArgument, "the shape {} has a negative size", shape_text(shape));
  }
  if (contains(shape, 0)) return 0;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count) || count >= kMostElements) {
      fail(ErrorCode::OutOfMemory, "the element count of the shape {} overflows", shape_text(shape));
    }
  }
  return count;
}

struct BufferPool::Shelves {
  struct Idle {
    size_t bytes;
    std::shared_ptr<void> buffer;
  };

  std::shared_ptr<void> take(size_t bytes) {
    const std::lock_guard lock(mutex);
    // The buffer returned last is the likeliest to be in cache.
    for (size_t index = idle.size(); index-- > 0;) {
      if (idle[index].bytes != bytes) continue;
      std::shared_ptr<void> buffer = std::move(idle[index].buffer);
      idle.erase(idle.begin() + static_cast<ptrdiff_t>(index));
      idle_bytes -= bytes;
      return buffer;
    }
    return nullptr;
  }

  void put(size_t bytes, std::shared_ptr<void> buffer) {
    constexpr size_t kMostIdleBuffers = 256;
    if (bytes > most_idle_bytes) return;
    const std::lock_guard lock(mutex);
    idle.push_back({bytes, std::move(buffer)});
    idle_bytes += bytes;
    while (idle_bytes > most_idle_bytes || idle.size() > kMostIdleBuffers) {
      idle_bytes -= idle.front().bytes;
      idle.erase(idle.begin());
    }
  }

  size_t most_idle_bytes = 0;
  std::mutex mutex;
  std::vector<Idle> idle;
  size_t idle_bytes = 0;
};

BufferPool::BufferPool(size_t most_idle_bytes) : shelves_(std::make_shared<Shelves>()) {
  shelves_->most_idle_bytes = most_idle_bytes;
}

std::shared_ptr<void> BufferPool::take(size_t bytes) const {
  if (bytes < kSmallestPooled || guard_pages_enabled()) return allocate_buffer(bytes);
  bytes = size_class(bytes);
  std::shared_ptr<void> buffer = shelves_->take(bytes);
  if (!buffer) buffer = allocate_buffer(bytes);
  void* start = buffer.get();
  return {start, [bytes, buffer = std::move(buffer), home = std::weak_ptr(shelves_)](void*) mutable {
            if (const auto shelves = home.lock()) shelves->put(bytes, std::move(buffer));
          }};
}

}  // namespace symfuse
