// The attention operators that ONNX Runtime's optimizer and model builders write.
#include <utility>

#include "operators/attention.h"
#include "operators/families.h"

namespace symfuse::ops {
namespace {

void refuse_if(bool asked, std::string_view feature) {
  if (asked) fail(ErrorCode::Unsupported, "{} is not supported", feature);
}

std::optional<double> scale_of(const Context& c) {
  const double scale = c.float_or("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// An integer for each batch item, lined up with the first of four axes.
Value per_item(Value numbers, const Expr& batch) { return reshape(convert(numbers, DType::Int64), {batch, 1, 1, 1}); }

/// Which keys are no padding, from a mask of ones and zeros, or from their ends and perhaps their starts.
Value unpadded_keys(Value mask, const Expr& batch, const Expr& key_count) {
  if (with_rank(mask, 1, 3, "the mask").rank() > 1) {
    return unsqueeze(mask.rank() == 2 ? unsqueeze(mask, 1) : mask, 1) > 0.0;
  }
  sym::ShapeEnv& env = mask.builder().env();
  const Value key = positions(mask.builder(), {1, 1, 1, key_count}, 3);
  if (env.decide(sym::equal(mask.size(0), batch))) return key < per_item(mask, batch);
  refuse_if(!env.decide(sym::equal(mask.size(0), 2 * batch)), "a mask of rank 1 without one or two numbers per item");
  return (key < per_item(slice(mask, 0, 0, batch), batch)) & (key >= per_item(slice(mask, 0, batch, batch), batch));
}

/// What Attention and MultiHeadAttention share. Gives the output, and the keys and values with their past.
Values attend(const Context& c, const Values& heads, const Values& past, Value mask, Value bias) {
  const Value keys = extend_cache(past[0], heads[1]);
  const Value values = extend_cache(past[1], heads[2]);
  const Value is_unpadded = mask ? unpadded_keys(mask, heads[0].size(0), keys.size(2)) : Value();
  Attention attention(heads[0], keys, values, scale_of(c));
  const double filter = c.float_or("mask_filter_value", -10000);
  if (mask && filter == -kInfinity) {
    attention.allow_only(is_unpadded);
    attention.drop_unseen_values(is_unpadded);
  } else if (mask) {
    attention.lower_padding(is_unpadded, filter);
  }
  if (bias) {
    attention.add_bias(bias);
    attention.drop_unseen_values(bias);
  }
  if (c.flag("unidirectional")) {
    // A single query is the last one, and sees all keys.
    const Expr earlier = keys.size(2) - heads[1].size(2) * sym::clamp(heads[0].size(2) - 1, 0, 1);
    attention.allow_only({.end = attention.query_positions() + c.builder.size_scalar(earlier + 1)});
  }
  if (bias || filter == -kInfinity) attention.zero_empty_rows();
  return {merge_heads(attention.output()), keys, values};
}

/// One position of an axis, without the axis.
Value pick_part(Value x, int axis, int position) { return take(x, x.builder().size_scalar(position), axis); }

Values projected_attention(Context& c) {
  refuse_if(c.flag("do_rotary"), "do_rotary");
  refuse_if(c.flag("past_present_share_buffer"), "past_present_share_buffer");
  const Value weights = with_rank(c.input(1), 2, "the weights");
  const Value bias = c.has_input(2) ? with_shape(c.input(2), {weights.size(1)}, "the bias") : Value();
  const Shape widths = integers(c, "qkv_hidden_sizes", -1).value_or(Shape(3, sym::floor_div(weights.size(1), 3)));
  check(widths.size() == 3, "expected 3 numbers in qkv_hidden_sizes, but got {}", widths.size());
  const Values heads = mapped(split_into(plus_optional(matmul(c.input(0), weights), bias), -1, widths),
                              [&](Value part) { return split_heads(part, head_count(c, "num_heads")); });
  const Values past = c.has_input(4) ? Values{pick_part(c.input(4), 0, 0), pick_part(c.input(4), 0, 1)} : Values(2);
  const Values results = attend(c, heads, past, c.optional_input(3), c.optional_input(5));
  if (!c.wants_output(1)) return {results[0]};
  return {results[0], c.builder.concat({unsqueeze(results[1], 0), unsqueeze(results[2], 0)}, 0)};
}

Values multi_head_attention(Context& c) {
  refuse_if(c.has_input(8) || c.has_input(9), "a cache that shares its buffer");
  refuse_if(c.wants_output(3), "the output qk");
  const auto unpacked = [&](int input, int part) { return merge_axes(pick_part(c.input(input), 3, part), 2); };
  Values parts;
  if (c.input(0).rank() == 5) {
    parts = {unpacked(0, 0), unpacked(0, 1), unpacked(0, 2)};
  } else if (c.input(1).rank() == 5) {
    parts = {c.input(0), unpacked(1, 0), unpacked(1, 1)};
  } else {
    parts = {c.input(0), c.input(1), c.input(2)};
  }
  // Keys and values of rank 4 come from a cache: they are split and have their bias.
  const auto width = [](Value part) { return part.rank() == 4 ? part.size(1) * part.size(3) : part.size(-1); };
  const Values biases =
      c.has_input(3) ? split_into(with_rank(c.input(3), 1, "the bias"), 0, mapped(parts, width)) : Values(3);
  const Values heads = mapped(iota_range(0, 3), [&](int k) {
    return parts[k].rank() == 4 ? parts[k]
                                : split_heads(plus_optional(parts[k], biases[k]), head_count(c, "num_heads"));
  });
  return attend(c, heads, {c.optional_input(6), c.optional_input(7)}, c.optional_input(4), c.optional_input(5));
}

/// A KV cache of `capacity` positions: each item's first `kept` ones from the past, then the new ones, then zeros. As
/// in ONNX Runtime, where the caller binds one buffer as past and present, only the new ones are written.
Value write_cache(Value past, Value added, Value kept, const Expr& capacity) {
  prim::Builder& builder = added.builder();
  Shape shape = added.shape();
  const Expr count = std::exchange(shape[2], capacity);
  if (past) with_shape(past, {shape[0], shape[1], past.size(2), shape[3]}, "the past");
  const Value start = past ? select(positions(builder, shape, 2) < kept, pad_end(past, 2, capacity, 0), 0.0)
                           : filled(builder, shape, 0, added.dtype());
  if (count == 0) return start;
  const auto index = [](Index at, const Index& picked) {
    at[2] += picked[0];
    return at;
  };
  return builder.update(start, added,
                        {.indices = {kept}, .bounds = {capacity - count + 1}, .index = index, .stand_in = past});
}

/// The layers of a model give their caches one capacity. Expecting that lets them share their checks and their plans.
void expect_common_capacity(Value past) {
  const prim::NodeTable& nodes = past.builder().nodes();
  sym::ShapeEnv& env = past.builder().env();
  const auto* own = nodes[past.id()].as<prim::Input>();
  const Shape shape = with_rank(past, 4, "the past").shape();
  for (prim::Id id = 0; own != nullptr && id < past.id(); ++id) {
    const Shape& other = nodes[id].shape();
    if (!nodes[id].is<prim::Input>() || other.size() != shape.size() || other[2].is_constant()) continue;
    const bool has_same_heads = other[1].is_constant() && other[1] == shape[1];
    if (!has_same_heads || !env.holds_for_hints(sym::equal(other[2], shape[2]))) continue;
    env.decide(sym::equal(other[2], shape[2]));
    return;
  }
}

Values grouped_heads(const Context& c) {
  const Shape counts{head_count(c, "num_heads"), head_count(c, "kv_num_heads"), head_count(c, "kv_num_heads")};
  Values parts = {c.input(0), c.optional_input(1), c.optional_input(2)};
  if (!c.has_input(1)) {
    const Expr size = sym::floor_div(c.input(0).size(-1), counts[0] + 2 * counts[1]);
    parts = split_into(c.input(0), -1, mapped(counts, [&](const Expr& count) { return count * size; }));
  }
  Values heads = mapped(iota_range(0, 3), [&](int k) { return split_heads(parts[k], counts[k]); });
  for (const int k : {0, 1}) {
    if (!c.has_input(14 + k)) continue;
    const double epsilon =
        c.float_or(k == 0 ? "q_norm_epsilon" : "k_norm_epsilon", c.float_or("qk_norm_epsilon", 1e-6));
    heads[k] =
        standardize(heads[k], {3}, epsilon, false).value * with_shape(c.input(14 + k), {heads[k].size(3)}, "a norm");
  }
  return heads;
}

/// The positions that the input position_ids gives. A first prompt counts up from its first element.
Value given_positions(const Context& c, const Expr& batch, const Expr& count, const Expr& total) {
  const Value ids = convert(with_rank(c.input(9), 2, "position_ids"), DType::Int64);
  c.env().require(sym::less_equal(count, ids.size(1)), "each query needs a position");
  const Value own = broadcast_to(slice(ids, 1, 0, count), {batch, count});
  if (c.has_input(16)) return own;
  const Value first = c.builder.view(own, own.shape(), [](const Index&) { return Index{0, 0}; });
  const Value is_prompt = equal(c.builder.size_scalar(count), c.builder.size_scalar(total));
  return select(is_prompt, first + arange(c.builder, count), own);
}

Values group_query_attention(Context& c) {
  const auto is_quantized = [&](std::string_view name) { return c.string_or(name, "NONE") != "NONE"; };
  refuse_if(c.has_input(12) || c.has_input(13) || is_quantized("k_quant_type") || is_quantized("v_quant_type"),
            "a quantized cache");
  refuse_if(c.flag("sliding_window_cache"), "sliding_window_cache");
  refuse_if(c.wants_output(3), "the output output_qk");
  Values heads = grouped_heads(c);
  const Expr batch = heads[0].size(0);
  const Expr count = heads[0].size(2);
  // A layer that shares another's cache brings no keys, and its queries lie at the end of that cache.
  const bool borrows = !c.env().decide(sym::equal(heads[1].size(2), count));
  if (borrows) c.env().require(sym::equal(heads[1].size(2), 0), "there must be as many new keys as queries, or none");
  with_shape(heads[2], {batch, heads[1].size(1), heads[1].size(2), heads[2].size(3)}, "the values");
  const Expr total = integer(c, 6);
  c.env().require(sym::less_equal(count, total), "total_sequence_length must include the new positions");
  for (const int past : {3, 4}) {
    if (c.has_input(past)) expect_common_capacity(c.input(past));
  }
  const Expr cached = c.has_input(3) ? c.input(3).size(2) : Expr(0);
  const Expr capacity = sym::max(total, cached);

  const Value lengths = per_item(c.input(5), batch) + 1.0;
  const Value unpadded =
      c.has_input(16) ? per_item(c.input(16), batch) : minimum(maximum(lengths, 0.0), c.builder.size_scalar(count));
  const Value kept = borrows ? within(lengths, sym::min(cached, total) + 1)
                             : within(lengths - unpadded, sym::min(cached, capacity - count) + 1);
  const Value first = borrows ? kept - unpadded : kept;
  const Value query = positions(c.builder, heads[0].shape(), 2) + first;
  if (c.flag("do_rotary")) {
    const Value at = c.has_input(9) ? given_positions(c, batch, count, total) : reshape(query, {batch, count});
    for (int k = 0; k < (borrows ? 1 : 2); ++k) {
      heads[k] = rotate(heads[k], look_up_angles(c.input(7), at), look_up_angles(c.input(8), at),
                        c.flag("rotary_interleaved"));
    }
  }
  const Value keys = write_cache(c.optional_input(3), heads[1], kept, capacity);
  const Value values = write_cache(c.optional_input(4), heads[2], kept, capacity);

  Attention attention(heads[0], slice(keys, 2, 0, total), slice(values, 2, 0, total), scale_of(c));
  attention.soft_cap(c.float_or("softcap", 0));
  if (c.has_input(10)) {
    attention.add_bias(c.input(10));
    attention.drop_unseen_values(c.input(10));
  }
  attention.use_only({.end = lengths});
  if (c.flag("causal", true)) attention.allow_only({.end = query + 1.0});
  const int64_t window = std::min(c.int_or("local_window_size", -1), kWidestWindow);
  if (window >= 0) {
    attention.allow_only({.first = query - c.builder.size_scalar(window - 1)});
    attention.use_only({.first = first - c.builder.size_scalar(window - 1)});
  }
  if (c.has_input(10) || window >= 0 || c.has_input(16)) attention.zero_empty_rows();
  if (c.has_input(11)) {
    attention.add_sink(reshape(c.input(11), {heads[0].size(1), 1, 1}));
  } else if (c.int_or("smooth_softmax", 0) == 1) {
    attention.add_sink(like(keys, 0));
  }
  return {merge_heads(attention.output()), keys, values};
}

Values contributed_rotary_embedding(Context& c) {
  refuse_if(c.flag("is_packed_batching"), "is_packed_batching");
  const Value x = with_rank(c.input(0), 3, 4, "the input");
  const bool packed = x.rank() == 3;
  const int64_t turned = c.int_or("rotary_embedding_dim", 0);
  const Expr pairs = turned > 0 ? Expr(turned / 2) : c.input(2).size(-1);
  c.env().require(sym::less_equal(pairs, c.input(2).size(-1)), "each pair of features to be turned needs an angle");
  const int64_t given_count = c.int_or("num_heads", 0);
  const Value heads =
      packed ? split_heads(x, given_count > 0 ? Expr(given_count) : sym::floor_div(x.size(2), 2 * pairs)) : x;
  Value at = convert(c.input(1), DType::Int64);
  if (at.rank() < 2) at = unsqueeze(arange(c.builder, heads.size(2)) + as_scalar(at, "the first position"), 0);
  const auto angles = [&](int input) { return look_up_angles(slice(c.input(input), -1, 0, pairs), at); };
  with_shape(c.input(3), c.input(2).shape(), "the sines");
  const Value result = rotate(heads, angles(2), angles(3), c.flag("interleaved"));
  return {packed ? merge_heads(result) : result};
}

}  // namespace

Table microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention",
       projected_attention,
       7,
       {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer", "qkv_hidden_sizes",
        "rotary_embedding_dim", "scale", "unidirectional"}},
      {"com.microsoft.GroupQueryAttention",
       group_query_attention,
       17,
       {"causal", "do_rotary", "k_norm_epsilon", "k_quant_type", "kv_cache_bit_width", "kv_num_heads",
        "local_window_size", "num_heads", "q_norm_epsilon", "qk_norm_epsilon", "qk_output", "rotary_interleaved",
        "scale", "sliding_window_cache", "smooth_softmax", "softcap", "v_quant_type"},
       {6}},
      {"com.microsoft.MultiHeadAttention",
       multi_head_attention,
       10,
       {"mask_filter_value", "num_heads", "scale", "unidirectional"}},
      {"com.microsoft.RotaryEmbedding",
       contributed_rotary_embedding,
       4,
       {"interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"}},
  };
}

}  // namespace symfuse::ops
