#pragma once

#include <span>
#include <utility>
#include <vector>

#include "base/size_program.h"

namespace symfuse::runtime {

/// A loop around all groups of a case, which then see one chunk of an axis at a time. The start and the length of the
/// chunk are the case's last two size variables.
struct ChunkLoopModel {
  SizeProgram sizes;  // over the kernel's size variables
  int extent = 0;     // registers
  int longest = 0;
  int64_t granule = 1;  // divides the start of every chunk
  /// Pairs of workspaces. A chunk reads from the first what the chunk before it wrote into the second.
  std::vector<std::pair<int, int>> carried;
};

struct Chunk {
  int64_t start = 0;
  int64_t length = 0;
};

/// At least one. All but the last have one length, and that is no longer.
std::vector<Chunk> divide_into_chunks(const ChunkLoopModel& loop, std::span<const int64_t> sizes);

/// The workspace whose memory this one has in a chunk. Those of a carried pair swap, so that nothing is copied.
int workspace_in_chunk(const ChunkLoopModel& loop, int workspace, size_t chunk);

}  // namespace symfuse::runtime
