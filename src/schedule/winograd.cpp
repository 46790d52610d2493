#include "schedule/winograd.h"

#include <array>
#include <cmath>
#include <map>
#include <optional>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/formulas.h"
#include "schedule/winograd_patches.h"
#include "schedule/winograd_screen.h"
#include "schedule/winograd_transforms.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::NodeId;
using sym::Expr;
using Row = WinogradTransforms::Row;
using Matrix = WinogradTransforms::Matrix;

constexpr int kTaps = kWinogradTaps;

/// Whether the value depends on the two axes only through their sum.
bool moves_together(const Graph& graph, NodeId value, AxisId a, AxisId b) {
  bool together = true;
  for (const NodeId id : loop::cone_of(graph, value)) {
    together = together && !graph[id].is<loop::Index, loop::Reduce, loop::Contraction>();
    loop::for_each_expr(graph[id], [&](const Expr& expr) {
      const auto stride = sym::coefficient_of(expr, {sym::SymbolKind::Axis, a});
      together = together && stride && stride == sym::coefficient_of(expr, {sym::SymbolKind::Axis, b});
    });
  }
  return together;
}

/// Larger patches multiply less, but enlarge the weights, which few patches then have to pay for fetching.
int choose_patch(double height, double width, int64_t channels, int64_t filters) {
  constexpr int64_t kFewestChannels = 32;
  if (std::min(channels, filters) < kFewestChannels) return 0;
  if (std::min(height, width) >= 12 && channels * filters <= 512LL * 512) return 4;
  return std::min(height, width) >= 6 && std::min(channels, filters) >= 4 * kFewestChannels &&
                 channels * filters <= 1024LL * 1024
             ? 2
             : 0;
}

/// Byte weights grow eightfold, and are multiplied at half the speed, so only large patches and smaller layers gain.
int choose_byte_patch(double height, double width, int64_t channels, int64_t filters) {
  const bool suits = channels % 2 == 0 && channels * filters <= 256LL * 256;
  return suits && choose_patch(height, width, channels, filters) == 4 ? 4 : 0;
}

bool multiplies_bytes(const Graph& graph, const loop::Node& product) {
  const auto is_cast_from = [&](int operand, DType type) {
    const loop::Node& node = graph[product.inputs[operand]];
    return node.operation == loop::Operation(loop::Compute{ScalarOp::Cast}) && graph.type_of(node.inputs[0]) == type;
  };
  return is_cast_from(0, DType::UInt8) && is_cast_from(1, DType::Int8);
}

std::optional<Convolution> recognize(const Graph& graph, const loop::Node& product, const loop::Varying& varying,
                                     const std::vector<bool>& constant) {
  const bool is_integral = product.dtype == DType::Int32;
  const auto& depth = product.reduced_axes();
  const auto filters = loop::own_axes(product, 1, varying);
  const NodeId weights = product.inputs[1].node;
  // Weights that vary along any other axis are those of a grouped convolution.
  const auto is_plain = [&](AxisId axis) { return contains(depth, axis) || contains(filters, axis); };
  if ((is_integral && !multiplies_bytes(graph, product)) || product.as<loop::Contraction>()->has_words() ||
      depth.size() != 3 || filters.size() != 1 || !all_of(varying[weights], is_plain) || !constant[weights])
    return std::nullopt;
  if (any_of(loop::cone_of(graph, weights),
             [&](NodeId id) { return graph[id].is<loop::Index, loop::Reduce, loop::Contraction>(); })) {
    return std::nullopt;
  }
  Convolution found{.images = loop::in_order(loop::own_axes(product, 0, varying), loop::order_axes(graph)),
                    .channel = depth[2],
                    .filter = filters[0]};
  for (const int k : {0, 1}) {
    const auto position = std::find_if(found.images.begin(), found.images.end(), [&](AxisId axis) {
      return moves_together(graph, product.inputs[0].node, axis, depth[k]);
    });
    if (graph.axis(depth[k]).size != kTaps || position == found.images.end()) return std::nullopt;
    found.taps[k] = depth[k];
    found.positions[k] = *position;
    found.images.erase(position);
  }
  found.outputs = (is_integral ? choose_byte_patch : choose_patch)(
      loop::nominal_extent(graph, found.positions[0]), loop::nominal_extent(graph, found.positions[1]),
      graph.axis(found.channel).size.constant().value_or(0), graph.axis(found.filter).size.constant().value_or(0));
  return found.outputs > 0 ? std::optional(found) : std::nullopt;
}

std::map<NodeId, Convolution> find_convolutions(const Graph& graph, DType sums) {
  std::map<NodeId, Convolution> found;
  // A graph built by hand may have workspaces, whose ids ours must not meet. An update could not be done over again.
  if (loop::has_node<loop::Workspace>(graph) ||
      !all_of(graph.nodes,
              [](const loop::Node& node) { return !node.is<loop::Store>() || loop::is_plain_store(node); }) ||
      loop::updates_an_array(graph)) {
    return found;
  }
  const auto is_window = [&](const loop::Node& node) {
    return node.is<loop::Contraction>() && node.dtype == sums && node.reduced_axes().size() == 3;
  };
  if (!any_of(graph.nodes, is_window)) return found;
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto convolution = is_window(graph[id]) ? recognize(graph, graph[id], varying, constant) : std::nullopt;
    if (convolution) found.emplace(id, *convolution);
  }
  return found;
}

/// Narrows the graph to a band of rows whose transformed patches stay in the last cache, unless the image is one
/// anyway.
std::optional<ChunkLoop> divide_into_bands(Graph& graph, const Convolution& convolution, const Target& target) {
  constexpr int64_t kLargestPatch = 4;
  const AxisId down = convolution.positions[0];
  const auto size = [&](AxisId axis) { return graph.axis(axis).size; };
  if (size(down).range().high <= 8 * kLargestPatch ||
      !contains(loop::common_axes(graph, loop::varying_axes(graph)), down) ||
      any_of(graph.nodes, [&](const loop::Node& node) { return contains(node.reduced_axes(), down); })) {
    return std::nullopt;
  }
  const int64_t points = convolution.outputs + kTaps - 1;
  const int64_t patch_bytes = points * points * (size(convolution.channel) + size(convolution.filter)).constant_term() *
                              static_cast<int64_t>(sizeof(float));
  // Each band reads all the weights, as each tile of rows does.
  const int64_t patches =
      std::max(target.l3_bytes / 4 / patch_bytes, static_cast<int64_t>(target.tiles.gemm_rows.second));
  const Expr across = sym::product(mapped(convolution.images, size)) *
                      sym::ceil_div(size(convolution.positions[1]), convolution.outputs);
  return ChunkLoop(graph, down, sym::ceil_div(patches, sym::max(across, 1)) * convolution.outputs, kLargestPatch);
}

class Transformer {
 public:
  Transformer(const Patches& patches, DType sums)
      : patches_(patches),
        convolution_(patches.convolution),
        graph_(patches.graph),
        sums_(sums),
        operands_(is_float(sums) ? sums : DType::Int16),
        transforms_(is_float(sums) ? WinogradTransforms::for_floats(convolution_.outputs)
                                   : WinogradTransforms::for_bytes()),
        points_(patches.points),
        layout_(dense_layout(graph_, patches.axes)) {}

  Edge run() {
    const Edge result = transform_output(multiply(transform_input()));
    if (is_float(sums_)) return result;
    const Formulas f(graph_, sums_);
    const Edge shifted = f.multiply(result, f.literal(WinogradTransforms::kInverseOddGain));
    return f.apply(ScalarOp::ShiftRight, shifted, f.literal(WinogradTransforms::kGainShift));
  }

 private:
  using Square = std::vector<std::vector<Edge>>;

  Expr index(AxisId axis) const { return graph_.axis(axis).index(); }
  Edge load(const loop::Workspace& array, DType dtype, const Expr& offset) {
    return graph_.add(loop::Load{offset, {}}, dtype, {graph_.add(array, dtype)});
  }
  Edge cast(Edge value, DType dtype) {
    return graph_.type_of(value) == dtype ? value : graph_.add(loop::Compute{ScalarOp::Cast}, dtype, {value});
  }

  /// One more line than the points of a patch need keeps the patches from sharing cache sets.
  Expr patch_stride(AxisId innermost) const { return graph_.axis(innermost).size * points_ * points_ + 16; }
  Expr point_offset(const Expr& patch, const Expr& point, AxisId innermost) const {
    return patch * patch_stride(innermost) + point * graph_.axis(innermost).size + index(innermost);
  }

  loop::Workspace finish_workspace(const Expr& element_count, std::vector<Edge> stores) {
    const loop::Workspace array{unused_buffer_id(graph_), element_count};
    const DType dtype = graph_.type_of(stores.front());
    graph_.add(array, dtype, std::move(stores));
    return array;
  }

  /// Even and odd terms are summed apart, since the rows for a point and for its negative have those sums in common.
  Edge combine(const Row& coefficients, const std::vector<Edge>& values) {
    const Formulas f(graph_, graph_.type_of(values.front()));
    std::optional<Edge> total;
    for (const size_t parity : {0, 1}) {
      std::optional<Edge> part;
      double sign = 1;
      for (size_t k = parity; k < coefficients.size(); k += 2) {
        if (std::abs(coefficients[k]) < 1e-12) continue;
        if (!part && total) sign = std::copysign(1, coefficients[k]);
        const double factor = sign * coefficients[k];
        const Edge term = factor == 1 ? values[k] : f.multiply(values[k], f.literal(factor));
        part = part ? f.add(*part, term) : term;
      }
      if (part) total = total ? f.apply(sign < 0 ? ScalarOp::Sub : ScalarOp::Add, *total, *part) : *part;
    }
    return total ? *total : f.literal(0);
  }

  /// Applies the matrix along both sides of the square whose elements `element` gives.
  Square transform(const Matrix& matrix, const std::function<Edge(int, int)>& element) {
    Square half(matrix.size());
    for (int column = 0; column < points_; ++column) {
      const auto values = mapped(iota_range(0, points_), [&](int row) { return element(row, column); });
      for (size_t row = 0; row < matrix.size(); ++row) half[row].push_back(combine(matrix[row], values));
    }
    return mapped(half, [&](const std::vector<Edge>& values) {
      return mapped(matrix, [&](const Row& row) { return combine(row, values); });
    });
  }

  std::vector<Edge> store_square(const Square& square, AxisId innermost, const std::function<Expr(int, int)>& offset) {
    std::vector<AxisId> axes = patches_.axes;
    axes.push_back(innermost);
    std::vector<Edge> stores;
    for (int row = 0; row < count_of(square); ++row) {
      for (int column = 0; column < count_of(square); ++column) {
        const Edge element = square[row][column];
        stores.push_back(graph_.add(loop::Store{offset(row, column), axes}, graph_.type_of(element), {element}));
      }
    }
    return stores;
  }

  loop::Workspace transform_input() {
    const Square points =
        transform(transforms_.input, [&](int row, int column) { return cast(patches_.input(row, column), operands_); });
    const AxisId channel = convolution_.channel;
    return finish_workspace(layout_.element_count * patch_stride(channel),
                            store_square(points, channel, [&](int row, int column) {
                              return point_offset(layout_.offset, row * points_ + column, channel);
                            }));
  }

  /// The coefficient of a tap at the point that the axis counts.
  Edge weight_coefficient(AxisId point, int tap) {
    const Formulas f(graph_, operands_);
    Edge value = f.literal(transforms_.weights[0][tap]);
    for (int k = 1; k < points_; ++k) {
      const Edge reached = f.holds({index(point) - k});
      value = f.select(reached, f.literal(transforms_.weights[k][tap]), value);
    }
    return value;
  }

  loop::Workspace multiply(const loop::Workspace& input) {
    const AxisId row = graph_.create_axis("point_row", points_);
    const AxisId column = graph_.create_axis("point_column", points_);
    const AxisId patch = graph_.create_axis("patches", layout_.element_count);
    const Formulas f(graph_, operands_);
    const auto over_taps = [&](AxisId point, const std::function<Edge(int)>& weight) {
      const auto term = [&](int tap) {
        const Edge coefficient = weight_coefficient(point, tap);
        return f.multiply(coefficient, weight(tap));
      };
      Edge sum = term(0);
      for (int tap = 1; tap < kTaps; ++tap) sum = f.add(sum, term(tap));
      return sum;
    };
    const Edge weights = over_taps(
        row, [&](int y) { return over_taps(column, [&](int x) { return cast(patches_.weight(y, x), operands_); }); });
    const Expr point = index(row) * points_ + index(column);
    const Edge values = load(input, operands_, point_offset(index(patch), point, convolution_.channel));
    const Edge sums =
        graph_.add(loop::Contraction{{convolution_.channel}}, sums_, {cast(values, sums_), cast(weights, sums_)});
    const loop::Store store{point_offset(index(patch), point, convolution_.filter),
                            {row, column, patch, convolution_.filter}};
    return finish_workspace(layout_.element_count * patch_stride(convolution_.filter),
                            {graph_.add(store, sums_, {sums})});
  }

  Edge transform_output(const loop::Workspace& products) {
    const AxisId filter = convolution_.filter;
    const int outputs = convolution_.outputs;
    const Square pixels = transform(transforms_.output, [&](int row, int column) {
      return load(products, sums_, point_offset(layout_.offset, row * points_ + column, filter));
    });
    // The images are padded to whole patches.
    const auto pixel_offset = [&](const Expr& y, const Expr& x) {
      const Expr image = dense_layout(graph_, convolution_.images).offset;
      return ((image * graph_.axis(patches_.patch[0]).size * outputs + y) * graph_.axis(patches_.patch[1]).size *
                  outputs +
              x) *
                 graph_.axis(filter).size +
             index(filter);
    };
    const loop::Workspace images = finish_workspace(
        layout_.element_count * outputs * outputs * graph_.axis(filter).size,
        store_square(pixels, filter, [&](int row, int column) {
          return pixel_offset(index(patches_.patch[0]) * outputs + row, index(patches_.patch[1]) * outputs + column);
        }));
    return load(images, sums_, pixel_offset(index(convolution_.positions[0]), index(convolution_.positions[1])));
  }

  const Patches& patches_;
  const Convolution& convolution_;
  Graph& graph_;
  DType sums_;
  DType operands_;  // once they are transformed
  WinogradTransforms transforms_;
  int points_;          // along each side of a transformed patch
  DenseLayout layout_;  // of the patches
};

}  // namespace

bool suits_winograd(const Graph& graph, DType sums) { return !find_convolutions(graph, sums).empty(); }

Graph use_winograd(const Graph& graph, DType sums, const Target& target, PackedArrays& arrays,
                   std::optional<ChunkLoop>& chunk_loop) {
  const auto convolutions = find_convolutions(graph, sums);
  Graph banded = graph;
  chunk_loop = divide_into_bands(banded, convolutions.begin()->second, target);
  return loop::deduplicate(loop::rewrite(banded, [&](loop::Rewrite& at) {
    if (!convolutions.contains(at.id)) return;
    const Patches patches(banded, banded[at.id], convolutions.at(at.id), at.graph);
    is_float(sums) ? add_winograd_screen(patches, arrays) : add_byte_winograd_screen(patches, arrays);
    at.replace(Transformer(patches, sums).run());
  }));
}

}  // namespace symfuse::schedule
