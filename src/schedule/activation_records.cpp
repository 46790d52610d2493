#include "schedule/activation_records.h"

#include <bit>

#include "base/algorithm.h"
#include "schedule/formulas.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;

/// Added to a small float, it leaves the nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23F;
/// A part of smaller numbers, such as zeros, is scaled as if it held this one, so that no quotient overflows.
constexpr float kLeastPeak = 0x1p-118F;
constexpr double kLargestByte = 127;

class ActivationWriter {
 public:
  ActivationWriter(Edge operand, const FlatDepth& depth, const std::vector<AxisId>& rows, const RecordFormat& format,
                   Graph& graph)
      : operand_(operand),
        depth_(depth),
        rows_(rows),
        format_(format),
        graph_(graph),
        floats_(graph, DType::Float32),
        words_(graph, DType::UInt32),
        records_(ceil_div(depth.steps(), format.steps)),
        row_start_(dense_layout(graph, rows).offset * (records_ * format.row_words())) {}

  ActivationRecords run(int buffer) {
    const DType dtype = format_.quantizes() ? DType::UInt32 : DType::Float32;
    const loop::Workspace array{buffer, dense_layout(graph_, rows_).element_count * (records_ * format_.row_words())};
    graph_.add(array, dtype, format_.quantizes() ? store_bytes() : store_floats());
    return {graph_.add(array, dtype), row_start_};
  }

 private:
  Edge at(const Expr& step) {
    const Edge value = depth_.at(operand_, step, graph_);
    const Expr steps_left = depth_.steps() - 1 - step;
    if (sym::provably_nonnegative(steps_left)) return value;
    return floats_.select(floats_.holds({steps_left}), value, floats_.literal(0));
  }

  Edge store(Edge value, const Expr& offset, const std::vector<AxisId>& axes) {
    return graph_.add(loop::Store{row_start_ + offset, joined(rows_, axes)}, graph_.type_of(value), {value});
  }

  std::vector<Edge> store_floats() {
    const AxisId step = graph_.create_axis("step", records_ * format_.steps);
    const Expr index = graph_.axis(step).index();
    return {store(at(index), index, {step})};
  }

  Edge bits_of(Edge value) const { return words_.apply(ScalarOp::Bitcast, value); }

  /// Magnitudes are ordered as their bits are, and NaN comes last.
  Edge largest_magnitude(const std::vector<Edge>& values, AxisId word) const {
    const Formulas integers(graph_, DType::Int32);
    Edge largest = integers.literal(std::bit_cast<int32_t>(kLeastPeak));
    for (const Edge value : values) {
      const Edge bits = integers.apply(ScalarOp::Bitcast, value);
      largest =
          integers.apply(ScalarOp::Max, largest, integers.apply(ScalarOp::And, bits, integers.literal(INT32_MAX)));
    }
    return floats_.apply(ScalarOp::Bitcast, integers.reduce(loop::Reduction::Max, largest, {word}));
  }

  std::vector<Edge> store_bytes() {
    const AxisId part = graph_.create_axis("part", records_ * format_.parts());
    const AxisId word = graph_.create_axis("word", format_.byte_words());
    const Expr first_step = graph_.axis(part).index() * format_.part_steps() + graph_.axis(word).index();
    const auto values =
        mapped(iota_range(0, kWordBytes), [&](int byte) { return at(first_step + byte * format_.byte_words()); });
    const Edge peak = largest_magnitude(values, word);
    const Edge factor = floats_.apply(ScalarOp::Div, floats_.literal(kLargestByte), peak);

    Edge bytes = words_.literal(0);
    Edge total = words_.literal(-kWordBytes * std::bit_cast<uint32_t>(kRounder));
    for (int byte = 0; byte < kWordBytes; ++byte) {
      const Edge rounded = bits_of(floats_.add(floats_.multiply(values[byte], factor), floats_.literal(kRounder)));
      const Edge low = words_.apply(ScalarOp::And, rounded, words_.literal(UINT8_MAX));
      bytes = words_.apply(ScalarOp::Or, bytes, words_.apply(ScalarOp::ShiftLeft, low, words_.literal(8 * byte)));
      total = words_.add(total, rounded);
    }
    const Edge sum =
        Formulas(graph_, DType::Int32).apply(ScalarOp::Bitcast, words_.reduce(loop::Reduction::Sum, total, {word}));
    const Edge scale = floats_.multiply(peak, floats_.literal(1 / kLargestByte));
    const Edge shared_zero = floats_.literal(format_.zero_points ? -1 : -format_.middle_code());
    const Edge offset = floats_.multiply(floats_.multiply(floats_.apply(ScalarOp::Cast, sum), shared_zero), scale);

    const Expr start = graph_.axis(part).index() * format_.part_words();
    return {store(bytes, start + graph_.axis(word).index(), {part, word}),
            store(bits_of(scale), start + format_.byte_words(), {part}),
            store(bits_of(offset), start + format_.byte_words() + 1, {part})};
  }

  Edge operand_;
  const FlatDepth& depth_;
  const std::vector<AxisId>& rows_;
  const RecordFormat& format_;
  Graph& graph_;
  Formulas floats_;
  Formulas words_;
  int64_t records_;
  Expr row_start_;
};

}  // namespace

std::optional<Expr> start_of_dense_depth(const Graph& graph, Edge operand, const FlatDepth& depth) {
  const auto* load = graph[operand].as<loop::Load>();
  if (load == nullptr || !load->conditions.empty() || graph[operand].inputs.size() > 1) return std::nullopt;
  Expr stride = depth.steps();
  for (const AxisId axis : depth.axes()) {
    stride = sym::floor_div(stride, graph.axis(axis).size);
    if (stride_along(load->offset, axis) != stride) return std::nullopt;
  }
  return depth.at(load->offset, 0);
}

ActivationRecords write_activation_records(Edge operand, const FlatDepth& depth, const std::vector<AxisId>& rows,
                                           const RecordFormat& format, int buffer, Graph& target) {
  return ActivationWriter(operand, depth, rows, format, target).run(buffer);
}

}  // namespace symfuse::schedule
