// The forms that pass tiles through shared memory.
#include "base/algorithm.h"
#include "codegen/gpu/forms.h"
#include "codegen/gpu/scalars.h"
#include "codegen/gpu/tile_products.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using std::string;

class TileWriter {
 public:
  TileWriter(BodyWriter& writer, const Group& group) : w_(writer), group_(group), graph_(group.hint) {}

  void transpose() {
    constexpr int kLines = kBlock / kTransposeTile;
    for (const NodeId id : group_.staged) {
      w_.line("SHARED {} tile{}[{}][{}];", register_type(graph_[id].dtype), id, kTransposeTile, kTransposeTile + 1);
    }
    const Scope tile = open_tile(kTransposeTile);
    w_.line("const int x = THREAD % {0}, y = THREAD / {0};", kTransposeTile);
    const string line = format("y + e * {}", kLines);
    w_.repeat("e", kTransposeTile / kLines, [&] {
      at_element("x", line, tile, [&](Scope& scope) {
        for (const NodeId id : group_.staged) w_.line("tile{}[x][{}] = {};", id, line, w_.value(id, scope)[0]);
      });
    });
    w_.line("BARRIER;");
    w_.repeat("e", kTransposeTile / kLines, [&] {
      at_element(line, "x", tile, [&](Scope& scope) {
        for (const NodeId id : group_.staged) {
          scope.values[id] = {w_.let(register_type(graph_[id].dtype), format("tile{}[{}][x]", id, line))};
        }
        w_.store_all(scope);
      });
    });
  }

  void product() {
    constexpr int kEach = kProductTile / kTileThreads;
    const DType dtype = graph_[group_.staged[0]].dtype;
    for (const char* array : {"row_tile", "column_tile"}) declare_tile(w_, dtype, array, kEach);
    const Scope tile = open_tile(kProductTile);
    place_threads(w_);
    for (const NodeId id : group_.staged) {
      const auto& operands = graph_[id].inputs;
      const int left = contains(w_.varying(operands[0].node), group_.rows.front()) ? 0 : 1;
      start_sums(w_, id, dtype, kEach, kEach);
      multiply_tiles(w_, graph_, id, {"row_tile", group_.rows, "first_row", kEach, operands[left].node},
                     {"column_tile", group_.columns, "first_column", kEach, operands[1 - left].node}, tile);
    }
    const auto sums = mapped(group_.staged, [](NodeId id) { return Value{sum_of(id)}; });
    w_.repeat("r", kEach, [&] {
      w_.repeat("c", kEach, [&] {
        at_element(format("y * {} + r", kEach), format("x * {} + c", kEach), tile, [&](Scope& scope) {
          w_.finish_totals(group_.staged, sums, scope);
          w_.store_all(scope);
        });
      });
    });
  }

 private:
  /// Declares where this block's tile starts, and binds the batch axes.
  Scope open_tile(int tile) {
    w_.line("const long rows = {}, columns = {};", w_.count(group_.rows), w_.count(group_.columns));
    w_.line("const long down = (rows + {0} - 1) / {0}, across = (columns + {0} - 1) / {0};", tile);
    w_.line("const long band = quotient(BLOCK, across), batch = quotient(band, down);");
    w_.line("const long first_row = (band - batch * down) * {0}, first_column = (BLOCK - band * across) * {0};", tile);
    Scope scope;
    w_.bind(group_.batch, "batch", scope);
    return scope;
  }

  void at_element(const string& row, const string& column, Scope scope, const std::function<void(Scope&)>& body) {
    w_.line("const long row = first_row + {}, column = first_column + {};", row, column);
    w_.block("if (row < rows && column < columns)", [&] {
      w_.bind(group_.rows, "row", scope);
      w_.bind(group_.columns, "column", scope);
      body(scope);
    });
  }

  BodyWriter& w_;
  const Group& group_;
  const loop::Graph& graph_;
};

}  // namespace

void write_transpose(BodyWriter& writer, const Group& group) { TileWriter(writer, group).transpose(); }
void write_product(BodyWriter& writer, const Group& group) { TileWriter(writer, group).product(); }

}  // namespace symfuse::codegen::gpu
