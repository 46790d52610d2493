// The forms that pass tiles through shared memory.
#include <array>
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
    const string type = register_type(graph_[group_.staged[0]].dtype);
    w_.line("SHARED ALIGNED {0} row_tile[{1}][{2}], column_tile[{1}][{2}];", type, kProductDepth, kProductTile + kEach);
    const Scope tile = open_tile(kProductTile);
    w_.line("const int x = THREAD % {0} * {1}, y = THREAD / {0} * {1};", kProductTile / kEach, kEach);
    for (const NodeId id : group_.staged) {
      w_.line("{0} sums{1}[{2}][{2}] = {{{{0}}}};", type, id, kEach);
      multiply(id, tile);
    }
    const auto sums = mapped(group_.staged, [](NodeId id) { return Value{format("sums{}[r][c]", id)}; });
    each_element([&] {
      at_element("y + r", "x + c", tile, [&](Scope& scope) {
        w_.finish_totals(group_.staged, sums, scope);
        w_.store_all(scope);
      });
    });
  }

 private:
  static constexpr int kEach = 4;  // rows and columns of a thread's results
  static constexpr int kStaged = kProductTile * kProductDepth / kBlock;
  static_assert(kProductTile * kProductTile == kEach * kEach * kBlock);

  /// The elements of an operand's tile that one thread brings into shared memory.
  struct Staging {
    NodeId operand;
    string side;
    std::vector<string> steps;   // along the depth
    std::vector<string> places;  // along the operand's own axes
    std::vector<Scope> at_places;
  };

  void each_element(const std::function<void()>& body) {
    w_.repeat("r", kEach, [&] { w_.repeat("c", kEach, body); });
  }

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

  /// Neighbouring threads take elements that are neighbours in memory.
  Staging plan_staging(NodeId operand, const string& side, const Axes& own, const Axes& depth, const Scope& tile) {
    const bool along_depth = stride(operand, depth) < stride(operand, own);
    const int run = along_depth ? kProductDepth : kProductTile;
    Staging staging{operand, side};
    for (int k = 0; k < kStaged; ++k) {
      const string fast = format("THREAD % {}", run);
      const string slow = format("THREAD / {} + {}", run, k * kBlock / run);
      staging.steps.push_back(along_depth ? fast : slow);
      staging.places.push_back(along_depth ? slow : fast);
      staging.at_places.push_back(k > 0 && !along_depth
                                      ? staging.at_places.front()
                                      : w_.slot(own, format("first_{} + {}", side, staging.places[k]), 1, tile));
    }
    return staging;
  }

  /// Each round starts the loads of one tile, and multiplies the tile before while they are under way.
  void multiply(NodeId id, const Scope& tile) {
    const Node& node = graph_[id];
    const Axes depth = w_.in_order(node.reduced_axes());
    const int left = contains(w_.varying(node.inputs[0].node), group_.rows.front()) ? 0 : 1;
    const std::array sides = {plan_staging(node.inputs[left].node, "row", group_.rows, depth, tile),
                              plan_staging(node.inputs[1 - left].node, "column", group_.columns, depth, tile)};
    const bool is_small =
        sym::product(mapped(depth, [&](AxisId axis) { return graph_.axis(axis).size; })).range().high < INT32_MAX;
    const string head = format("for (long start = 0, depth = {0}; depth > 0 && start < depth + {1}; start += {1})",
                               w_.count(depth), kProductDepth);
    w_.block(head, [&] {
      auto slots = mapped(sides, [&](const Staging& side) {
        auto scopes = mapped(iota_range(0, kStaged), [&](int k) {
          return w_.slot(depth, "start + " + side.steps[k], 1, side.at_places[k], is_small);
        });
        w_.prefetch({side.operand}, scopes);
        return scopes;
      });
      w_.only_if("start > 0", [&] {
        w_.repeat("k", kProductDepth, [&] {
          const string sum = format("sums{}[r][c]", id);
          each_element([&] {
            w_.line("{} = {};", sum, w_.multiply_add(id, "row_tile[k][y + r]", "column_tile[k][x + c]", sum));
          });
        });
      });
      w_.line("BARRIER;");
      for (size_t at = 0; at < sides.size(); ++at) {
        const Staging& side = sides[at];
        for (int k = 0; k < kStaged; ++k) {
          const string element = w_.value(side.operand, slots[at][k])[0];
          w_.line("{}_tile[{}][{}] = {} ? {} : 0;", side.side, side.steps[k], side.places[k], slots[at][k].guard,
                  element);
        }
      }
      w_.line("BARRIER;");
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
