#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "schedule/gpu/gemm.h"
#include "schedule/schedule.h"
#include "symbolic/program.h"

/// As on the CPU, a hint graph yields cases, and a case is a list of groups that are joined through workspace. Here a
/// group is one launch, of whichever of its variants suits the sizes of the run.
namespace symfuse::schedule::gpu {

constexpr int kBlock = 256;  // threads, in every launch
constexpr int kWarp = 32;
constexpr int kVector = 4;
constexpr int kTransposeTile = 32;
constexpr int kProductTile = 64;
constexpr int kProductDepth = 16;
constexpr int kMostClusterBlocks = 16;
/// A loop of up to this many elements is not worth sharing.
constexpr int64_t kShortLoop = 8;

struct Capabilities {
  bool has_library = false;  // of matrix products
  int cluster_blocks = 1;    // how many blocks can write to each other's shared memory
};

/// A position is one value for each of a group's outer axes.
enum class Form : uint8_t {
  Lane,       // a thread takes positions of its own, and runs any inner loops by itself
  Strip,      // a thread takes several rows of its column, and computes what they have in common once
  Team,       // 2 to `kBlock` threads share the inner loops of a position, and each gets the reductions' results
  Row,        // a team that has its whole row in registers, so that several passes read memory once
  Transpose,  // a block for each tile, with the loads that lie across the stores passed through shared memory
  Product,    // a block for each tile, with the operands of its contractions passed through shared memory
  Library,    // no kernel, but a call of the vendor's matrix product
};

struct Variant {
  Form form = Form::Lane;
  int width = 1;              // `kVector` where a step covers that many neighbours along `Group::along`
  int steps = 1;              // that a thread has under way at once
  int lanes = 0;              // of a row whose length is fixed
  bool spans_blocks = false;  // whether a row's team may be a cluster of blocks
  bool operator==(const Variant&) const = default;
};
std::string_view name_of(const Variant& variant);

struct Group : Part {
  std::vector<Variant> variants;
  std::vector<AxisId> order;               // of all axes, outermost first
  std::vector<AxisId> outer;               // what all stores and reductions vary along, outermost first
  std::vector<std::vector<AxisId>> inner;  // the loops inside a position
  bool inner_is_dense = false;             // whether neighbours in memory differ in an inner axis, not an outer one
  /// The reductions that have one result for each position, in order. Those of one pass share a loop.
  std::vector<std::vector<NodeId>> passes;
  int most_lanes = kBlock;

  /// Of vectors: their axis, the sizes that `kVector` must divide, and by node the accesses that move one whole.
  AxisId along = loop::kNoAxis;
  std::vector<Expr> multiples;
  std::vector<bool> is_whole;

  /// Of strips and tiles: the outer axes in three parts, and the loads or contractions that go by tiles.
  std::vector<AxisId> batch;
  std::vector<AxisId> rows;
  std::vector<AxisId> columns;
  std::vector<NodeId> staged;
  std::optional<GemmPattern> gemm;
};

struct Case {
  std::vector<Chunking> chunkings;
  std::vector<Group> groups;
  sym::Program workspace_sizes;
  std::vector<int> workspace_registers;
};

/// One case, or two where reductions can be so long that they are better done in two phases.
struct Schedule {
  std::vector<Case> cases;
};

/// The graph must have passed `loop::verify`.
Schedule make_schedule(const loop::Graph& hint, const Capabilities& device);

/// Works out the loops of a part, and the variants that its sizes may call for.
Group make_group(Part part, const Capabilities& device);

struct Launch {
  Variant variant;
  int64_t blocks = 0;
  int lanes = 1;               // of a team
  std::vector<int64_t> sizes;  // by the group's size variable
  std::optional<Gemm> gemm;
};

struct Plan {
  int case_index = 0;
  std::vector<int64_t> workspace_bytes;
  std::vector<Launch> launches;  // by group
};

/// The team that holds a row with so many elements in each thread: a power of two, or whole blocks.
int64_t row_lanes(int64_t length, int elements_in_lane);
Launch plan_launch(const Group& group, std::vector<int64_t> sizes);
Plan make_plan(const Schedule& schedule, std::span<const int64_t> sizes);
std::string describe(const Plan& plan);

}  // namespace symfuse::schedule::gpu
