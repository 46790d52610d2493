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
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using loop::NodeId;
using sym::Expr;
using Row = std::vector<double>;
using Matrix = std::vector<Row>;

constexpr int kTaps = kWinogradTaps;

/// Polynomial multiplication by evaluation at these points and at infinity (Toom and Cook), transposed into a filter.
struct Transforms {
  Matrix input;
  Matrix weights;
  Matrix output;

  explicit Transforms(int outputs) : output(outputs) {
    // Points near 1 and -1 keep the coefficients small, and so the rounding error.
    const Row points = outputs == 2 ? Row{0, 1, -1} : Row{0, 0.625, -0.625, 1.5, -1.5};
    for (size_t k = 0; k <= points.size(); ++k) {
      const bool at_infinity = k == points.size();
      Row polynomial{1};
      double value = 1;
      for (size_t other = 0; other < points.size(); ++other) {
        if (other == k) continue;
        polynomial.insert(polynomial.begin(), 0);
        for (size_t power = 0; power + 1 < polynomial.size(); ++power)
          polynomial[power] -= points[other] * polynomial[power + 1];
        value *= at_infinity ? 1 : points[k] - points[other];
      }
      input.push_back(polynomial);
      const auto power = [&](int exponent, int highest) {
        return at_infinity ? static_cast<double>(exponent == highest) : std::pow(points[k], exponent);
      };
      weights.push_back(mapped(iota_range(0, kTaps), [&](int tap) { return power(tap, kTaps - 1) / value; }));
      for (int position = 0; position < outputs; ++position) output[position].push_back(power(position, outputs - 1));
    }
  }
};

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

std::optional<Convolution> recognize(const Graph& graph, const loop::Node& product, const loop::Varying& varying,
                                     const std::vector<bool>& constant) {
  const auto& depth = product.reduced_axes();
  const auto filters = loop::own_axes(product, 1, varying);
  const NodeId weights = product.inputs[1].node;
  // Weights that vary along any other axis are those of a grouped convolution.
  const auto is_plain = [&](AxisId axis) { return contains(depth, axis) || contains(filters, axis); };
  if (product.dtype != DType::Float32 || product.as<loop::Contraction>()->has_words() || depth.size() != 3 ||
      filters.size() != 1 || !all_of(varying[weights], is_plain) || !constant[weights])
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
  found.outputs = choose_patch(
      loop::nominal_extent(graph, found.positions[0]), loop::nominal_extent(graph, found.positions[1]),
      graph.axis(found.channel).size.constant().value_or(0), graph.axis(found.filter).size.constant().value_or(0));
  return found.outputs > 0 ? std::optional(found) : std::nullopt;
}

std::map<NodeId, Convolution> find_convolutions(const Graph& graph) {
  std::map<NodeId, Convolution> found;
  // A graph built by hand may have workspaces, whose ids ours must not meet. An update could not be done over again.
  if (loop::has_node<loop::Workspace>(graph) ||
      !all_of(graph.nodes,
              [](const loop::Node& node) { return !node.is<loop::Store>() || loop::is_plain_store(node); }) ||
      loop::updates_an_array(graph)) {
    return found;
  }
  const auto is_window = [](const loop::Node& node) {
    return node.is<loop::Contraction>() && node.reduced_axes().size() == 3;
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
  explicit Transformer(const Patches& patches)
      : patches_(patches),
        convolution_(patches.convolution),
        graph_(patches.graph),
        f_(graph_, DType::Float32),
        transforms_(convolution_.outputs),
        points_(patches.points),
        layout_(dense_layout(graph_, patches.axes)) {}

  Edge run() { return transform_output(multiply(transform_input())); }

 private:
  using Square = std::vector<std::vector<Edge>>;

  Expr index(AxisId axis) const { return graph_.axis(axis).index(); }
  Edge load(const loop::Workspace& array, const Expr& offset) {
    return graph_.add(loop::Load{offset, {}}, DType::Float32, {graph_.add(array, DType::Float32)});
  }

  /// One more line than the points of a patch need keeps the patches from sharing cache sets.
  Expr patch_stride(AxisId innermost) const { return graph_.axis(innermost).size * points_ * points_ + 16; }
  Expr point_offset(const Expr& patch, const Expr& point, AxisId innermost) const {
    return patch * patch_stride(innermost) + point * graph_.axis(innermost).size + index(innermost);
  }

  loop::Workspace finish_workspace(const Expr& element_count, std::vector<Edge> stores) {
    const loop::Workspace array{unused_buffer_id(graph_), element_count};
    graph_.add(array, DType::Float32, std::move(stores));
    return array;
  }

  /// Even and odd terms are summed apart, since the rows for a point and for its negative have those sums in common.
  Edge combine(const Row& coefficients, const std::vector<Edge>& values) {
    std::optional<Edge> total;
    for (const size_t parity : {0, 1}) {
      std::optional<Edge> part;
      double sign = 1;
      for (size_t k = parity; k < coefficients.size(); k += 2) {
        if (std::abs(coefficients[k]) < 1e-12) continue;
        if (!part && total) sign = std::copysign(1, coefficients[k]);
        const double factor = sign * coefficients[k];
        const Edge term = factor == 1 ? values[k] : f_.multiply(values[k], f_.literal(factor));
        part = part ? f_.add(*part, term) : term;
      }
      if (part) total = total ? f_.apply(sign < 0 ? ScalarOp::Sub : ScalarOp::Add, *total, *part) : *part;
    }
    return total ? *total : f_.literal(0);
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
        stores.push_back(graph_.add(loop::Store{offset(row, column), axes}, DType::Float32, {square[row][column]}));
      }
    }
    return stores;
  }

  loop::Workspace transform_input() {
    const Square points =
        transform(transforms_.input, [&](int row, int column) { return patches_.input(row, column); });
    const AxisId channel = convolution_.channel;
    return finish_workspace(layout_.element_count * patch_stride(channel),
                            store_square(points, channel, [&](int row, int column) {
                              return point_offset(layout_.offset, row * points_ + column, channel);
                            }));
  }

  /// The coefficient of a tap at the point that the axis counts.
  Edge weight_coefficient(AxisId point, int tap) {
    Edge value = f_.literal(transforms_.weights[0][tap]);
    for (int k = 1; k < points_; ++k) {
      const Edge reached = f_.holds({index(point) - k});
      value = f_.select(reached, f_.literal(transforms_.weights[k][tap]), value);
    }
    return value;
  }

  loop::Workspace multiply(const loop::Workspace& input) {
    const AxisId row = graph_.create_axis("point_row", points_);
    const AxisId column = graph_.create_axis("point_column", points_);
    const AxisId patch = graph_.create_axis("patches", layout_.element_count);
    const auto over_taps = [&](AxisId point, const std::function<Edge(int)>& weight) {
      const auto term = [&](int tap) {
        const Edge coefficient = weight_coefficient(point, tap);
        return f_.multiply(coefficient, weight(tap));
      };
      Edge sum = term(0);
      for (int tap = 1; tap < kTaps; ++tap) sum = f_.add(sum, term(tap));
      return sum;
    };
    const Edge weights =
        over_taps(row, [&](int y) { return over_taps(column, [&](int x) { return patches_.weight(y, x); }); });
    const Expr point = index(row) * points_ + index(column);
    const Edge values = load(input, point_offset(index(patch), point, convolution_.channel));
    const Edge sums = graph_.add(loop::Contraction{{convolution_.channel}}, DType::Float32, {values, weights});
    const loop::Store store{point_offset(index(patch), point, convolution_.filter),
                            {row, column, patch, convolution_.filter}};
    return finish_workspace(layout_.element_count * patch_stride(convolution_.filter),
                            {graph_.add(store, DType::Float32, {sums})});
  }

  Edge transform_output(const loop::Workspace& products) {
    const AxisId filter = convolution_.filter;
    const int outputs = convolution_.outputs;
    const Square pixels = transform(transforms_.output, [&](int row, int column) {
      return load(products, point_offset(layout_.offset, row * points_ + column, filter));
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
    return load(images, pixel_offset(index(convolution_.positions[0]), index(convolution_.positions[1])));
  }

  const Patches& patches_;
  const Convolution& convolution_;
  Graph& graph_;
  Formulas f_;
  Transforms transforms_;
  int points_;          // along each side of a transformed patch
  DenseLayout layout_;  // of the patches
};

}  // namespace

bool suits_winograd(const Graph& graph) { return !find_convolutions(graph).empty(); }

Graph use_winograd(const Graph& graph, const Target& target, PackedArrays& arrays,
                   std::optional<ChunkLoop>& chunk_loop) {
  const auto convolutions = find_convolutions(graph);
  Graph banded = graph;
  chunk_loop = divide_into_bands(banded, convolutions.begin()->second, target);
  return loop::deduplicate(loop::rewrite(banded, [&](loop::Rewrite& at) {
    if (!convolutions.contains(at.id)) return;
    const Patches patches(banded, banded[at.id], convolutions.at(at.id), at.graph);
    add_winograd_screen(patches, arrays);
    at.replace(Transformer(patches).run());
  }));
}

}  // namespace symfuse::schedule
