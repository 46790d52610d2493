// The rarer layers that ONNX Runtime's tools write for generating text.
#include "operators/attention.h"
#include "operators/delegation.h"
#include "operators/families.h"

namespace symfuse::ops {
namespace {

/// [layout, query block, key block], from lists of the key blocks that each query block sees.
Value dense_layouts(const Context& c, Value row_starts, Value columns) {
  const Expr layouts = row_starts.size(0);
  const Expr blocks = row_starts.size(1) - 1;
  c.env().require(sym::less(0, sym::min(layouts, blocks)), "there must be a layout with a block");
  const Value ends = unsqueeze(cast(slice(row_starts, 1, 1, blocks), DType::Int64), 1);
  const Value entries =
      unsqueeze(arange(c.builder, with_shape(columns, {layouts, columns.size(1)}, "the columns").size(1)), 1);
  // The padding of a list goes to a spare row.
  const Value rows = sum(cast(ends <= entries, DType::Int64), {2}, false);
  const Value used = select(rows < c.builder.size_scalar(blocks), refusing_negatives(columns, blocks), 0.0);
  const auto index = [](const Index& at, const Index& picked) { return Index{at[0], picked[0], picked[1]}; };
  const Value marked =
      c.builder.update(filled(c.builder, {layouts, blocks + 1, blocks}, 0, DType::Bool),
                       filled(c.builder, rows.shape(), 1, DType::Bool), {{rows, used}, {blocks + 1, blocks}, index});
  return slice(marked, 1, 0, blocks);
}

/// GroupQueryAttention with a bias that hides blocks. Their scores are computed all the same.
Values sparse_attention(Context& c) {
  const Expr total = integer(c, 7);
  const int64_t block = c.attributes().get<int64_t>("sparse_block_size");
  check(block > 0 && block <= INT32_MAX, "the block size cannot be {}", block);
  const Value layouts =
      dense_layouts(c, with_rank(c.input(5), 2, "the row starts"), with_rank(c.input(6), 2, "the columns"));
  c.env().require(sym::less_equal(total, layouts.size(1) * block), "the layouts must cover the sequence");
  const Shape shape{with_rank(c.input(0), 3, "the query").size(0), head_count(c, "num_heads"), c.input(0).size(1),
                    total};
  const Value lengths = with_shape(c.input(8), {shape[0]}, "the key lengths");
  const Value earlier = maximum(cast(lengths, DType::Int64) - c.builder.size_scalar(shape[2]), 0.0);
  const Value rows = (with_trailing_ones(earlier, 4) + positions(c.builder, shape, 2)) / static_cast<double>(block);
  const Value is_seen =
      c.builder.gather(layouts, shape, {rows}, {layouts.size(1)}, [&](const Index& at, const Index& picked) {
        return Index{sym::mod(at[1], layouts.size(0)), picked[0], sym::floor_div(at[3], block)};
      });
  const Value bias = select(is_seen, like(c.input(0), 0), -kInfinity);
  return lower_as(c, "com.microsoft.GroupQueryAttention",
                  {c.input(0), c.optional_input(1), c.optional_input(2), c.input(3), c.input(4), lengths - 1.0,
                   c.input(7), c.optional_input(9), c.optional_input(10), Value(), bias},
                  c.attributes(), 1);
}

/// The first `count` positions of a cache. In a beam search, each earlier one lies in the row of some beam.
Value along_beams(const Context& c, Value cache, const Expr& count) {
  if (!c.has_input(9)) return slice(cache, 2, 0, count);
  const Value table = with_rank(c.input(9), 3, "cache_indirection");
  const Expr beams = table.size(1);
  c.env().require(sym::equal(table.size(0) * beams, cache.size(0)), "each beam needs a row of cache_indirection");
  c.env().require(sym::less_equal(count - 1, table.size(2)), "cache_indirection must cover the earlier positions");
  const Value own = broadcast_to(positions(c.builder, table.shape(), 1), {table.size(0), beams, 1});
  const Value sources = c.builder.concat({refusing_negatives(slice(table, 2, 0, count - 1), beams), own}, 2);
  const auto index = [](const Index& at, const Index& picked) { return Index{at[0], picked[0], at[2], at[3], at[4]}; };
  return merge_axes(c.builder.gather(split_axis(cache, 0, table.size(0), beams),
                                     {table.size(0), beams, cache.size(1), count, cache.size(3)},
                                     {unsqueeze(unsqueeze(sources, 2), 4)}, {beams}, index),
                    0);
}

/// One query, on an encoder's keys or else on a cache that has room for its own.
Values decoder_masked_attention(Context& c) {
  const Expr heads = head_count(c, "num_heads");
  const Value given = with_rank(c.input(0), 3, "the query");
  c.env().require(sym::equal(given.size(1), 1), "there must be one query");
  const Shape widths(3, c.has_input(1) ? given.size(2) : sym::floor_div(given.size(2), 3));
  const Values parts = c.has_input(1) ? Values{given, c.input(1), c.input(2)} : split_into(given, 2, widths);
  const Values biases = c.has_input(10) ? split_into(with_rank(c.input(10), 1, "the bias"), 0, widths) : Values(3);
  const auto by_head = [&](int k) { return split_heads(plus_optional(parts[k], biases[k]), heads); };
  const Value query = by_head(0);
  Values caches(2);
  Values seen{parts[1], parts[2]};
  if (c.has_input(5)) {
    if (!c.flag("past_present_share_buffer")) fail(ErrorCode::Unsupported, "a past needs past_present_share_buffer");
    const Expr earlier = integer(c, 7);
    for (const int k : {0, 1}) {
      const Value added = by_head(1 + k);
      const Value past = with_rank(c.input(5 + k), 4, "the past");
      with_shape(added, {past.size(0), past.size(1), 1, past.size(3)}, "a new key or value");
      c.env().require(sym::less_equal(0, earlier), "past_sequence_length cannot be negative");
      c.env().require(sym::less(earlier, past.size(2)), "the cache must have room for the new position");
      const auto index = [&](const Index& at, const Index& /*picked*/) { return Index{at[0], at[1], earlier, at[3]}; };
      caches[k] = c.builder.update(past, added, {.index = index});
      seen[k] = along_beams(c, caches[k], earlier + 1);
    }
  }
  const Value products = matmul(query, swap_axes(with_rank(seen[0], 4, "the keys"), 2, 3));
  const double scale = c.float_or("scale", 0);
  Value scores = scale == 0 ? products / sqrt(c.builder.size_scalar(query.size(3), query.dtype())) : products * scale;
  if (c.has_input(4)) scores = scores + broadcast_to(c.input(4), scores.shape());
  if (c.has_input(3)) {
    const Value mask = with_shape(c.input(3), {scores.size(0), scores.size(3)}, "the mask");
    scores = select(unsqueeze(unsqueeze(mask, 1), 1) > 0.0, scores, scores + c.float_or("mask_filter_value", -10000));
  }
  return {merge_heads(matmul(softmax(scores, {3}), with_rank(seen[1], 4, "the values"))), caches[0], caches[1], scores};
}

bool has_bounded_gate(const Context& c) {
  const std::string activation = c.string_or("gate_activation", "");
  return activation == "sigmoid" || activation == "kda";
}

/// A state's decay in log space, as [batch, position, head, 1 or feature].
Value activated_decay(const Context& c, Value decay) {
  if (choice(c, "gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"}) == "none") return decay;
  const Expr heads = decay.size(2);
  const auto by_head = [&](int k) {
    return reshape(c.input(k),
                   {heads, divide_evenly(c.env(), c.input(k).element_count(), heads, "each head needs its part")});
  };
  const Value shifted = decay + by_head(8);
  if (has_bounded_gate(c)) return sigmoid(exp(by_head(7)) * shifted) * c.float_or("gate_lower_bound", -5);
  return -exp(by_head(7)) * lower_as(c, "Softplus", {shifted})[0];
}

/// LinearAttention with its heads in an axis, its state transposed, and its gates' activations.
Values gated_delta_net(Context& c) {
  if (c.has_input(3) || !c.has_input(1) || c.int_or("state_update_capacity", 0) != 0 || c.wants_output(2)) {
    fail(ErrorCode::Unsupported, "cu_seqlens, packed queries and state updates are not supported");
  }
  const bool is_flat = with_rank(c.input(0), 3, 4, "the query").rank() == 3;
  const Expr batch = (is_flat ? with_rank(c.input(6), 4, "the state") : c.input(0)).size(0);
  const auto tokens = [&](int k) {
    const Value x = convert(c.input(k), DType::Float32);
    return is_flat ? split_axis(x, 0, batch, divide_evenly(c.env(), x.size(0), batch, "all need equally many tokens"))
                   : x;
  };
  const double epsilon = has_bounded_gate(c) ? 1e-6 : 1e-12;  // as in ONNX Runtime
  const auto unit = [&](int k) {
    const Value x = with_rank(tokens(k), 4, "a query or key");
    return merge_axes(c.flag("qk_l2_norm") ? x / sqrt(sum(x * x, {3}) + epsilon) : x, 2);
  };
  const std::string rule(choice(c, "update_rule", {"gated_delta", "gated", "delta", "linear"}));
  const Value values = with_rank(tokens(2), 4, "the values");
  Values inputs{unit(0), unit(1), merge_axes(values, 2), {}, {}, {}};
  if (c.has_input(6)) inputs[3] = swap_axes(with_rank(c.input(6), 4, "the state"), 2, 3);
  if (rule.starts_with("gated")) {
    const Value decay = with_rank(tokens(4), 3, 4, "the decay");
    inputs[4] = merge_axes(activated_decay(c, decay.rank() == 3 ? unsqueeze(decay, 3) : decay), 2);
  }
  if (rule.ends_with("delta"))
    inputs[5] = choice(c, "beta_activation", {"none", "sigmoid"}) == "sigmoid" ? sigmoid(tokens(5)) : tokens(5);
  const int64_t key_heads = c.env().specialize(c.input(0).size(-2));
  graph::Attributes attributes;
  attributes.set("q_num_heads", key_heads).set("kv_num_heads", key_heads).set("update_rule", rule);
  attributes.set("v_num_heads", c.env().specialize(values.size(2))).set("scale", c.float_or("scale", 0));
  const Values results = lower_as(c, "LinearAttention", std::move(inputs), std::move(attributes), 29);
  return {convert(reshape(results[0], c.input(2).shape()), c.input(0).dtype()), swap_axes(results[1], 2, 3)};
}

/// Forbids each token that would repeat an n-gram.
Values block_repeated_ngrams(Context& c) {
  const Value ids = with_rank(c.input(0), 2, "the tokens");
  const Value scores = with_shape(c.input(1), {ids.size(0), c.input(1).size(-1)}, "the scores");
  const int64_t size = c.attributes().get<int64_t>("ngram_size");
  check(size > 0 && size <= INT32_MAX, "the n-gram size cannot be {}", size);
  if (c.env().decide(sym::less(ids.size(1), size))) return {scores};
  const Expr count = ids.size(1) - size + 1;
  const Value prefixes =
      c.builder.view(ids, {ids.size(0), count, size - 1}, [](const Index& at) { return Index{at[0], at[1] + at[2]}; });
  const Value matches = equal(prefixes, unsqueeze(slice(ids, 1, count, size - 1), 1));
  const Value repeats = c.builder.reduce(ScalarOp::And, matches, {2}, false);
  const Value next = select(repeats, refusing_negatives(slice(ids, 1, size - 1, count), scores.size(1)), 0.0);
  const auto index = [](const Index& at, const Index& picked) { return Index{at[0], picked[0]}; };
  const Value limits = select(repeats, like(scores, -kInfinity), kInfinity);
  return {c.builder.update(scores, limits, {{next}, {scores.size(1)}, index}, ScalarOp::Min)};
}

}  // namespace

Table text_generation_operators() {
  return {
      {"com.microsoft.DecoderMaskedMultiHeadAttention",
       decoder_masked_attention,
       11,
       {"mask_filter_value", "num_heads", "output_qk", "past_present_share_buffer", "scale"},
       {7}},
      {"com.microsoft.GatedDeltaNet",
       gated_delta_net,
       11,
       {"beta_activation", "chunk_size", "gate_activation", "gate_lower_bound", "qk_l2_norm", "scale",
        "state_update_capacity", "update_rule"}},
      {"com.microsoft.NGramRepeatBlock", block_repeated_ngrams, 2, {"ngram_size"}},
      {"com.microsoft.SparseAttention",
       sparse_attention,
       11,
       {"do_rotary", "kv_num_heads", "num_heads", "rotary_interleaved", "scale", "sparse_block_size"},
       {7}},
  };
}

}  // namespace symfuse::ops
