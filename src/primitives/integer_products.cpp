#include "primitives/integer_products.h"

#include <array>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "base/format.h"
#include "primitives/passes.h"
#include "primitives/quantized.h"

namespace symfuse::prim {
namespace {

/// An operand of a contraction, with each part indexed by the contraction's axes.
struct QuantizedOperand {
  Spread codes;
  std::optional<Spread> zero;
  std::optional<Spread> scale;
};

std::optional<QuantizedOperand> find_quantized(const Graph& graph, Id operand) {
  const Spread read = trace(graph, operand, true);
  const auto found = as_dequantization(graph, read.source);
  if (!found) return std::nullopt;
  const auto follow = [&](std::optional<Id> parameter) -> std::optional<Spread> {
    if (!parameter) return std::nullopt;
    Spread traced = trace(graph, *parameter, read.index);
    // Files repeat one number for each channel.
    if (known_number(graph, traced)) traced.index.assign(traced.index.size(), 0);
    return traced;
  };
  return QuantizedOperand{
      {found->codes, read.index, read.conditions, read.fills}, follow(found->zero), follow(found->scale)};
}

bool stays_inside(const Graph& graph, const Spread& value) {
  return all_of(iota_range(0, count_of(value.index)), [&](int k) {
    return sym::provably_nonnegative(value.index[k]) &&
           sym::provably_less_equal(value.index[k] + 1, graph[value.source].shape()[k]);
  });
}

const char* objection_to(const Graph& graph, const QuantizedOperand& operand, const std::vector<int>& depth) {
  if (element_size(graph[operand.codes.source].type.dtype) > 1) return "an operand has more than 8 bits";
  const auto varies = [&](const std::optional<Spread>& parameter) {
    return parameter && any_of(depth, [&](int axis) { return parameter->moves_along(axis); });
  };
  if (varies(operand.scale) || varies(operand.zero)) return "a scale or zero point varies along the summed axes";
  if (operand.codes.conditions.empty()) return nullptr;
  if (!all_of(operand.codes.fills, [&](Id fill) { return known_number(graph, {fill}) == 0; }))
    return "an operand is padded with another number than 0";
  if ((operand.zero && !operand.zero->is_uniform()) || (operand.scale && !stays_inside(graph, *operand.scale)))
    return "a padded operand has several zero points or scales";
  return nullptr;
}

std::vector<int> depth_axes(const Graph& graph, const Node& product) {
  return iota_range(count_of(product.shape()), count_of(graph[product.inputs[0]].shape()));
}

/// Why the contraction cannot be one of bytes, or null.
const char* objection_to(const Graph& graph, const Node& product) {
  const auto depth = depth_axes(graph, product);
  for (const Id input : product.inputs) {
    const auto operand = find_quantized(graph, input);
    if (!operand) return "only one operand is quantized";
    if (const char* objection = objection_to(graph, *operand, depth)) return objection;
  }
  sym::Range terms{1, 1};
  for (const int axis : depth) terms = terms * graph[product.inputs[0]].shape()[axis].range();
  // Sums that the file keeps in int32 wrap anyway.
  return is_float(product.type.dtype) && terms.high > kDeepestByteProduct ? "the sums could overflow 32 bits" : nullptr;
}

/// Codes in the other type of byte, by the codes and that type.
using ShiftedCodes = std::map<std::pair<Id, DType>, Id>;

class ByteProduct {
 public:
  ByteProduct(Graph& graph, const Node& product, ShiftedCodes& shifted)
      : graph_(graph),
        product_(product),
        shifted_(shifted),
        whole_(graph[product.inputs[0]].shape()),
        depth_(depth_axes(graph, product)),
        terms_(graph, whole_, product.origin),
        sums_(graph, product.shape(), product.origin) {}

  /// `b` is the operand to be packed.
  Id write(const QuantizedOperand& a, const QuantizedOperand& b, DType a_type) {
    const bool has_columns = any_of(iota_range(0, count_of(product_.shape())),
                                    [&](int axis) { return b.codes.moves_along(axis) && !a.codes.moves_along(axis); });
    Id total = has_columns ? multiply_bytes(a, b, a_type) : multiply_by_centred(a, b);
    if (product_.type.dtype == DType::Int32) return total;
    total = sums_.map(ScalarOp::Cast, DType::Float32, {total});
    auto scale = a.scale ? a.scale : b.scale;
    if (a.scale && b.scale) scale = sums_.apply(ScalarOp::Mul, DType::Float32, {*a.scale, *b.scale});
    return scale ? sums_.map(ScalarOp::Mul, DType::Float32, {total, sums_.expand(*scale)}) : total;
  }

 private:
  DType type_of(const QuantizedOperand& operand) const { return graph_[operand.codes.source].type.dtype; }
  DType byte_type(const QuantizedOperand& operand) const { return compute_type(type_of(operand)); }

  Id multiply_bytes(const QuantizedOperand& a, const QuantizedOperand& b, DType a_type) {
    const Id total = contract(widened(bytes(a, a_type, true)), widened(bytes(b, DType::Int8, true)));
    const Id centred_a = subtract(total, zero_point(a, a_type), [&] { return centred(b); });
    return subtract(centred_a, zero_point(b, DType::Int8),
                    [&] { return terms_.map(ScalarOp::Cast, DType::Int32, {bytes(a, a_type, false)}); });
  }

  /// No microkernel serves a depthwise convolution. Its few weights take their zero point along, as int32.
  Id multiply_by_centred(const QuantizedOperand& a, const QuantizedOperand& b) {
    const Spread wide = terms_.apply(ScalarOp::Cast, DType::Int32, {terms_.spread(bytes(b, byte_type(b), false))});
    const Spread weights = terms_.apply(ScalarOp::Sub, DType::Int32, {wide, zero_point(b, byte_type(b))});
    const Id total = contract(widened(bytes(a, byte_type(a), true)), terms_.expand(weights));
    return subtract(total, zero_point(a, byte_type(a)), [&] { return terms_.view(weights, own_shape(b)); });
  }

  Id contract(Id a, Id b) { return sums_.add(Contraction{}, DType::Int32, product_.shape(), {a, b}); }

  Id widened(Id narrow) { return terms_.map(ScalarOp::Cast, DType::Int32, {terms_.expand(terms_.spread(narrow))}); }

  Id centred(const QuantizedOperand& operand) {
    const Id wide = terms_.map(ScalarOp::Cast, DType::Int32, {bytes(operand, byte_type(operand), false)});
    const Id zero = terms_.view(zero_point(operand, byte_type(operand)), own_shape(operand));
    return terms_.map(ScalarOp::Sub, DType::Int32, {wide, zero});
  }

  /// total - zero * sum(terms), where the terms have an operand's own shape.
  Id subtract(Id total, const Spread& zero, const std::function<Id()>& make_terms) {
    if (known_number(graph_, zero) == 0) return total;
    const Id terms = make_terms();
    Shape kept = graph_[terms].shape();
    kept.resize(product_.shape().size());
    const Id sum = depth_.empty() ? terms : sums_.add(Reduce{ScalarOp::Add, depth_}, DType::Int32, kept, {terms});
    // Zero points for the columns and sums for the rows would make a matrix of their own.
    const Id excess =
        zero.is_uniform()
            ? sums_.expand(sums_.apply(ScalarOp::Mul, DType::Int32, {zero, sums_.spread(sum)}))
            : sums_.map(ScalarOp::Mul, DType::Int32, {sums_.expand(zero), sums_.expand(sums_.spread(sum))});
    return sums_.map(ScalarOp::Sub, DType::Int32, {total, excess});
  }

  /// That of the contraction's operands, with 1 for the axes of the result that this one is constant along.
  Shape own_shape(const QuantizedOperand& operand) const {
    Shape shape = whole_;
    for (int axis = 0; axis < count_of(product_.shape()); ++axis) {
      const bool moves = operand.codes.moves_along(axis) || (operand.zero && operand.zero->moves_along(axis));
      if (!moves) shape[axis] = 1;
    }
    return shape;
  }

  /// In int32, for codes that were shifted to this type of byte.
  Spread zero_point(const QuantizedOperand& operand, DType type) {
    const double shift = byte_type(operand) == type ? 0 : type == DType::UInt8 ? 128 : -128;
    const Spread zero = sums_.apply(ScalarOp::Cast, DType::Int32, {operand.zero.value_or(sums_.literal(0, type))});
    return shift == 0 ? zero : sums_.apply(ScalarOp::Add, DType::Int32, {zero, sums_.literal(shift, DType::Int32)});
  }

  /// The operand's codes in its own shape, padded with the zero point.
  Id bytes(const QuantizedOperand& operand, DType type, bool shares) {
    Spread codes = operand.codes;
    const std::pair key(codes.source, type);
    if (shares && !shifted_.contains(key)) shifted_[key] = shift_codes(codes.source, type);
    codes.source = shares ? shifted_[key] : shift_codes(codes.source, type);
    if (!codes.conditions.empty())
      codes.fills = {terms_.view(sums_.apply(ScalarOp::Cast, type, {zero_point(operand, type)}), {})};
    return terms_.view(codes, own_shape(operand));
  }

  Id shift_codes(Id codes, DType type) {
    const DType given = graph_[codes].type.dtype;
    const DType byte = compute_type(given);
    SpreadWriter writer(graph_, graph_[codes].shape(), product_.origin);
    if (given != byte) codes = writer.map(ScalarOp::Cast, byte, {codes});
    if (byte == type) return codes;
    const Id top_bit = writer.expand(writer.literal(128, byte));
    return writer.map(ScalarOp::Bitcast, type, {writer.map(ScalarOp::Xor, byte, {codes, top_bit})});
  }

  Graph& graph_;
  const Node& product_;
  ShiftedCodes& shifted_;
  Shape whole_;
  std::vector<int> depth_;
  SpreadWriter terms_;  // for values of the operands' shape
  SpreadWriter sums_;   // and of the result's
};

bool is_weight(const Graph& graph, Id id) {
  while (graph[id].is<View, Reshape>()) id = graph[id].inputs[0];
  return graph[id].is<Constant, Symbolic>();
}

}  // namespace

bool reads_dequantized_bytes(const Graph& graph, Id operand) {
  const auto found = find_quantized(graph, operand);
  return found && element_size(graph[found->codes.source].type.dtype) == 1;
}

Graph multiply_in_integers(const Graph& graph, std::optional<DType> bytes) {
  ShiftedCodes shifted;
  return rewrite(graph, [&](Node node, Graph& result) {
    const bool is_wanted = node.is<Contraction>() && (bytes || node.type.dtype == DType::Int32);
    auto a = is_wanted ? find_quantized(result, node.inputs[0]) : std::nullopt;
    auto b = a ? find_quantized(result, node.inputs[1]) : std::nullopt;
    if (!a || !b || objection_to(result, node) != nullptr) return add_node(std::move(node), result);
    if (is_weight(result, a->codes.source) && !is_weight(result, b->codes.source)) std::swap(a, b);
    return ByteProduct(result, node, shifted).write(*a, *b, bytes.value_or(DType::UInt8));
  });
}

std::string describe_product(const Graph& graph, Id contraction) {
  const Node& product = graph[contraction];
  if (is_integer(product.type.dtype)) return "multiplies integers";
  const auto is_bfloat16 = [&](Id input) {
    return graph[input].is<Map>() && graph[graph[input].inputs[0]].type.dtype == DType::BFloat16;
  };
  if (all_of(product.inputs, is_bfloat16)) return "multiplies bfloat16";
  const std::string floats = format("multiplies {}", symfuse::to_string(product.type.dtype));
  if (product.as<Contraction>()->may_quantize)
    return "may round its activations to int8 in blocks, as its accuracy_level permits";
  const auto is_quantized = [&](Id input) {
    const Id source = trace(graph, input, true).source;
    const Id first = graph[source].is<Concat>() ? trace(graph, graph[source].inputs[0], true).source : source;
    return as_dequantization(graph, first).has_value();
  };
  if (!any_of(product.inputs, is_quantized)) return floats + ": neither operand is quantized";
  const char* objection = objection_to(graph, product);
  return format("{}: {}", floats, objection != nullptr ? objection : "this device has no faster product of bytes");
}

}  // namespace symfuse::prim
