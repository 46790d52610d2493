#include "schedule/quantized_weights.h"

#include "base/algorithm.h"
#include "loop/queries.h"
#include "schedule/formulas.h"

namespace symfuse::schedule {
namespace {

using loop::AxisId;
using loop::Edge;
using loop::Graph;
using sym::Expr;

bool computes(const Graph& graph, Edge value, ScalarOp op) {
  const auto* compute = graph[value].as<loop::Compute>();
  return compute != nullptr && compute->op == op;
}

std::optional<double> literal_of(const Graph& graph, Edge value) {
  const auto* scalar = graph[value].as<loop::ScalarValue>();
  if (scalar == nullptr || !scalar->value.is_constant()) return std::nullopt;
  return scalar_to_double(scalar->value.constant_term(), graph.type_of(value));
}

/// The range of a value that is known to hold small integers, whatever its type.
std::optional<sym::Range> small_integer_range(const Graph& graph, Edge value) {
  const DType type = graph.type_of(value);
  std::optional<sym::Range> whole;
  if (is_integer(type) && info(type).bits <= 8) whole = {lowest_scalar(type), highest_scalar(type)};
  if (computes(graph, value, ScalarOp::Cast) && (whole || type == DType::Float32)) {
    const auto source = small_integer_range(graph, graph[value].inputs[0]);
    if (source && (!whole || source->within(*whole))) return source;
  }
  if (whole && computes(graph, value, ScalarOp::And)) {
    const double mask = literal_of(graph, graph[value].inputs[1]).value_or(-1);
    if (mask >= 0) return sym::Range{0, static_cast<int64_t>(mask)};
  }
  return whole;
}

/// Whether a value is the same for all steps of each record.
bool holds_through_records(const Graph& graph, Edge value, const FlatDepth& depth, int steps) {
  Graph axes = loop::empty_like(graph);
  const AxisId record = axes.create_axis("record", ceil_div(depth.steps(), steps));
  const AxisId inside = axes.create_axis("step", steps);
  const Expr step = axes.axis(record).index() * steps + axes.axis(inside).index();
  bool moves = false;
  for (const loop::NodeId id : loop::cone_of(graph, value.node)) {
    loop::for_each_expr(graph[id], [&](const Expr& expr) {
      moves = moves || depth.at(expr, step).uses({sym::SymbolKind::Axis, inside});
    });
  }
  return !moves;
}

std::optional<QuantizedColumns> split_product(const Graph& graph, Edge centred, Edge scales) {
  QuantizedColumns weights{.codes = centred, .scales = scales};
  if (computes(graph, centred, ScalarOp::Sub)) {
    weights.codes = graph[centred].inputs[0];
    weights.zero_points = graph[centred].inputs[1];
  }
  const auto range = small_integer_range(graph, weights.codes);
  if (!range) return std::nullopt;
  weights.codes = graph[weights.codes].inputs[0];
  weights.lowest_code = static_cast<int>(range->low);
  RecordFormat& format = weights.format;
  const int64_t span = range->high - range->low;
  format.codes = span < 4 ? DType::UInt2 : span < 16 ? DType::UInt4 : DType::UInt8;

  const auto shared = weights.zero_points ? literal_of(graph, *weights.zero_points) : 0;
  if (shared != weights.lowest_code + format.middle_code()) {
    const auto zeros = weights.zero_points ? small_integer_range(graph, *weights.zero_points) : sym::Range{0, 0};
    const bool fits = zeros && zeros->within({range->low, range->low + UINT8_MAX});
    format.zero_points = fits ? DType::UInt8 : DType::Float32;
  }
  if (computes(graph, scales, ScalarOp::Cast)) {
    const Edge narrow = graph[scales].inputs[0];
    if (contains(std::array{DType::Float16, DType::BFloat16}, graph.type_of(narrow))) weights.scales = narrow;
  }
  format.scales = graph.type_of(weights.scales);
  return weights;
}

class RecordPacker {
 public:
  RecordPacker(const QuantizedWeights& whole, const QuantizedColumns& weights, const FlatDepth& depth, Graph& graph)
      : weights_(weights),
        format_(weights.format),
        depth_(depth),
        column_(whole.column),
        width_(whole.panel_columns),
        graph_(graph),
        words_(graph, DType::UInt32),
        panel_(graph.create_axis("panel", weights.columns.panels)),
        record_(graph.create_axis("record", ceil_div(depth.steps(), format_.steps))) {}

  std::vector<Edge> run() {
    std::vector stores{store_codes()};
    stores.push_back(store_numbers(format_.scales, format_.scales_at(width_),
                                   [&](const Expr& lane) { return at(weights_.scales, 0, lane); }));
    if (const auto type = format_.zero_points) {
      stores.push_back(store_numbers(*type, format_.zero_points_at(width_), [&](const Expr& lane) {
        const Formulas floats(graph_, DType::Float32);
        const Edge given = weights_.zero_points ? at(*weights_.zero_points, 0, lane) : floats.literal(0);
        return cast(floats.subtract(given, floats.literal(weights_.lowest_code)), *type);
      }));
    }
    return stores;
  }

 private:
  Expr index(AxisId axis) const { return graph_.axis(axis).index(); }
  Expr panel() const { return index(panel_) + weights_.columns.first_panel; }
  Edge cast(Edge value, DType to) {
    return graph_.type_of(value) == to ? value : Formulas(graph_, to).apply(ScalarOp::Cast, value);
  }

  Edge at(Edge value, const Expr& step, const Expr& lane) {
    return depth_.at(value, index(record_) * format_.steps + step, graph_, column_, panel() * width_ + lane);
  }

  /// Stores the word that these fields fill, the first in its low bits.
  Edge store(const std::vector<Edge>& fields, const Expr& offset, std::vector<AxisId> axes) {
    Edge word = fields.front();
    for (int k = 1; k < count_of(fields); ++k) {
      const int shift = k * (8 * kWordBytes / count_of(fields));
      word = words_.apply(ScalarOp::Or, word, words_.apply(ScalarOp::ShiftLeft, fields[k], words_.literal(shift)));
    }
    axes.insert(axes.begin(), {panel_, record_});
    const Expr start = (panel() * graph_.axis(record_).size + index(record_)) * format_.panel_words(width_);
    return graph_.add(loop::Store{start + offset, axes}, DType::UInt32, {word});
  }

  Edge store_codes() {
    const int part_words = format_.code_words() / format_.parts();
    const AxisId part = graph_.create_axis("part", format_.parts());
    const AxisId word = graph_.create_axis("word", part_words);
    const AxisId lane = graph_.create_axis("lane", width_);
    const auto codes = mapped(iota_range(0, format_.codes_per_word()), [&](int code) {
      const Expr step = index(part) * format_.part_steps() + format_.step_of(index(word), code);
      const Edge given = cast(at(weights_.codes, step, index(lane)), DType::UInt32);
      return weights_.lowest_code == 0 ? given : words_.add(given, words_.literal(-weights_.lowest_code));
    });
    return store(codes, (index(part) * part_words + index(word)) * width_ + index(lane), {part, word, lane});
  }

  template <typename NumberAt>
  Edge store_numbers(DType type, int64_t start, NumberAt number_at) {
    const int in_word = kWordBytes / static_cast<int>(element_size(type));
    const DType plain = in_word == 1 ? DType::UInt32 : in_word == 2 ? DType::UInt16 : DType::UInt8;
    const AxisId word = graph_.create_axis("word", width_ / in_word);
    const auto numbers = mapped(iota_range(0, in_word), [&](int k) {
      const Edge number = number_at(index(word) * in_word + k);
      return cast(type == plain ? number : Formulas(graph_, plain).apply(ScalarOp::Bitcast, number), DType::UInt32);
    });
    return store(numbers, start + index(word), {word});
  }

  const QuantizedColumns& weights_;
  const RecordFormat& format_;
  const FlatDepth& depth_;
  AxisId column_;
  int64_t width_;
  Graph& graph_;
  Formulas words_;
  AxisId panel_;
  AxisId record_;
};

std::optional<QuantizedColumns> find_quantized_columns(const Graph& graph, Edge operand, const FlatDepth& depth) {
  constexpr int kLongestRecord = 128;
  constexpr int kShortestRecord = 16;  // a word of 2-bit codes
  if (!computes(graph, operand, ScalarOp::Mul)) return std::nullopt;
  const auto& factors = graph[operand].inputs;
  auto weights = split_product(graph, factors[0], factors[1]);
  if (!weights) weights = split_product(graph, factors[1], factors[0]);
  if (!weights) return std::nullopt;
  for (int steps = kLongestRecord; steps >= kShortestRecord; steps /= 2) {
    const bool pads_little =
        steps == kShortestRecord || 16 * (round_up(depth.steps(), steps) - depth.steps()) <= depth.steps();
    if (pads_little && holds_through_records(graph, weights->scales, depth, steps) &&
        (!weights->zero_points || holds_through_records(graph, *weights->zero_points, depth, steps))) {
      weights->format.steps = steps;
      return weights;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<QuantizedWeights> find_quantized_weights(const Graph& graph, Edge operand, const FlatDepth& depth,
                                                       AxisId column, DType activations, int64_t panel_columns) {
  QuantizedWeights weights{.column = column, .panel_columns = panel_columns};
  for (const ColumnPart& columns : split_columns(graph, operand, column, panel_columns)) {
    auto part = find_quantized_columns(graph, columns.value, depth);
    if (!part) return std::nullopt;
    part->columns = columns;
    part->format.activations = activations;
    weights.parts.push_back(*part);
    if (part->format != weights.format()) return std::nullopt;
  }
  return weights;
}

Edge pack_in_records(const QuantizedWeights& weights, const FlatDepth& depth, PackedArrays& arrays, Graph& target) {
  std::vector<Edge> stores;
  int64_t panels = 0;
  for (const QuantizedColumns& part : weights.parts) {
    append(stores, RecordPacker(weights, part, depth, target).run());
    panels += part.columns.panels;
  }
  const RecordFormat& format = weights.format();
  return arrays.add(target, stores,
                    panels * ceil_div(depth.steps(), format.steps) * format.panel_words(weights.panel_columns));
}

}  // namespace symfuse::schedule
