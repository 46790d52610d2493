#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/size_program.h"
#include "runtime/array_ref.h"
#include "runtime/gpu/gemm.h"

/// All that a run needs to know of a kernel's schedule to launch it. As on the CPU, a kernel has cases, and a case is a
/// list of groups. Here a group is one launch, of whichever of its variants suits the sizes of the run.
namespace symfuse::runtime::gpu {

constexpr int kBlock = 256;  // threads, in every launch
constexpr int kVector = 4;
constexpr int kTransposeTile = 32;
constexpr int kProductTile = 64;
constexpr int kTileThreads = 16;  // along each side of a product's tile
constexpr int kKeyTile = 64;
constexpr int kMostClusterBlocks = 16;
/// A loop of up to this many elements is not worth sharing.
constexpr int64_t kShortLoop = 8;
/// In a row of up to this many elements, each is ranked by comparing it with all others.
constexpr int64_t kShortRanking = 128;
/// Blocks share the keys of a query only where it has more than these.
constexpr int64_t kFewKeys = 256;
/// Scores are computed several times rather than stored only where a query has more than these.
constexpr int64_t kManyKeys = 2048;

/// A position is one value for each of a group's outer axes.
enum class Form : uint8_t {
  Lane,       // a thread takes positions of its own, and runs any inner loops by itself
  Strip,      // a thread takes several rows of its column, and computes what they have in common once
  Team,       // 2 to `kBlock` threads share the inner loops of a position, and each gets the reductions' results
  Row,        // a team that has its whole row in registers, so that several passes read memory once
  Transpose,  // a block for each tile, with the loads that lie across the stores passed through shared memory
  Product,    // a block for each tile, with the operands of its contractions passed through shared memory
  Attention,  // a block for each tile of queries, which walks the keys in tiles and stores no scores
  Scan,       // a team for each row of running totals
  Select,     // a block for each `kBlock` of the best elements of a row
  Library,    // no kernel, but a call of the vendor's matrix product
};

struct Variant {
  Form form = Form::Lane;
  int width = 1;              // `kVector` where a step covers that many neighbours in memory
  int steps = 1;              // that a thread has under way at once; in attention, its rows
  int lanes = 0;              // of a row whose length is fixed
  bool spans_blocks = false;  // whether a row's team may be a cluster of blocks
  bool operator==(const Variant&) const = default;
};
std::string_view name_of(const Variant& variant);

/// Loops are given as the registers of their lengths.
struct GroupModel {
  std::vector<ArrayRef> inputs;
  std::vector<ArrayRef> outputs;
  std::vector<int> sizes;  // its size variables, as positions among those of its case
  std::vector<Variant> variants;

  SizeProgram extents;                  // over its size variables
  std::vector<int> outer;               // what all stores and reductions vary along, outermost first
  std::vector<std::vector<int>> inner;  // the loops inside a position
  bool inner_is_dense = false;          // whether neighbours in memory differ in an inner loop, not an outer one
  bool is_ordered = false;              // whether one thread has to run the inner loops, in order
  int most_lanes = kBlock;

  bool has_vectors = false;
  std::vector<int> multiples;  // vectors need `kVector` to divide these registers

  /// Of strips and tiles: the outer loops in three parts.
  std::vector<int> batch;
  std::vector<int> rows;
  std::vector<int> columns;
  bool has_tiles = false;
  int column_tile = 0;  // of attention, whose keys are its only inner loop
  int kept_ranks = -1;  // of a ranking, the register
  std::optional<GemmModel> gemm;
};

struct CaseModel {
  /// A reduced axis that is divided into chunks, whose size is one more size variable.
  struct Chunking {
    int extent = 0;         // registers of `chunks`
    int step_elements = 0;  // what one step along the axis covers
  };

  SizeProgram chunks;
  std::vector<Chunking> chunkings;
  SizeProgram workspaces;
  std::vector<int> workspace_bytes;  // its registers
  std::vector<GroupModel> groups;
};

/// One case, and a second for long rows: reductions in two phases, attention whose keys several blocks share, or
/// attention that computes its scores again where the first case stores them.
struct LaunchModel {
  std::vector<CaseModel> cases;
};

}  // namespace symfuse::runtime::gpu
