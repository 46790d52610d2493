#pragma once

#include <optional>
#include <vector>

#include "runtime/gpu/launch_model.h"
#include "schedule/gpu/attention.h"
#include "schedule/gpu/comparisons.h"
#include "schedule/gpu/gemm.h"
#include "schedule/schedule.h"

/// As on the CPU, a hint graph yields cases, and a case is a list of groups that are joined through workspace. Here a
/// group is one launch, of whichever of its variants suits the sizes of the run.
namespace symfuse::schedule::gpu {

using runtime::gpu::Form;
using runtime::gpu::kBlock;
using runtime::gpu::kProductTile;
using runtime::gpu::kShortLoop;
using runtime::gpu::kTransposeTile;
using runtime::gpu::kVector;
using runtime::gpu::Variant;

constexpr int kWarp = 32;
constexpr int kProductDepth = 16;

struct Capabilities {
  bool has_library = false;       // of matrix products
  int cluster_blocks = 1;         // how many blocks can write to each other's shared memory
  bool has_convolutions = false;  // in that library too
};

struct Group : GroupGraph {
  std::vector<Variant> variants;
  std::vector<AxisId> order;               // of all axes, outermost first
  std::vector<AxisId> outer;               // what all stores and reductions vary along, outermost first
  std::vector<std::vector<AxisId>> inner;  // the loops inside a position
  bool inner_is_dense = false;             // whether neighbours in memory differ in an inner axis, not an outer one
  bool is_ordered = false;                 // whether one thread has to run the inner loops, in order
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

  /// A group that is one of these has only its forms.
  std::optional<Attention> attention;
  int column_tile = 0;
  std::optional<Scan> scan;
  std::optional<Ranking> ranking;
};

struct Case {
  std::vector<Chunking> chunkings;
  std::vector<Group> groups;
  std::vector<Expr> workspace_bytes;
};

/// One case, and perhaps a second for long rows; see `LaunchModel`.
struct Schedule {
  std::vector<Case> cases;
};

/// The graph must have passed `loop::verify`.
Schedule make_schedule(const loop::Graph& hint, const Capabilities& device, const Dumper& dumper = {});

/// Works out the loops of a part, and the variants that its sizes may call for.
Group make_group(GroupGraph part, const Capabilities& device);

/// Boils a schedule down to the numbers from which a run chooses its case, variants and grids.
runtime::gpu::LaunchModel make_launch_model(const Schedule& schedule);
runtime::gpu::GroupModel make_group_model(const Group& group);

}  // namespace symfuse::schedule::gpu
