// How each form gives positions to threads. No thread leaves before a barrier.
#include "codegen/gpu/kernel_source.h"

#include <cmath>

#include "base/algorithm.h"
#include "codegen/gpu/body_writer.h"
#include "codegen/gpu/scalars.h"
#include "loop/nominal.h"
#include "loop/rewrite.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using loop::Node;
using std::string;

class FormWriter {
 public:
  explicit FormWriter(const Group& group) : group_(group), graph_(group.graph), w_(graph_) {}

  string write(Form form) {
    switch (form) {
      case Form::Lane: lane(); break;
      case Form::Vector: vector(); break;
      case Form::Team: team(); break;
      case Form::Transpose: transpose(); break;
      case Form::Product: product(); break;
    }
    return format("({}) {{\n{}}}\n", parameters(), w_.text());
  }

 private:
  template <typename... Operations>
  std::vector<NodeId> all() const {
    return filtered(iota_range(0, graph_.size()), [&](NodeId id) { return graph_[id].is<Operations...>(); });
  }

  string parameters() const {
    std::vector<string> list(group_.inputs.size() + group_.outputs.size());
    for (size_t k = 0; k < list.size(); ++k) list[k] = format("GLOBAL const uchar* unused{}", k);
    for (const NodeId id : all<loop::Data, loop::Output>()) {
      const auto* data = graph_[id].as<loop::Data>();
      list[data != nullptr ? data->index : group_.inputs.size() + graph_[id].as<loop::Output>()->index] =
          format("GLOBAL {}{}* RESTRICT {}", data != nullptr ? "const " : "", memory_type(graph_[id].dtype),
                 w_.array_name(id));
    }
    list.emplace_back("GLOBAL long* fault");
    for (size_t k = 0; k < group_.sizes.size(); ++k) list.push_back(format("long s{}", k));
    return join(list) + ", long team_size, long first_check";
  }

  void repeat(const char* counter, int times, const std::function<void()>& body) {
    w_.block(format("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", counter, times), body);
  }

  /// All that a position stores, with one loop for each shape.
  void store_all(Scope& scope, const BodyWriter::Share* share = nullptr) {
    std::map<Axes, std::vector<NodeId>> by_shape;
    for (const NodeId id : all<loop::Store>()) {
      by_shape[filtered(w_.varying(id), [&](AxisId axis) { return !contains(group_.outer, axis); })].push_back(id);
    }
    for (const auto& entry : by_shape) {
      const auto values = mapped(entry.second, [&](NodeId id) { return graph_[id].inputs[0].node; });
      w_.loop(entry.first, values, share, scope, [&](Scope& inside) {
        for (const NodeId id : entry.second) w_.store(id, inside);
      });
    }
  }

  void lane() {
    Scope scope;
    w_.line("const long position = BLOCK * {} + THREAD;", kBlock);
    w_.line("if (position >= {}) return;", w_.count(group_.outer));
    w_.bind(group_.outer, "position", scope);
    if (const string inside = w_.inside_tiles(group_.outer, scope); !inside.empty())
      w_.line("if (!({})) return;", inside);
    store_all(scope);
  }

  void vector() {
    const AxisId along = group_.outer.back();
    const auto is_dense = [&](const sym::Expr& offset) {
      return sym::coefficient_of(offset, {sym::SymbolKind::Axis, along}) == sym::Expr(1);
    };
    const auto loads = filtered(all<loop::Load>(), [&](NodeId id) {
      const auto& load = *graph_[id].as<loop::Load>();
      return graph_[id].inputs.size() == 1 && load.conditions.empty() && is_dense(load.offset);
    });
    const auto stores =
        filtered(all<loop::Store>(), [&](NodeId id) { return is_dense(graph_[id].as<loop::Store>()->offset); });
    Scope first;
    w_.line("const long position = (BLOCK * {} + THREAD) * {};", kBlock, kVector);
    w_.line("if (position >= {}) return;", w_.count(group_.outer));
    w_.bind(group_.outer, "position", first);
    for (const auto& ids : {loads, stores}) {
      for (const NodeId id : ids) w_.line("{} vector{}[{}];", memory_type(graph_[id].dtype), id, kVector);
    }
    for (const NodeId id : loads) {
      w_.line("LOAD4(vector{}, {} + {});", id, w_.array_name(graph_[id].inputs[0].node),
              w_.index(graph_[id].as<loop::Load>()->offset, first));
    }
    repeat("e", kVector, [&] {
      Scope scope = first;
      w_.bind(along, w_.let("long", first.axes[along] + " + e"), scope);
      for (const NodeId id : loads) {
        const DType type = graph_[id].dtype;
        scope.values[id] = w_.let(register_type(type), from_memory(format("vector{}[e]", id), type));
      }
      for (const NodeId id : all<loop::Store>()) {
        if (contains(stores, id)) {
          w_.line("vector{}[e] = {};", id, to_memory(w_.value(graph_[id].inputs[0].node, scope), graph_[id].dtype));
        } else {
          w_.store(id, scope);
        }
      }
    });
    for (const NodeId id : stores) {
      const string offset = w_.index(graph_[id].as<loop::Store>()->offset, first);
      for (const NodeId array : w_.targets(id)) w_.line("STORE4({} + {}, vector{});", w_.array_name(array), offset, id);
    }
  }

  void team() {
    const auto reductions = filtered(all<loop::Reduce, loop::Contraction>(),
                                     [&](NodeId id) { return w_.varying(id).size() == group_.outer.size(); });
    std::vector<string> types;
    for (const NodeId id : reductions) add_unique(types, register_type(graph_[id].dtype));
    for (const string& type : types) w_.line("SHARED {0} shared_{0}[{1}];", type, kBlock);
    w_.line("const int lanes = (int)team_size, teams = {} / lanes;", kBlock);
    // Neighbouring threads read neighbouring elements, whether those belong to one position or to many.
    w_.line(group_.inner_is_dense ? "const int lane = THREAD % lanes, team = THREAD / lanes, apart = 1;"
                                  : "const int lane = THREAD / teams, team = THREAD % teams, apart = teams;");
    w_.line("const int leader = THREAD - lane * apart;");
    // A team without a position stays for the barriers. It takes position 0, and no step of any loop.
    w_.line("long position = BLOCK * teams + team;");
    w_.line("int active = position < {};", w_.count(group_.outer));
    Scope scope;
    if (any_of(group_.outer, [&](AxisId axis) { return graph_.axis(axis).size.uses(sym::SymbolKind::Axis); })) {
      w_.bind(group_.outer, "position", scope);
      w_.line("active = active && {};", w_.inside_tiles(group_.outer, scope));
    }
    w_.line("if (!active) position = 0;");
    w_.line("const long first_step = active ? lane : 0x7fffffffffffffffL;");
    w_.bind(group_.outer, "position", scope);
    const BodyWriter::Share share{"first_step", "lanes"};
    for (const NodeId id : reductions) {
      const string total = w_.reduce(id, &share, scope);
      if (group_.inner_is_dense) {
        w_.line("#ifdef HAS_WARPS");
        combine_by_warps(id, total);
        w_.line("#else");
      }
      combine_in_shared_memory(id, total);
      if (group_.inner_is_dense) w_.line("#endif");
      scope.values[id] = result_of(id, total);
    }
    store_all(scope, &share);
  }

  string result_of(NodeId reduction, const string& total) {
    const DType type = graph_[reduction].dtype;
    const DType held = is_float(type) ? compute_type(type) : type;
    return w_.let(register_type(type), apply({ScalarOp::Cast, held, type}, std::vector{total}));
  }

  void fold(NodeId id, const string& total, const string& head, const string& next) {
    w_.block(head,
             [&] { w_.line("{} = {};", total, w_.combine(id, total, w_.let(register_type(graph_[id].dtype), next))); });
  }

  void combine_by_warps(NodeId id, const string& total) {
    const string shared = "shared_" + register_type(graph_[id].dtype);
    fold(id, total, format("for (int k = (int)smaller(lanes, {}) / 2; k > 0; k /= 2)", kWarp),
         format("SHUFFLE({}, k)", total));
    w_.block(format("if (lanes > {})", kWarp), [&] {
      w_.line("{}[THREAD] = {};", shared, total);
      w_.line("BARRIER;");
      w_.line("{} = {}[leader];", total, shared);
      fold(id, total, format("for (int k = {0}; k < lanes; k += {0})", kWarp), shared + "[leader + k]");
      w_.line("BARRIER;");
    });
  }

  /// Sixteen lanes gather the shares, and every lane then gathers those sixteen, in the same order.
  void combine_in_shared_memory(NodeId id, const string& total) {
    const string shared = "shared_" + register_type(graph_[id].dtype);
    const string next = shared + "[leader + k * apart]";
    w_.line("{}[THREAD] = {};", shared, total);
    w_.line("BARRIER;");
    w_.block("if (lane < 16)", [&] {
      fold(id, total, "for (int k = lane + 16; k < lanes; k += 16)", next);
      w_.line("{}[THREAD] = {};", shared, total);
    });
    w_.line("BARRIER;");
    w_.line("{} = {}[leader];", total, shared);
    fold(id, total, "for (int k = 1; k < lanes && k < 16; ++k)", next);
    w_.line("BARRIER;");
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

  void transpose() {
    constexpr int kLines = kBlock / kTransposeTile;
    for (const NodeId id : group_.staged) {
      w_.line("SHARED {} tile{}[{}][{}];", register_type(graph_[id].dtype), id, kTransposeTile, kTransposeTile + 1);
    }
    const Scope tile = open_tile(kTransposeTile);
    w_.line("const int x = THREAD % {0}, y = THREAD / {0};", kTransposeTile);
    const string line = format("y + e * {}", kLines);
    repeat("e", kTransposeTile / kLines, [&] {
      at_element("x", line, tile, [&](Scope& scope) {
        for (const NodeId id : group_.staged) w_.line("tile{}[x][{}] = {};", id, line, w_.value(id, scope));
      });
    });
    w_.line("BARRIER;");
    repeat("e", kTransposeTile / kLines, [&] {
      at_element(line, "x", tile, [&](Scope& scope) {
        for (const NodeId id : group_.staged) {
          scope.values[id] = w_.let(register_type(graph_[id].dtype), format("tile{}[{}][x]", id, line));
        }
        store_all(scope);
      });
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
    repeat("e", kProductTile * kProductDepth / kBlock, [&] {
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
        w_.line("element = {};", w_.value(operand, scope));
      });
      w_.line("{}_tile[k][at] = element;", side);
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
      repeat("r", kEach, [&] { repeat("c", kEach, body); });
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
            repeat("k", kProductDepth, [&] {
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
        for (const NodeId id : group_.staged) scope.values[id] = result_of(id, format("sums{}[r][c]", id));
        store_all(scope);
      });
    });
  }

  const Group& group_;
  const loop::Graph& graph_;
  BodyWriter w_;
};

}  // namespace

string kernel_source(const Group& group, Form form) { return FormWriter(group).write(form); }

}  // namespace symfuse::codegen::gpu
