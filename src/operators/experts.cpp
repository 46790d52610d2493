// Mixtures of experts. Each token reads the weights of its own experts.
#include "operators/delegation.h"
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

struct Routing {
  Value experts;  // [token, choice]
  Value shares;
};

Routing route(const Context& c, Value logits) {
  if (c.flag("use_sparse_mixer")) fail(ErrorCode::Unsupported, "the sparse mixer is not supported");
  const int64_t count = c.int_or("k", 1);
  check(count > 0, "expected a positive k, but got {}", count);
  const Values best = lower_as(c, "TopK", {softmax(logits, {1}), c.builder.sizes({count})});
  return {best[1], c.flag("normalize_routing_weights") ? best[0] / sum(best[0], {1}) : best[0]};
}

bool is_quantized(const Context& c) { return c.node.op_type == "QMoE"; }

/// The input with the weights of the first, second or third layer. Scales, if any, and the bias follow them.
int weights_input(const Context& c, int layer) { return 2 + layer * (is_quantized(c) ? 3 : 2); }

/// Of an input with an entry for each expert, those that each token has chosen.
Value chosen(const Context& c, int input, Value experts) {
  c.env().require(sym::equal(c.input(input).size(0), c.input(1).size(1)), "an input must have a part for each expert");
  return take(c.input(input), experts, 0);
}

/// The first `count` codes in the bytes of the last axis, the low bits first.
Value codes_in(Value bytes, int64_t bits, const Expr& count, DType dtype) {
  check(bytes.dtype() == DType::UInt8, "expected packed codes as uint8, but got {}", to_string(bytes.dtype()));
  prim::Builder& builder = bytes.builder();
  builder.env().require(sym::equal(bytes.size(-1), sym::ceil_div(count * bits, 8)), "the bytes must fit their codes");
  const Value shifts = cast(arange(builder, 8 / bits) * static_cast<double>(bits), DType::UInt8);
  const Value codes = map(ScalarOp::ShiftRight, unsqueeze(bytes, -1), shifts) & like(bytes, (1 << bits) - 1);
  return convert(slice(merge_axes(codes, -2), -1, 0, count), dtype);
}

/// As [token, choice, row, feature]. Only the chosen experts are decoded.
Value decoded_weights(const Context& c, Value x, Value experts, int layer) {
  constexpr int kFirstZeroPoints = 11, kFirstUnknownInput = 14;
  const int64_t bits = c.int_or(format("fc{}_expert_weight_bits", layer + 1), c.int_or("expert_weight_bits", 4));
  if (c.string_or("quant_type", "int") != "int" || c.int_or("weights_prepacked", 0) > 0 ||
      (bits != 2 && bits != 4 && bits != 8)) {
    fail(ErrorCode::Unsupported, "only integers of 2, 4 or 8 bits that are not packed for a GPU are supported");
  }
  for (int k = kFirstUnknownInput; k < c.input_count(); ++k) {
    if (c.has_input(k)) fail(ErrorCode::Unsupported, "input {} is not supported", k);
  }
  const int input = weights_input(c, layer);
  const Value codes = codes_in(chosen(c, input, experts), bits, x.size(2), x.dtype());
  const bool has_blocks = with_rank(c.input(input + 1), 2, 3, "the scales").rank() == 3;
  const Value scales = convert(chosen(c, input + 1, experts), x.dtype());
  const Expr blocks = has_blocks ? scales.size(-1) : 1;
  c.env().require(sym::less(0, blocks), "the scales cannot be empty");
  const Expr block = divide_evenly(c.env(), x.size(2), blocks, "the blocks must divide the features");
  const Shape each{codes.size(0), codes.size(1), codes.size(2), blocks, 1};
  Value zeros = like(x, 1 << (bits - 1));
  if (c.has_input(kFirstZeroPoints + layer)) {
    zeros = reshape(codes_in(chosen(c, kFirstZeroPoints + layer, experts), bits, scales.size(-1), x.dtype()), each);
  }
  return merge_axes((split_axis(codes, 3, blocks, block) - zeros) * reshape(scales, each), 3);
}

/// Of x, which is [token, choice or 1, feature].
Value project(const Context& c, Value x, Value experts, int layer) {
  const int input = weights_input(c, layer);
  with_rank(c.input(input), 3, "the experts' weights");
  const Value weights = is_quantized(c) ? decoded_weights(c, x, experts, layer) : chosen(c, input, experts);
  c.env().require(sym::equal(weights.size(3), x.size(2)), "the inner sizes must agree");
  const Value y = sum(unsqueeze(x, 2) * weights, {3}, false);
  const int bias = weights_input(c, layer + 1) - 1;
  return c.has_input(bias) ? y + with_shape(chosen(c, bias, experts), y.shape(), "the experts' bias") : y;
}

Value swiglu(const Context& c, Value gate, Value linear) {
  if (c.flag("swiglu_limit_after_activation")) {
    fail(ErrorCode::Unsupported, "the attribute 'swiglu_limit_after_activation' is not supported");
  }
  const double limit = c.float_or("swiglu_limit", kInfinity);
  return swish(minimum(gate, limit), c.float_or("activation_alpha", 1)) *
         (clip(linear, -limit, limit) + c.float_or("activation_beta", 0));
}

Value hidden_values(const Context& c, Value x, Value experts) {
  const Value first = project(c, x, experts, 0);
  const Value third = c.has_input(weights_input(c, 2)) ? project(c, x, experts, 2) : Value();
  const std::string_view activation = choice(c, "activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  const int64_t fusion = c.int_or("swiglu_fusion", 0);
  check(fusion >= 0 && fusion <= 2, "the attribute 'swiglu_fusion' cannot be {}", fusion);
  if (activation == "swiglu" && third) {
    check(fusion == 0, "fused weights leave no use for those of a third layer");
    return swiglu(c, first, third);
  }
  if (activation == "swiglu") {
    // Files from before that attribute are interleaved.
    const Expr half = divide_evenly(c.env(), first.size(2), 2, "fused weights must have an even number of rows");
    return fusion < 2 ? swiglu(c, slice(first, 2, 0, half, 2), slice(first, 2, 1, half, 2))
                      : swiglu(c, slice(first, 2, 0, half), slice(first, 2, half, half));
  }
  Value y = first;
  if (activation == "relu") y = maximum(first, 0.0);
  if (activation == "gelu") y = tanh_gelu(first);
  if (activation == "silu") y = swish(first, 1);
  return third ? y * third : y;
}

Values mixture_of_experts(Context& c) {
  const Value x = with_rank(c.input(0), 2, 3, "the input");
  const Expr tokens = count_between(x.shape(), 0, x.rank() - 1);
  const Routing routing = route(c, with_shape(c.input(1), {tokens, c.input(1).size(-1)}, "the router's logits"));
  const Value hidden = hidden_values(c, reshape(x, {tokens, 1, x.size(-1)}), routing.experts);
  const Value results = project(c, hidden, routing.experts, 1);
  return {reshape(sum(results * unsqueeze(routing.shares, 2), {1}, false), x.shape())};
}

}  // namespace

Table expert_operators() {
  return {
      {"com.microsoft.MoE",
       mixture_of_experts,
       8,
       {"activation_alpha", "activation_beta", "activation_type", "k", "normalize_routing_weights", "swiglu_fusion",
        "swiglu_limit", "swiglu_limit_after_activation", "use_sparse_mixer"}},
      {"com.microsoft.QMoE",
       mixture_of_experts,
       21,
       {"accuracy_level", "activation_alpha", "activation_beta", "activation_type", "block_size", "expert_weight_bits",
        "fc1_expert_weight_bits", "fc2_expert_weight_bits", "fc3_expert_weight_bits", "k", "normalize_routing_weights",
        "quant_type", "swiglu_fusion", "swiglu_limit", "swiglu_limit_after_activation", "use_sparse_mixer",
        "weights_prepacked"}},
  };
}

}  // namespace symfuse::ops
