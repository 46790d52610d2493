#include "codegen/gpu/tile_products.h"

#include <cmath>

#include "base/algorithm.h"
#include "codegen/gpu/scalars.h"
#include "loop/nominal.h"
#include "loop/queries.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using std::string;

static_assert(kTileThreads * kTileThreads == kBlock && kTileThreads == kProductDepth);

/// The elements of an operand's tile that one thread brings into shared memory.
struct Staging {
  NodeId operand;
  string array;
  std::vector<string> steps;   // along the depth
  std::vector<string> places;  // along the operand's own axes
  std::vector<Scope> at_places;
};

/// How far apart in memory the steps of an axis are, for the first load of an operand that it moves.
double operand_stride(const BodyWriter& writer, const loop::Graph& graph, NodeId operand, const Axes& axes) {
  for (const NodeId id : loop::cone_of(graph, operand)) {
    const auto* load = graph[id].as<loop::Load>();
    if (load == nullptr || axes.empty() || !contains(writer.varying(id), axes.back())) continue;
    return loop::nominal_stride(load->offset, axes.back());
  }
  return HUGE_VAL;
}

/// Neighbouring threads take elements that are neighbours in memory.
Staging plan_staging(BodyWriter& writer, const loop::Graph& graph, NodeId operand, const TileSide& side,
                     const Axes& depth, const Scope& tile) {
  const bool along_depth =
      operand_stride(writer, graph, operand, depth) < operand_stride(writer, graph, operand, side.axes);
  const int run = along_depth ? kProductDepth : kTileThreads * side.each;
  Staging staging{operand, side.array};
  for (int k = 0; k < side.each; ++k) {
    const string fast = format("THREAD % {}", run);
    const string slow = format("THREAD / {} + {}", run, k * kBlock / run);
    staging.steps.push_back(along_depth ? fast : slow);
    staging.places.push_back(along_depth ? slow : fast);
    staging.at_places.push_back(k > 0 && !along_depth
                                    ? staging.at_places.front()
                                    : writer.slot(side.axes, side.first + " + " + staging.places[k], 1, tile));
  }
  return staging;
}

}  // namespace

void place_threads(BodyWriter& writer) { writer.line("const int x = THREAD % {0}, y = THREAD / {0};", kTileThreads); }

void declare_tile(BodyWriter& writer, DType dtype, std::string_view array, int each, int lines) {
  writer.line("SHARED ALIGNED {} {}[{}][{}];", register_type(dtype), array, lines, kTileThreads * each + kVector);
}

void start_sums(BodyWriter& writer, NodeId contraction, DType dtype, int rows, int columns) {
  writer.line("{} sums{}[{}][{}] = {{{{0}}}};", register_type(dtype), contraction, rows, columns);
}

string sum_of(NodeId contraction) { return format("sums{}[r][c]", contraction); }

/// Each round starts the loads of one tile, and multiplies the tile before while they are under way.
void multiply_tiles(BodyWriter& writer, const loop::Graph& graph, NodeId contraction, const TileSide& rows,
                    const TileSide& columns, const Scope& tile, const std::optional<DepthRange>& range) {
  const Axes depth = writer.in_order(graph[contraction].reduced_axes());
  const DepthRange steps = range ? *range : DepthRange{"0", writer.count(depth, tile)};
  std::vector<Staging> stagings;
  for (const TileSide* side : {&rows, &columns}) {
    if (side->operand) stagings.push_back(plan_staging(writer, graph, *side->operand, *side, depth, tile));
  }
  const auto element = [&](const TileSide& side, const char* thread, const char* counter) {
    const string line = side.operand ? "k" : format("(int)(start - {}) - {} + k", steps.first, kProductDepth);
    return format("{}[{}][{} * {} + {}]", side.array, line, thread, side.each, counter);
  };
  const bool is_small =
      sym::product(mapped(depth, [&](AxisId axis) { return graph.axis(axis).size; })).range().high < INT32_MAX;
  const string head = format("for (long start = {0}; {0} < {1} && start < {1} + {2}; start += {2})", steps.first,
                             steps.end, kProductDepth);
  writer.block(head, [&] {
    auto slots = mapped(stagings, [&](const Staging& side) {
      auto scopes = mapped(iota_range(0, count_of(side.steps)), [&](int k) {
        return writer.slot(depth, "start + " + side.steps[k], 1, side.at_places[k], is_small, range ? range->end : "");
      });
      writer.prefetch({side.operand}, scopes);
      return scopes;
    });
    writer.only_if("start > " + steps.first, [&] {
      const string sum = sum_of(contraction);
      const string next = writer.multiply_add(contraction, element(rows, "y", "r"), element(columns, "x", "c"), sum);
      writer.repeat("k", kProductDepth, [&] {
        writer.repeat("r", rows.each,
                      [&] { writer.repeat("c", columns.each, [&] { writer.line("{} = {};", sum, next); }); });
      });
    });
    writer.line("BARRIER;");
    for (size_t at = 0; at < stagings.size(); ++at) {
      const Staging& side = stagings[at];
      for (size_t k = 0; k < side.steps.size(); ++k) {
        const string value = writer.value(side.operand, slots[at][k])[0];
        writer.line("{}[{}][{}] = {} ? {} : 0;", side.array, side.steps[k], side.places[k], slots[at][k].guard, value);
      }
    }
    writer.line("BARRIER;");
  });
}

}  // namespace symfuse::codegen::gpu
