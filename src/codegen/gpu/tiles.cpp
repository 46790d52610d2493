// The forms that pass tiles through shared memory.
#include <cmath>

#include "base/algorithm.h"
#include "codegen/gpu/forms.h"
#include "codegen/gpu/scalars.h"
#include "loop/nominal.h"
#include "loop/queries.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using loop::Node;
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
    constexpr int kThreads = 16;  // along each side
    constexpr int kEach = kProductTile / kThreads;
    static_assert(kThreads * kThreads == kBlock);
    const string type = register_type(graph_[group_.staged[0]].dtype);
    w_.line("SHARED {0} row_tile[{1}][{2}], column_tile[{1}][{2}];", type, kProductDepth, kProductTile + 1);
    const Scope tile = open_tile(kProductTile);
    w_.line("const int x = THREAD % {0}, y = THREAD / {0};", kThreads);
    const string row = format("y + r * {}", kThreads);
    const string column = format("x + c * {}", kThreads);
    const auto each_element = [&](const std::function<void()>& body) {
      w_.repeat("r", kEach, [&] { w_.repeat("c", kEach, body); });
    };
    for (const NodeId id : group_.staged) {
      const Node& node = graph_[id];
      const Axes depth = w_.in_order(node.reduced_axes());
      const int left = contains(w_.varying(node.inputs[0].node), group_.rows.front()) ? 0 : 1;
      const string sum = format("sums{}[r][c]", id);
      w_.line("{0} sums{1}[{2}][{2}];", type, id, kEach);
      each_element([&] { w_.line("{} = 0;", sum); });
      w_.block(
          format("for (long start = 0, depth = {}; start < depth; start += {})", w_.count(depth), kProductDepth), [&] {
            stage_operand(node.inputs[left].node, "row", group_.rows, depth, tile);
            stage_operand(node.inputs[1 - left].node, "column", group_.columns, depth, tile);
            w_.line("BARRIER;");
            w_.repeat("k", kProductDepth, [&] {
              each_element([&] {
                w_.line("{} = {};", sum,
                        w_.multiply_add(id, format("row_tile[k][{}]", row), format("column_tile[k][{}]", column), sum));
              });
            });
            w_.line("BARRIER;");
          });
    }
    each_element([&] {
      at_element(row, column, tile, [&](Scope& scope) {
        w_.finish_totals(group_.staged,
                         mapped(group_.staged, [](NodeId id) { return Value{format("sums{}[r][c]", id)}; }), scope);
        w_.store_all(scope);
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

  /// How far apart in memory the steps of an axis are, for the first load of an operand that it moves.
  double stride(NodeId operand, const Axes& axes) const {
    for (const NodeId id : loop::cone_of(graph_, operand)) {
      const auto* load = graph_[id].as<loop::Load>();
      if (load == nullptr || axes.empty() || !contains(w_.varying(id), axes.back())) continue;
      return std::abs(loop::nominal(load->offset, axes.back()) - loop::nominal(load->offset));
    }
    return HUGE_VAL;
  }

  /// Fills the shared tile of one side, with zeros past the ends.
  void stage_operand(NodeId operand, const string& side, const Axes& own, const Axes& depth, Scope scope) {
    w_.repeat("e", kProductTile * kProductDepth / kBlock, [&] {
      w_.line("const int slot = THREAD + e * {};", kBlock);
      if (stride(operand, depth) < stride(operand, own)) {
        w_.line("const int k = slot % {0}, at = slot / {0};", kProductDepth);
      } else {
        w_.line("const int k = slot / {0}, at = slot % {0};", kProductTile);
      }
      w_.line("{} element = 0;", register_type(graph_[operand].dtype));
      w_.block(format("if (first_{0} + at < {0}s && start + k < depth)", side), [&] {
        w_.bind(own, w_.let("long", format("first_{} + at", side)), scope);
        w_.bind(depth, w_.let("long", "start + k"), scope);
        w_.line("element = {};", w_.value(operand, scope)[0]);
      });
      w_.line("{}_tile[k][at] = element;", side);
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
