#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/size_program.h"
#include "base/target.h"
#include "runtime/array_ref.h"
#include "runtime/chunk_loop.h"
#include "runtime/cpu/bands.h"

/// All that a run needs to know of a kernel's schedule to choose its case, tiles and threads. A kernel has alternative
/// cases. A case is a list of groups that all run. A group is a parallel loop over tiles, and each tile passes through
/// the group's stages.
namespace symfuse::runtime::cpu {

/// A loop of a group. Stages refer to one by its position in `GroupModel::axes`.
struct AxisModel {
  int extent = 0;          // the register of its whole length
  int grid_position = -1;  // the grid axis that it is the inside of, if any
};

/// An axis of the parallel loop.
struct GridAxisModel {
  enum class Kind : uint8_t { Plain, Row, Column };  // the last two, of a product

  Kind kind = Kind::Plain;
  int extent = 0;          // a register
  int tile_variable = -1;  // the size variable that holds the tile size; none if a tile is one element
  int64_t granule = 1;     // a tile is a multiple of this, or the whole axis
  int64_t preferred = 1;   // and at least this long unless threads lack work
};

struct StageModel {
  enum class Kind : uint8_t {
    Loops,      // vector code for its stores and the reductions that they write
    Transpose,  // a copy whose source is dense along the first inner axis and whose target along the second
    Gemm,       // a store of a contraction of two loads
  };

  Kind kind = Kind::Loops;
  std::vector<int> loops;       // outermost first
  std::vector<int> inner_axes;  // those that the transpose or the product walks by itself
  int vector_axis = -1;
  std::vector<int> depth_axes;               // of a product
  std::vector<std::vector<int>> float_sums;  // the axes of each
  std::vector<int> kept_along;               // grid axes along which its results last, so that it need not run again
  int unroll = 1;                            // vectors in each iteration
  int reduction_block = 0;                   // if not 0, sums are added up in memory after this many steps

  double cycles_per_vector = 0;
  double cycles_per_row = 0;
  double bytes_read = 0;  // for each element, scratch and broadcasts aside
  double bytes_written = 0;
  double scratch_bytes = 0;  // read and written
  double reread_bytes = 0;   // of a thin product: the operand that its two inner loops walk again for each row
  double row_words = 1;      // of a product: what each step of its depth reads of one row,
  double column_words = 1;   // and of one column
};

struct GroupModel {
  std::vector<ArrayRef> inputs;
  std::vector<ArrayRef> outputs;
  /// Its first size variables, as positions among those of its case. The others are tile sizes.
  std::vector<int> sizes;
  int size_count = 0;

  SizeProgram extents;  // over the size variables, with tiles of 1
  int live_stores = 0;  // the register that counts the stores which write anything
  std::vector<AxisModel> axes;
  std::vector<GridAxisModel> grid;  // the last one moves fastest
  std::vector<StageModel> stages;

  SizeProgram scratch;    // over the size variables, with the tiles that were chosen
  int scratch_bytes = 0;  // its register

  int block_rows = 1;  // of the register block of its products
  bool vector_across_rows = false;
  bool skips_keys = false;  // so each tile copies its own
  bool may_stream = false;  // whether its outputs can be large enough to be written around the cache
};

struct CaseModel {
  /// A reduced axis that is divided into chunks, whose size is one more size variable.
  struct Chunking {
    int extent = 0;         // registers of `chunks`
    int step_elements = 0;  // what one step along the axis covers
    int step_terms = 0;     // and what it adds to each result
    int other_tasks = 0;
    int64_t longest_share = 0;  // if not 0, the chunks are as few as give the threads equal shares
  };

  std::string name;
  std::optional<ChunkLoopModel> chunk_loop;
  std::optional<BandModel> bands;
  bool may_decline = false;  // after a look at the data; the first case then runs instead
  SizeProgram chunks;
  std::vector<Chunking> chunkings;
  SizeProgram workspaces;
  std::vector<int> workspace_bytes;  // its registers
  std::vector<GroupModel> groups;
};

/// A Constant array of panels whose steps are ordered once it is packed; see step_order.h.
struct OrderedPanels {
  int array = 0;
  int64_t depth = 0;
  int64_t width = 0;
  bool operator==(const OrderedPanels&) const = default;
};

struct LaunchModel {
  Target target;
  /// These run once, and fill the Constant arrays that all cases read. They have no size variables.
  std::vector<GroupModel> packing;
  std::vector<int64_t> constant_bytes;
  std::vector<CaseModel> cases;
  /// Constant inputs of which a reduction gathers many rows. They gain from aligned memory in huge pages.
  std::vector<int> tables;
  std::vector<OrderedPanels> ordered;
};

}  // namespace symfuse::runtime::cpu
