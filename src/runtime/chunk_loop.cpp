#include "runtime/chunk_loop.h"

#include <algorithm>

#include "base/algorithm.h"

namespace symfuse::runtime {

std::vector<Chunk> divide_into_chunks(const ChunkLoopModel& loop, std::span<const int64_t> sizes) {
  constexpr int64_t kMostChunks = 4096;  // since each is planned, also where another axis is empty
  const auto registers = loop.sizes.evaluate(sizes);
  const int64_t extent = registers[loop.extent];
  const int64_t longest = std::max(registers[loop.longest], loop.granule);
  if (extent <= longest) return {{0, extent}};
  const int64_t length = round_up(ceil_div(extent, std::min(ceil_div(extent, longest), kMostChunks)), loop.granule);
  std::vector<Chunk> chunks;
  for (int64_t start = 0; start < extent; start += length) chunks.push_back({start, std::min(length, extent - start)});
  return chunks;
}

int workspace_in_chunk(const ChunkLoopModel& loop, int workspace, size_t chunk) {
  if (chunk % 2 == 0) return workspace;
  for (const auto& [read, written] : loop.carried) {
    if (workspace == read || workspace == written) return workspace == read ? written : read;
  }
  return workspace;
}

}  // namespace symfuse::runtime
