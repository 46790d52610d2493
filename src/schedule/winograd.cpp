#include "schedule/winograd.h"

#include <array>
#include <cmath>
#include <optional>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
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

constexpr int kTaps = 3;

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

struct Convolution {
  std::array<AxisId, 2> taps{};
  std::array<AxisId, 2> positions{};
  std::vector<AxisId> images;
  AxisId channel = loop::kNoAxis;
  AxisId filter = loop::kNoAxis;
  int outputs = 0;  // along each side of a patch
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
  if (depth.size() != 3 || filters.size() != 1 || !all_of(varying[weights], is_plain) || !constant[weights])
    return std::nullopt;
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

class Rewriter {
 public:
  Rewriter(const Graph& source, Graph& result, const loop::Node& product, const Convolution& convolution)
      : source_(source),
        graph_(result),
        product_(product),
        convolution_(convolution),
        transforms_(convolution.outputs),
        points_(convolution.outputs + kTaps - 1),
        patch_axes_(convolution.images) {
    for (const int k : {0, 1}) {
      patch_[k] =
          graph_.create_axis("patch", sym::ceil_div(graph_.axis(convolution.positions[k]).size, convolution.outputs));
      patch_axes_.push_back(patch_[k]);
    }
    patches_ = dense_layout(graph_, patch_axes_);
  }

  Edge run() { return transform_output(multiply(transform_input())); }

 private:
  using Square = std::vector<std::vector<Edge>>;

  Expr index(AxisId axis) const { return graph_.axis(axis).index(); }
  Edge literal(double value) {
    return graph_.add(loop::ScalarValue{scalar_from_double(value, DType::Float32)}, DType::Float32);
  }
  Edge compute(ScalarOp op, std::vector<Edge> inputs) {
    return graph_.add(loop::Compute{op}, DType::Float32, std::move(inputs));
  }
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
        const Edge term = factor == 1 ? values[k] : compute(ScalarOp::Mul, {values[k], literal(factor)});
        part = part ? compute(ScalarOp::Add, {*part, term}) : term;
      }
      if (part) total = total ? compute(sign < 0 ? ScalarOp::Sub : ScalarOp::Add, {*total, *part}) : *part;
    }
    return total ? *total : literal(0);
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
    std::vector<AxisId> axes = patch_axes_;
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
    const Square points = transform(transforms_.input, [&](int row, int column) {
      loop::Instance at;
      for (const int k : {0, 1}) {
        const Expr position = index(patch_[k]) * convolution_.outputs + (k == 0 ? row : column);
        at.axes.emplace_back(convolution_.positions[k], position);
        at.axes.emplace_back(convolution_.taps[k], 0);
        // The last patch may reach past what the convolution reads.
        const Expr inside = graph_.axis(convolution_.positions[k]).size + kTaps - 2 - position;
        if (!sym::provably_nonnegative(inside)) at.conditions.push_back(inside);
      }
      const Edge value = loop::instantiate(source_, product_.inputs[0], at, graph_);
      if (at.conditions.empty() || graph_[value].is<loop::Load>()) return value;
      // Loads give 0 there, but a function of them may give anything, and it would be mixed into the whole patch.
      return compute(ScalarOp::Select, {graph_.add(loop::Predicate{at.conditions}, DType::Bool), value, literal(0)});
    });
    const AxisId channel = convolution_.channel;
    return finish_workspace(patches_.element_count * patch_stride(channel),
                            store_square(points, channel, [&](int row, int column) {
                              return point_offset(patches_.offset, row * points_ + column, channel);
                            }));
  }

  /// The coefficient of a tap at the point that the axis counts.
  Edge weight_coefficient(AxisId point, int tap) {
    Edge value = literal(transforms_.weights[0][tap]);
    for (int k = 1; k < points_; ++k) {
      const Edge reached = graph_.add(loop::Predicate{{index(point) - k}}, DType::Bool);
      value = compute(ScalarOp::Select, {reached, literal(transforms_.weights[k][tap]), value});
    }
    return value;
  }

  loop::Workspace multiply(const loop::Workspace& input) {
    const AxisId row = graph_.create_axis("point_row", points_);
    const AxisId column = graph_.create_axis("point_column", points_);
    const AxisId patch = graph_.create_axis("patches", patches_.element_count);
    const auto over_taps = [&](AxisId point, const std::function<Edge(int)>& weight) {
      const auto term = [&](int tap) { return compute(ScalarOp::Mul, {weight_coefficient(point, tap), weight(tap)}); };
      Edge sum = term(0);
      for (int tap = 1; tap < kTaps; ++tap) sum = compute(ScalarOp::Add, {sum, term(tap)});
      return sum;
    };
    const Edge weights = over_taps(row, [&](int y) {
      return over_taps(column, [&](int x) {
        return loop::instantiate(source_, product_.inputs[1],
                                 {{{convolution_.taps[0], y}, {convolution_.taps[1], x}}, {}}, graph_);
      });
    });
    const Expr point = index(row) * points_ + index(column);
    const Edge values = load(input, point_offset(index(patch), point, convolution_.channel));
    const Edge sums = graph_.add(loop::Contraction{{convolution_.channel}}, DType::Float32, {values, weights});
    const loop::Store store{point_offset(index(patch), point, convolution_.filter),
                            {row, column, patch, convolution_.filter}};
    return finish_workspace(patches_.element_count * patch_stride(convolution_.filter),
                            {graph_.add(store, DType::Float32, {sums})});
  }

  Edge transform_output(const loop::Workspace& products) {
    const AxisId filter = convolution_.filter;
    const int outputs = convolution_.outputs;
    const Square pixels = transform(transforms_.output, [&](int row, int column) {
      return load(products, point_offset(patches_.offset, row * points_ + column, filter));
    });
    // The images are padded to whole patches.
    const auto pixel_offset = [&](const Expr& y, const Expr& x) {
      const Expr image = dense_layout(graph_, convolution_.images).offset;
      return ((image * graph_.axis(patch_[0]).size * outputs + y) * graph_.axis(patch_[1]).size * outputs + x) *
                 graph_.axis(filter).size +
             index(filter);
    };
    const loop::Workspace images =
        finish_workspace(patches_.element_count * outputs * outputs * graph_.axis(filter).size,
                         store_square(pixels, filter, [&](int row, int column) {
                           return pixel_offset(index(patch_[0]) * outputs + row, index(patch_[1]) * outputs + column);
                         }));
    return load(images, pixel_offset(index(convolution_.positions[0]), index(convolution_.positions[1])));
  }

  const Graph& source_;
  Graph& graph_;
  const loop::Node& product_;
  const Convolution& convolution_;
  Transforms transforms_;
  int points_;  // along each side of a transformed patch
  std::array<AxisId, 2> patch_{};
  std::vector<AxisId> patch_axes_;
  DenseLayout patches_;
};

}  // namespace

Graph use_winograd(const Graph& graph) {
  // A graph built by hand may have workspaces, whose ids these must not meet.
  if (any_of(graph.nodes, [](const loop::Node& node) { return node.is<loop::Workspace>(); })) return graph;
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  return loop::deduplicate(loop::rewrite(graph, [&](loop::Rewrite& at) {
    const loop::Node& node = graph[at.id];
    const auto convolution = node.is<loop::Contraction>() ? recognize(graph, node, varying, constant) : std::nullopt;
    if (convolution) at.replace(Rewriter(graph, at.graph, node, *convolution).run());
  }));
}

}  // namespace symfuse::schedule
