#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "symfuse/dtype.h"

namespace symfuse {

constexpr size_t kBufferAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;

/// Aligned, uninitialized memory; large blocks are asked for in huge pages. Throws OUT_OF_MEMORY.
std::shared_ptr<void> allocate_buffer(size_t bytes);

/// Whether SYMFUSE_GUARD_PAGES is set. Every buffer then touches an inaccessible page, by turns at its end and at its
/// start, and none shares memory with another, so that a stray access in generated code faults.
bool guard_pages_enabled();

/// The product of the sizes. Refuses a negative size, and a count whose bytes would overflow.
int64_t checked_element_count(std::span<const int64_t> shape);

/// Recycles buffers, since page faults on a fresh one cost more than most kernels. Buffers may outlive their pool.
class BufferPool {
 public:
  explicit BufferPool(size_t most_idle_bytes);
  std::shared_ptr<void> take(size_t bytes) const;

 private:
  struct Shelves;
  std::shared_ptr<Shelves> shelves_;
};

}  // namespace symfuse
