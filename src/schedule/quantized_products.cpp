#include "schedule/quantized_products.h"

#include <map>
#include <tuple>

#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/activation_records.h"
#include "schedule/formulas.h"
#include "schedule/quantized_weights.h"
#include "schedule/strides.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::Edge;
using loop::Graph;
using loop::Node;

/// Whether a value can be computed again elsewhere, at other positions.
bool is_movable(const Graph& graph, Edge value) {
  return all_of(loop::cone_of(graph, value.node), [&](NodeId id) {
    return graph[id].is<loop::Data, loop::Load, loop::Compute, loop::ScalarValue, loop::Predicate>() &&
           graph[id].control_inputs.empty();
  });
}

/// The contractions that are to read records.
std::map<NodeId, QuantizedWeights> find_quantized_products(const Graph& graph, const CpuOptions& options) {
  const auto varying = loop::varying_axes(graph);
  const auto constant = loop::find_constant_nodes(graph);
  const auto is_fixed = [&](AxisId axis) { return graph.axis(axis).size.constant().value_or(0) > 0; };
  std::map<NodeId, QuantizedWeights> found;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* product = node.as<loop::Contraction>();
    if (product == nullptr || product->has_words() || node.dtype != DType::Float32) continue;
    const auto columns = without(varying[node.inputs[1].node], product->over);
    if (!constant[node.inputs[1].node] || columns.size() != 1 || columns != loop::own_axes(node, 1, varying) ||
        !all_of(joined(columns, product->over), is_fixed) ||
        !all_of(node.inputs, [&](Edge operand) { return is_movable(graph, operand); })) {
      continue;
    }
    const FlatDepth depth(graph, node);
    // The windows of a convolution would be written out whole.
    const Edge read = loop::before_cast(graph, node.inputs[0]);
    if (!product->may_quantize && !start_of_dense_depth(graph, read, depth)) continue;

    const bool quantizes = product->may_quantize && options.find_microkernel({DType::Int8, kRecords}, node.dtype) >= 0;
    const DType activations = quantizes ? DType::Int8 : DType::Float32;
    const Microkernel& microkernel =
        options.microkernels.at(options.find_microkernel({activations, kRecords}, node.dtype));
    const auto weights = find_quantized_weights(graph, node.inputs[1], depth, columns.front(), activations,
                                                microkernel.panel_columns(options.target));
    if (weights) found.emplace(id, *weights);
  }
  return found;
}

class RecordProducts {
 public:
  RecordProducts(const Graph& graph, Decoding decoding, PackedArrays& arrays)
      : graph_(graph),
        decoding_(decoding),
        arrays_(arrays),
        varying_(loop::varying_axes(graph)),
        order_(loop::order_axes(graph)),
        buffers_in_use_(graph) {}

  void rewrite(loop::Rewrite& at, const QuantizedWeights& weights) {
    const Node& product = graph_[at.id];
    const RecordFormat& format = weights.format();
    const FlatDepth depth(graph_, product);
    const int64_t width = weights.panel_columns;
    const Edge packed = pack_in_records(weights, depth, arrays_, at.graph);
    const Walk& walk = walk_of(at, depth, format);

    const Expr column = graph_.axis(weights.column).index();
    const loop::Axis record = at.graph.axis(walk.record);
    const Panel panel{packed, width,
                      (sym::floor_div(column, width) * record.size + record.index()) * format.panel_words(width),
                      sym::mod(column, width)};
    Expr row_offset = walk.rows.row_start + record.index() * format.row_words();
    if (format.quantizes() || decoding_ == Decoding::InRegisters) {
      at.node.operation = format.contraction_over(walk.record);
      at.node.inputs[1] = panel.load(at.graph, 0, DType::UInt32);
    } else {
      at.node.operation = loop::Contraction{{walk.record, walk.word, walk.code}};
      at.node.inputs[1] = decode(at.graph, panel, walk, format);
      row_offset += at.graph.axis(walk.word).index() * format.codes_per_word() + at.graph.axis(walk.code).index();
    }
    at.node.inputs[0] = at.graph.add(loop::Load{row_offset, {}}, at.graph.type_of(walk.rows.array), {walk.rows.array});
  }

 private:
  /// What products with one first operand share: its records, and the axes along them.
  struct Walk {
    ActivationRecords rows;
    AxisId record;
    AxisId word;
    AxisId code;
  };

  /// One column's place in one record of the packed weights.
  struct Panel {
    Edge array;
    int64_t width;
    Expr start;
    Expr lane;

    /// The column's number in the row of this type that starts at a word of the record.
    Edge load(Graph& graph, const Expr& word, DType type) const {
      const int64_t in_word = kWordBytes / static_cast<int64_t>(element_size(type));
      loop::Workspace whole = *graph[array].as<loop::Workspace>();
      whole.element_count *= in_word;
      return graph.add(loop::Load{(start + word) * in_word + lane, {}}, type, {graph.add(whole, type)});
    }
  };

  const Walk& walk_of(loop::Rewrite& at, const FlatDepth& depth, const RecordFormat& format) {
    const Edge operand = graph_[at.id].inputs[0];
    RecordFormat kind = format;
    kind.scales = DType::Float32;
    const std::tuple key(operand, depth.axes(), kind.code());
    if (const auto known = walks_.find(key); known != walks_.end()) return known->second;

    const auto rows = loop::in_order(without(varying_[operand.node], depth.axes()), order_);
    const auto start = start_of_dense_depth(graph_, operand, depth);
    Walk walk{.record = at.graph.create_axis("record", ceil_div(depth.steps(), format.steps)),
              .word = at.graph.create_axis("word", format.code_words()),
              .code = at.graph.create_axis("code", format.codes_per_word())};
    if (start && !format.quantizes() && depth.steps() % format.steps == 0 &&
        loop::count_nonlinear_factors(*start) == 0) {
      walk.rows = {at[graph_[operand].inputs[0]], *start};
    } else {
      const int buffer = unused_buffer_id(buffers_in_use_);
      buffers_in_use_.add(loop::Workspace{buffer, 1}, DType::UInt32);
      walk.rows = write_activation_records(operand, depth, rows, format, buffer, at.graph);
    }
    return walks_[key] = walk;
  }

  static Edge decode(Graph& graph, const Panel& panel, const Walk& walk, const RecordFormat& format) {
    const Formulas words(graph, DType::UInt32);
    const Formulas floats(graph, DType::Float32);
    const auto number = [&](int64_t word, DType type) {
      const Edge loaded = panel.load(graph, word, type);
      return type == DType::Float32 ? loaded : floats.apply(ScalarOp::Cast, loaded);
    };
    const Edge shift = graph.add(loop::ScalarValue{graph.axis(walk.code).index() * format.bits()}, DType::Int64);
    const Edge word = panel.load(graph, graph.axis(walk.word).index() * panel.width, DType::UInt32);
    const Edge code =
        words.apply(ScalarOp::And, words.apply(ScalarOp::ShiftRight, word, words.apply(ScalarOp::Cast, shift)),
                    words.literal((1 << format.bits()) - 1));
    const Edge zero = format.zero_points ? number(format.zero_points_at(panel.width), *format.zero_points)
                                         : floats.literal(format.middle_code());
    return floats.multiply(floats.subtract(floats.apply(ScalarOp::Cast, code), zero),
                           number(format.scales_at(panel.width), format.scales));
  }

  const Graph& graph_;
  Decoding decoding_;
  PackedArrays& arrays_;
  loop::Varying varying_;
  std::vector<AxisId> order_;
  Graph buffers_in_use_;
  std::map<std::tuple<Edge, std::vector<AxisId>, int64_t>, Walk> walks_;
};

}  // namespace

Graph pack_quantized_weights(const Graph& graph, const CpuOptions& options, Decoding decoding, PackedArrays& arrays) {
  const auto products = find_quantized_products(graph, options);
  if (products.empty()) return graph;
  RecordProducts records(graph, decoding, arrays);
  return loop::deduplicate(loop::rewrite(graph, [&](loop::Rewrite& at) {
    if (const auto product = products.find(at.id); product != products.end()) records.rewrite(at, product->second);
  }));
}

bool has_choice_of_decoding(const Graph& graph, const CpuOptions& options) {
  return any_of(find_quantized_products(graph, options),
                [](const auto& product) { return !product.second.format().quantizes(); });
}

}  // namespace symfuse::schedule
