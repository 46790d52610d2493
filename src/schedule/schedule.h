#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/dumper.h"
#include "loop/graph.h"
#include "loop/slides.h"
#include "runtime/cpu/launch_model.h"
#include "schedule/microkernel.h"
#include "schedule/record_format.h"

/// A hint graph yields alternative cases. A case is a list of groups that all run, joined through workspace. A group is
/// a parallel loop over tiles, whose sizes are chosen on each run, around ordered stages that share a thread's scratch.
namespace symfuse::schedule {

using loop::AxisId;
using loop::NodeId;
using runtime::ArrayRef;
using sym::Expr;

/// Up to this stride, moving whole vectors and shuffling their lanes beats a gather or a scatter.
constexpr int64_t kMostShuffledStride = 4;

/// From so many stores on, the body of a loop is long, and has work enough for all of a core's units.
constexpr int kManyStores = 6;

/// C[rows, columns] = A[rows, depth] * B[depth, columns], in words. Rows of B and C are dense, and padded to whole
/// vectors.
struct GemmShape {
  /// How B is read. With few rows it is streamed from memory once: column by column if it is dense along the depth,
  /// and a panel is then one column, or else step by step of the depth.
  enum class Walk : uint8_t { Panels, Columns, Depth };

  Expr rows;
  Expr columns;
  Expr depth;
  Expr a_row_stride;
  Expr a_depth_stride;
  Expr b_depth_stride;
  Expr b_panel_stride;  // from a column to the one that is a register block further
  Expr c_row_stride;
  int microkernel = 0;                  // a position in `CpuOptions::microkernels`
  std::optional<RecordFormat> records;  // with these, a step of the depth is one record
  Walk walk = Walk::Panels;
  bool clears_padding = false;  // of B, where that is scratch
  /// If set, A holds the windows of a convolution, and has no strides: its element is at the sum of the offsets that
  /// two tables give for the row and for the step. They follow each other in this buffer of the scratch, steps first.
  std::optional<int> offset_tables;

  /// Its key among a kernel's routines, which follows from the product alone.
  int64_t routines_key() const {
    return microkernel + (offset_tables ? 1 << 7 : 0) + (records ? records->code() << 8 : 0);
  }
};

/// What an array holds at this offset will be needed soon. The offset is dense along the stage's vector axis.
struct Prefetch {
  loop::Node array;
  Expr offset;
  Expr bytes;  // for a product, which fetches so many from there on
};

/// Neighbouring positions of a sliding window whose reductions are taken together.
struct WindowBlock {
  static constexpr int kMostPositions = 8;    // enough sums to keep a core busy
  static constexpr int64_t kMostPlaces = 63;  // of the input that they cover, with the taps written out

  loop::Slide slide;
  int positions = 1;
  bool writes_taps_out = false;  // so that the positions share their loads
  bool operator==(const WindowBlock&) const = default;
};

struct Stage {
  using Kind = runtime::cpu::StageModel::Kind;

  Kind kind = Kind::Loops;
  std::vector<NodeId> stores;
  std::vector<AxisId> loops;       // outermost first
  std::vector<AxisId> inner_axes;  // those that the transpose or the product walks by itself
  AxisId vector_axis = loop::kNoAxis;
  int unroll = 1;         // vectors in each iteration
  bool is_brief = false;  // beside the other stages, so that the size of its code matters more than its speed
  /// If not 0, the reduction is inside the vector loop and takes this many steps at a time, adding them up in memory,
  /// so that it follows few streams at once.
  int reduction_block = 0;
  /// If set, the stage runs only when one of these grid axes has moved on.
  std::optional<std::vector<AxisId>> refresh_axes;
  /// If set, the stage has one reduction, and may go on from its results to the stores. One of those may take
  /// a sum over the positions, if they make a single block.
  std::optional<WindowBlock> window;
  GemmShape gemm;
  std::vector<Prefetch> prefetches;

  // Estimates for the cost model.
  double cycles_per_vector = 0;
  double cycles_per_row = 0;
  double bytes_read = 0;  // for each element, scratch and broadcasts aside
  double bytes_written = 0;
  double scratch_bytes = 0;  // read and written
  double reread_bytes = 0;   // see StageModel
};

struct GridAxis {
  using Kind = runtime::cpu::GridAxisModel::Kind;

  AxisId axis = loop::kNoAxis;   // counts the tiles
  AxisId inner = loop::kNoAxis;  // none if a tile is one element
  Expr extent;
  int tile_variable = -1;  // the size variable that holds the tile size
  /// Rows of a product are tiled so that they stay one run: a tile is longer than 1 only if the later rows are whole.
  Kind kind = Kind::Plain;
  int64_t granule = 1;    // a tile is a multiple of this, or the whole axis
  int64_t preferred = 1;  // and at least this long unless threads lack work
};

/// How a group differs from the others with the same hint graph.
struct GroupStyle {
  bool vector_across_rows = false;
  bool vector_along_panels = false;  // and compute nothing ahead, so that weights are expanded where they are used
  bool keep_rows = true;             // store an expensive value for later stages rather than compute it again
  bool skips_hidden_keys = false;    // of an online softmax
  bool keeps_code_short = false;     // as a part of a band, or packing: no streaming stores, and no unrolled sums
  bool streams_operands = false;     // its products have few rows, and read their second operand once, in place
  bool sums_products = false;        // its product is a plain sum, in the hope that it is thin
  bool vector_along_depth = false;   // of that sum
};

/// The part of an axis that a tile walks, which it finds before its stages.
struct KeyRange {
  AxisId keys = loop::kNoAxis;
  /// No loops, but the numbers that the stages use for the start and the length of that part.
  AxisId start_axis = loop::kNoAxis;
  AxisId length_axis = loop::kNoAxis;
  /// Their values. Indirect symbol 0 is the least `first` over the rows of the tile, and symbol 1 the greatest `end`.
  Expr start;
  Expr length;
  NodeId first = 0;
  NodeId end = 0;
  std::vector<AxisId> rows;
};

/// What one group computes, with arrays and size variables of its own: Data k is inputs[k], Output k is outputs[k], and
/// size variable k is sizes[k] of the case. Here a constant Data is packed weights.
struct GroupGraph {
  loop::Graph hint;
  std::vector<ArrayRef> inputs;
  std::vector<ArrayRef> outputs;
  std::vector<int> sizes;
};

struct Group : GroupGraph {
  GroupStyle style;

  /// The size variables of the hint graph, then the tile sizes. Its workspaces are scratch.
  loop::Graph impl;
  std::vector<GridAxis> grid;  // the last one moves fastest
  std::optional<KeyRange> key_range;
  std::vector<Stage> stages;
  std::vector<Expr> scratch_offsets;  // in bytes, by buffer id
  Expr scratch_bytes;
  bool may_stream = false;  // whether its outputs can be large enough to be written around the cache
};

/// A reduced axis that a case divides into chunks. The chunk's size is one more size variable.
struct Chunking {
  Expr extent;
  Expr step_elements = 1;  // what one step along the axis covers
  Expr step_terms = 1;     // and what it adds to each result
  /// If `longest_share` is set, the chunks are as few as give the threads equal shares, with so many tasks for each.
  Expr other_tasks = 1;
  int64_t longest_share = 0;
};

struct Case {
  std::string name;
  std::vector<Chunking> chunkings;
  std::optional<runtime::ChunkLoopModel> chunk_loop;
  std::optional<runtime::cpu::BandModel> bands;
  bool may_decline = false;  // after a look at the data; the first case then runs instead
  std::vector<Expr> workspace_bytes;
  std::vector<Group> groups;
};

struct Schedule {
  /// These run once, and fill the Constant arrays that all cases read. They have no size variables.
  std::vector<Group> packing;
  std::vector<int64_t> constant_bytes;
  std::vector<Case> cases;
  /// Constant Data of which a reduction gathers many rows. They gain from aligned memory in huge pages.
  std::vector<int> tables;
};

/// The graph must have passed `loop::verify`.
Schedule make_schedule(const loop::Graph& hint, const CpuOptions& options, const Dumper& dumper = {});

}  // namespace symfuse::schedule
