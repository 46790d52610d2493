#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "symfuse/tensor.h"

namespace symfuse {

/// Bytes, and what keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

/// Maps a regular file for reading; one under a megabyte is copied instead, and may be overwritten afterwards.
/// Throws NOT_FOUND, or INVALID_ARGUMENT for what cannot be read or is no such file.
SharedBytes map_file(const std::string& path);

/// The contents of a file as they are now, whatever becomes of it. From a megabyte on they are mapped, so that their
/// pages can be let go: from the file itself while a lease guards that, and else from a copy without a name, in TMPDIR
/// or /var/tmp, or without room there, in memory.
SharedBytes snapshot_file(const std::string& path);
/// The same for bytes in memory.
SharedBytes snapshot(std::string_view bytes);

/// Lets the system take back the memory under a tensor whose owner is such a mapping. The elements stay readable,
/// and come from the file again if they are touched. Does nothing for any other tensor.
void release_mapped_pages(const Tensor& tensor);

}  // namespace symfuse
