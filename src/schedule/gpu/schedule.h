#pragma once

#include <span>
#include <string>
#include <vector>

#include "schedule/schedule.h"
#include "symbolic/program.h"

/// As on the CPU, a hint graph yields cases, and a case is a list of groups that are joined through workspace. Here a
/// group is one launch, in whichever of its forms suits the sizes of the run.
namespace symfuse::schedule::gpu {

constexpr int kBlock = 256;  // threads, in every launch
constexpr int kWarp = 32;
constexpr int kVector = 4;
constexpr int kTransposeTile = 32;
constexpr int kProductTile = 64;
constexpr int kProductDepth = 16;

/// A position is one value for each of a group's outer axes.
enum class Form : uint8_t {
  Lane,       // a thread for each position, which runs any inner loops by itself
  Vector,     // a thread for each `kVector` neighbouring positions
  Team,       // 2 to `kBlock` threads share the inner loops of a position, and each gets the reductions' results
  Transpose,  // a block for each tile, with the loads that lie across the stores passed through shared memory
  Product,    // a block for each tile, with the operands of its contractions passed through shared memory
};
std::string_view to_string(Form form);

struct Group {
  /// With arrays and size variables of its own, as in `schedule::Group`.
  loop::Graph graph;
  std::vector<ArrayRef> inputs;
  std::vector<ArrayRef> outputs;
  std::vector<int> sizes;

  std::vector<Form> forms;
  std::vector<AxisId> outer;               // what all stores and reductions vary along, outermost first
  std::vector<std::vector<AxisId>> inner;  // the loops inside a position
  bool inner_is_dense = false;             // whether neighbours in memory differ in an inner axis, not an outer one

  /// Of the tiled forms: the outer axes in three parts, and the loads or contractions that go by tiles.
  std::vector<AxisId> batch;
  std::vector<AxisId> rows;
  std::vector<AxisId> columns;
  std::vector<NodeId> staged;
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
Schedule make_schedule(const loop::Graph& hint);

struct Launch {
  Form form = Form::Lane;
  int64_t blocks = 0;
  int lanes = 1;               // of a team
  std::vector<int64_t> sizes;  // by the group's size variable
};

struct Plan {
  int case_index = 0;
  std::vector<int64_t> workspace_bytes;
  std::vector<Launch> launches;  // by group
};

Launch plan_launch(const Group& group, std::vector<int64_t> sizes);
Plan make_plan(const Schedule& schedule, std::span<const int64_t> sizes);
std::string describe(const Plan& plan);

}  // namespace symfuse::schedule::gpu
