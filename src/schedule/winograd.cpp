#include "schedule/winograd.h"

#include <cmath>
#include <functional>
#include <list>
#include <map>
#include <optional>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/bands.h"
#include "schedule/formulas.h"
#include "schedule/window_images.h"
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

/// Larger patches multiply less, but enlarge the weights, which few patches then have to pay for fetching.
int choose_square_patch(double side, int64_t channels, int64_t filters) {
  constexpr int64_t kFewestChannels = 32;
  if (channels < kFewestChannels || 2 * filters < kFewestChannels) return 0;
  if (side >= 12 && channels * filters <= 512LL * 512) return 4;
  return side >= 6 && std::min(channels, filters) >= 4 * kFewestChannels && channels * filters <= 1024LL * 1024 ? 2 : 0;
}

/// Byte weights grow eightfold, and are multiplied at half the speed, so only large patches and smaller layers gain.
int choose_byte_patch(double side, int64_t channels, int64_t filters) {
  const bool suits = channels % 2 == 0 && filters >= 32 && channels * filters <= 256LL * 256;
  return suits && choose_square_patch(side, channels, filters) == 4 ? 4 : 0;
}

/// In one dimension less is saved, so the layer must be wider for the transforms to pay.
int choose_line_patch(double length, int taps, int64_t channels, int64_t filters) {
  constexpr int64_t kFewestChannels = 96;
  constexpr int kMostOutputs = 6;
  const int outputs = std::min(kMostOutputs, (WinogradTransforms::kMostPoints + 1 - taps) / 2 * 2);
  const bool suits = taps >= 3 && outputs >= 4 && length >= 8 * outputs &&
                     std::min(channels, filters) >= kFewestChannels &&
                     channels * filters <= (taps >= 5 ? 512LL * 512 : 256LL * 256);
  return suits ? outputs : 0;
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
      depth.size() < 2 || depth.size() > 3 || filters.size() != 1 || !all_of(varying[weights], is_plain) ||
      !constant[weights])
    return std::nullopt;
  if (any_of(loop::cone_of(graph, weights),
             [&](NodeId id) { return graph[id].is<loop::Index, loop::Reduce, loop::Contraction>(); })) {
    return std::nullopt;
  }
  Convolution found{.images = loop::in_order(loop::own_axes(product, 0, varying), loop::order_axes(graph)),
                    .channel = depth.back(),
                    .filter = filters[0]};
  double shortest = HUGE_VAL;
  for (const loop::Slide& slide :
       sides_of_image(graph, product.inputs[0].node, found.images, {depth.begin(), depth.end() - 1})) {
    const int64_t taps = graph.axis(slide.tap).size.constant_term();
    if (slide.stride > 1 || taps >= WinogradTransforms::kMostPoints) return std::nullopt;
    found.sides.push_back({slide, static_cast<int>(taps)});
    std::erase(found.images, slide.position);
    // A sequence of unknown length is taken to be long.
    const double extent = depth.size() == 2 ? static_cast<double>(graph.axis(slide.position).size.range().high)
                                            : loop::nominal_extent(graph, slide.position);
    shortest = std::min(shortest, extent / static_cast<double>(slide.dilation));
  }
  if (found.sides.size() + 1 != depth.size()) return std::nullopt;
  const int64_t channels = graph.axis(found.channel).size.constant().value_or(0);
  const int64_t filter_count = graph.axis(found.filter).size.constant().value_or(0);
  int outputs = 0;
  if (found.sides.size() == 1) {
    outputs = is_integral ? 0 : choose_line_patch(shortest, found.sides[0].taps, channels, filter_count);
  } else if (found.sides[0].taps == 3 && found.sides[1].taps == 3) {
    outputs = (is_integral ? choose_byte_patch : choose_square_patch)(shortest, channels, filter_count);
  }
  for (Convolution::Side& side : found.sides) side.outputs = outputs;
  return outputs > 0 ? std::optional(found) : std::nullopt;
}

std::map<NodeId, Convolution> find_convolutions(const Graph& graph, DType sums) {
  std::map<NodeId, Convolution> found;
  const auto is_window = [&](const loop::Node& node) {
    return node.is<loop::Contraction>() && node.dtype == sums && node.reduced_axes().size() > 1;
  };
  if (!may_add_workspaces(graph) || !any_of(graph.nodes, is_window)) return found;
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto convolution = is_window(graph[id]) ? recognize(graph, graph[id], varying, constant) : std::nullopt;
    if (convolution) found.emplace(id, *convolution);
  }
  return found;
}

std::optional<runtime::cpu::BandModel> divide_patches(Graph& graph, const Convolution& convolution) {
  auto rows = mapped(convolution.images, [](AxisId axis) { return RowAxis{axis}; });
  for (const Convolution::Side& side : convolution.sides)
    rows.push_back({side.slide.position, side.outputs * side.slide.dilation, side.outputs});
  return divide_into_bands(graph, rows, count_of(rows));
}

class Transformer {
 public:
  Transformer(const Patches& patches, DType sums)
      : patches_(patches),
        convolution_(patches.convolution),
        graph_(patches.graph),
        sums_(sums),
        operands_(is_float(sums) ? sums : DType::Int16),
        transforms_(mapped(convolution_.sides,
                           [&](const Convolution::Side& side) {
                             return is_float(sums) ? WinogradTransforms::for_floats(side.outputs, side.taps)
                                                   : WinogradTransforms::for_bytes();
                           })),
        points_(places(&Convolution::Side::points)),
        layout_(dense_layout(graph_, patches.axes)) {}

  /// `input` is the transformed input, which is added unless it is given.
  Edge run(std::optional<loop::Workspace>& input) {
    if (!input) input = transform_input();
    const Edge result = transform_output(multiply(*input));
    if (is_float(sums_)) return result;
    const Formulas f(graph_, sums_);
    const Edge shifted = f.multiply(result, f.literal(WinogradTransforms::kInverseOddGain));
    return f.apply(ScalarOp::ShiftRight, shifted, f.literal(WinogradTransforms::kGainShift));
  }

 private:
  using Place = Patches::Place;

  /// All places of a patch that is so long on each side, row-major.
  template <typename Length>
  std::vector<Place> places(Length length) const {
    std::vector<Place> all(1);
    for (const Convolution::Side& side : convolution_.sides) {
      std::vector<Place> longer;
      for (const Place& place : all) {
        for (int k = 0; k < std::invoke(length, side); ++k) longer.emplace_back(place).emplace_back(k);
      }
      all = std::move(longer);
    }
    return all;
  }

  Expr index(AxisId axis) const { return graph_.axis(axis).index(); }
  Edge load(const loop::Workspace& array, DType dtype, const Expr& offset) {
    return graph_.add(loop::Load{offset, {}}, dtype, {graph_.add(array, dtype)});
  }
  Edge cast(Edge value, DType dtype) {
    return graph_.type_of(value) == dtype ? value : graph_.add(loop::Compute{ScalarOp::Cast}, dtype, {value});
  }

  /// One more line than the points of a patch need keeps the patches from sharing cache sets.
  Expr patch_stride(AxisId innermost) const { return graph_.axis(innermost).size * count_of(points_) + 16; }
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

  /// Applies a matrix along each side of a patch, whose elements are row-major.
  std::vector<Edge> transform(Matrix WinogradTransforms::* which, std::vector<Edge> values) {
    for (size_t side = 0; side < transforms_.size(); ++side) {
      // The outermost side is transformed, and becomes the innermost.
      const int points = convolution_.sides[side].points();
      const int lines = count_of(values) / points;
      std::vector<Edge> turned;
      for (int line = 0; line < lines; ++line) {
        const auto along = mapped(iota_range(0, points), [&](int k) { return values[k * lines + line]; });
        for (const Row& row : transforms_[side].*which) turned.push_back(combine(row, along));
      }
      values = std::move(turned);
    }
    return values;
  }

  std::vector<Edge> store_each(const std::vector<Edge>& values, AxisId innermost,
                               const std::function<Expr(int)>& offset) {
    std::vector<AxisId> axes = patches_.axes;
    axes.push_back(innermost);
    return mapped(iota_range(0, count_of(values)), [&](int k) {
      return graph_.add(loop::Store{offset(k), axes}, graph_.type_of(values[k]), {values[k]});
    });
  }

  loop::Workspace transform_input() {
    const auto inputs = mapped(points_, [&](const Place& place) { return cast(patches_.input(place), operands_); });
    const AxisId channel = convolution_.channel;
    return finish_workspace(layout_.element_count * patch_stride(channel),
                            store_each(transform(&WinogradTransforms::input, inputs), channel,
                                       [&](int point) { return point_offset(layout_.offset, point, channel); }));
  }

  /// The coefficient of a tap at the point that the axis counts.
  Edge weight_coefficient(const Matrix& weights, AxisId point, int tap) {
    const Formulas f(graph_, operands_);
    Edge value = f.literal(weights[0][tap]);
    for (int k = 1; k < count_of(weights); ++k) {
      const Edge reached = f.holds({index(point) - k});
      value = f.select(reached, f.literal(weights[k][tap]), value);
    }
    return value;
  }

  /// The transformed weights, for these taps along the first sides.
  Edge transform_weights(const std::vector<AxisId>& points, const Place& taps) {
    const size_t side = taps.size();
    if (side == points.size()) return cast(patches_.weight(taps), operands_);
    const Formulas f(graph_, operands_);
    Edge sum;
    for (int tap = 0; tap < convolution_.sides[side].taps; ++tap) {
      Place longer = taps;
      longer.emplace_back(tap);
      const Edge coefficient = weight_coefficient(transforms_[side].weights, points[side], tap);
      const Edge term = f.multiply(coefficient, transform_weights(points, longer));
      sum = tap == 0 ? term : f.add(sum, term);
    }
    return sum;
  }

  loop::Workspace multiply(const loop::Workspace& input) {
    auto axes =
        mapped(convolution_.sides, [&](const auto& side) { return graph_.create_axis("point", side.points()); });
    const Expr point = dense_layout(graph_, axes).offset;
    const Edge weights = transform_weights(axes, {});
    const AxisId patch = graph_.create_axis("patches", layout_.element_count);
    const Edge values = load(input, operands_, point_offset(index(patch), point, convolution_.channel));
    const Edge sums =
        graph_.add(loop::Contraction{{convolution_.channel}}, sums_, {cast(values, sums_), cast(weights, sums_)});
    append(axes, std::vector{patch, convolution_.filter});
    return finish_workspace(
        layout_.element_count * patch_stride(convolution_.filter),
        {graph_.add(loop::Store{point_offset(index(patch), point, convolution_.filter), axes}, sums_, {sums})});
  }

  Edge transform_output(const loop::Workspace& products) {
    const AxisId filter = convolution_.filter;
    const auto sides = iota_range(0, count_of(convolution_.sides));
    const auto sums = mapped(iota_range(0, count_of(points_)), [&](int point) {
      return load(products, sums_, point_offset(layout_.offset, point, filter));
    });
    // The images are padded to whole patches.
    const auto pixel_at = [&](const std::function<Expr(int)>& position) {
      DenseLayout pixels = dense_layout(graph_, convolution_.images);
      for (const int k : sides)
        pixels = {pixels.offset * patches_.covered(k) + position(k), pixels.element_count * patches_.covered(k)};
      const Expr filters = graph_.axis(filter).size;
      return DenseLayout{pixels.offset * filters + index(filter), pixels.element_count * filters};
    };
    const auto outputs = places(&Convolution::Side::outputs);
    const auto stores = store_each(transform(&WinogradTransforms::output, sums), filter, [&](int output) {
      return pixel_at([&](int k) { return patches_.position(k, outputs[output][k]); }).offset;
    });
    const DenseLayout read = pixel_at([&](int k) { return index(convolution_.sides[k].slide.position); });
    return load(finish_workspace(read.element_count, stores), sums_, read.offset);
  }

  const Patches& patches_;
  const Convolution& convolution_;
  Graph& graph_;
  DType sums_;
  DType operands_;                              // once they are transformed
  std::vector<WinogradTransforms> transforms_;  // by side
  std::vector<Place> points_;
  DenseLayout layout_;  // of the patches
};

}  // namespace

bool suits_winograd(const Graph& graph, DType sums) { return !find_convolutions(graph, sums).empty(); }

Graph use_winograd(const Graph& graph, DType sums, PackedArrays& arrays,
                   std::optional<runtime::cpu::BandModel>& bands) {
  const auto convolutions = find_convolutions(graph, sums);
  Graph banded = graph;
  bands = divide_patches(banded, convolutions.begin()->second);
  // Convolutions of the same windows, as the gate and the value of a layer are, share their input's transform.
  struct Done {
    Edge windows;
    Patches patches;
    std::optional<loop::Workspace> input;
  };
  std::list<Done> done;
  return loop::deduplicate(loop::rewrite(banded, [&](loop::Rewrite& at) {
    if (!convolutions.contains(at.id)) return;
    const Convolution& convolution = convolutions.at(at.id);
    const Edge windows = banded[at.id].inputs[0];
    const auto alike = std::ranges::find_if(done, [&](const Done& other) {
      return other.windows == windows && other.patches.convolution.sides == convolution.sides &&
             other.patches.convolution.images == convolution.images &&
             other.patches.convolution.channel == convolution.channel;
    });
    const bool is_first = alike == done.end();
    // The transforms take vectors of channels, which they would have to gather from planes.
    if (is_first && is_float(sums) &&
        lies_in_many_planes(banded, windows.node, convolution.sides.back().slide.position, convolution.channel)) {
      const auto positions =
          joined(convolution.images,
                 mapped(convolution.sides, [](const Convolution::Side& side) { return side.slide.position; }));
      at.node.inputs[0] =
          through_image(at.graph, at.node.inputs[0], positions, at.node.reduced_axes(), ImageOrder::DepthLast);
    }
    done.push_back({windows, Patches(at.node, convolution, at.graph, is_first ? nullptr : &alike->patches),
                    is_first ? std::nullopt : alike->input});
    const Patches& patches = done.back().patches;
    is_float(sums) ? add_winograd_screen(patches, arrays, is_first) : add_byte_winograd_screen(patches, arrays);
    at.replace(Transformer(patches, sums).run(done.back().input));
  }));
}

}  // namespace symfuse::schedule
