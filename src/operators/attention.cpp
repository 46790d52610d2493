// Attention and rotary embeddings, and their operators in the default domain.
#include "operators/attention.h"

#include <unordered_map>

#include "operators/families.h"
#include "operators/recurrence.h"

namespace symfuse::ops {

int64_t head_count(const Context& c, std::string_view attribute) {
  const int64_t count = c.attributes().get<int64_t>(attribute);
  check(count > 0, "{} must be positive, but is {}", attribute, count);
  return count;
}

Value split_heads(Value x, const Expr& count) {
  const Expr width = with_rank(x, 3, "an input with packed heads").size(2);
  const Expr size = divide_evenly(x.builder().env(), width, count, "the features must divide among the heads");
  return swap_axes(split_axis(x, 2, count, size), 1, 2);
}

Value merge_heads(Value x) { return merge_axes(swap_axes(x, 1, 2), 2); }

Value extend_cache(Value past, Value added) { return past ? added.builder().concat({past, added}, 2) : added; }

Value look_up_angles(Value table, Value positions) {
  return take(table, refusing_negatives(positions, with_rank(table, 2, "a table of angles").size(0)), 0);
}

Value rotate(Value heads, Value cosines, Value sines, bool interleaved) {
  prim::Builder& builder = heads.builder();
  const Expr pairs = with_rank(cosines, 3, "the cosines").size(2);
  builder.env().require(sym::less_equal(2 * pairs, heads.size(3)), "a head must hold all the pairs to be turned");
  const Value first = slice(heads, 3, 0, pairs, interleaved ? 2 : 1);
  const Value second = interleaved ? slice(heads, 3, 1, pairs, 2) : slice(heads, 3, pairs, pairs);
  const auto for_each_head = [&](Value x) {
    return broadcast_to(unsqueeze(convert(x, heads.dtype()), 1), first.shape());
  };
  const Value cosine = for_each_head(cosines);
  const Value sine = for_each_head(with_shape(sines, cosines.shape(), "the sines"));
  Values parts{first * cosine - second * sine, second * cosine + first * sine};
  if (interleaved) parts = {merge_axes(builder.concat({unsqueeze(parts[0], 4), unsqueeze(parts[1], 4)}, 4), 3)};
  parts.push_back(slice(heads, 3, 2 * pairs, heads.size(3) - 2 * pairs));
  return builder.concat(parts, 3);
}

Attention::Attention(Value queries, Value keys, Value values, std::optional<double> scale) {
  prim::Builder& builder = queries.builder();
  const Shape asked = with_rank(queries, 4, "the queries").shape();
  const Expr key_heads = with_rank(keys, 4, "the keys").size(1);
  with_shape(keys, {asked[0], key_heads, keys.size(2), asked[3]}, "the keys");
  with_shape(values, {asked[0], key_heads, keys.size(2), values.size(-1)}, "the values");
  const Expr group = divide_evenly(builder.env(), asked[1], key_heads, "each key head serves equally many query heads");
  const Value products = matmul(split_axis(queries, 1, key_heads, group), unsqueeze(swap_axes(keys, 2, 3), 2));
  scores_ = scale ? scaled(products, *scale) : products * (1.0 / sqrt(builder.size_scalar(asked[3], queries.dtype())));
  values_ = unsqueeze(convert(values, queries.dtype()), 2);
  shape_ = {queries.size(0), queries.size(1), queries.size(2), keys.size(2)};
}

Value Attention::grouped(Value x) const {
  Shape shape = with_rank(x, 0, 4, "a mask").shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  x = reshape(x, shape);
  if (shape[1] == 1) return unsqueeze(x, 1);
  shape[1] = shape_[1];
  return split_axis(broadcast_to(x, shape), 1, scores_.size(1), scores_.size(2));
}

void Attention::soft_cap(double limit) {
  if (limit > 0) scores_ = tanh(scores_ * (1 / limit)) * limit;
}

void Attention::add_bias(Value bias) {
  const Value addend = grouped(convert(bias, scores_.dtype()));
  const Value each = broadcast_to(addend, scores_.shape());
  scores_ = select(equal(each, -kInfinity), -kInfinity, scores_ + each);
  penalty_ = plus_optional(addend, penalty_);
  has_mask_ = true;
}

Value Attention::is_seen(Value allowed) const {
  const Value by_key = allowed.builder().reduce(ScalarOp::Or, grouped(allowed), {2, 3}, true);
  return broadcast_to(swap_axes(by_key, 3, 4), values_.shape());
}

void Attention::lower_padding(Value is_unpadded, double addend) {
  const Value lowered = select(abs(scores_) < kInfinity, scores_ + addend, addend);
  scores_ = select(broadcast_to(grouped(is_unpadded), scores_.shape()), scores_, lowered);
  values_ = select(is_seen(is_unpadded) | (abs(values_) < kInfinity), values_, 0.0);
}

void Attention::drop_unseen_values(Value mask) {
  const Value allowed = mask.dtype() == DType::Bool ? mask : ~equal(convert(mask, scores_.dtype()), -kInfinity);
  values_ = select(is_seen(allowed), values_, 0.0);
}

void Attention::allow_only(Value allowed) {
  const Value mask = grouped(allowed);
  scores_ = select(broadcast_to(mask, scores_.shape()), scores_, -kInfinity);
  penalty_ = select(mask, penalty_ ? penalty_ : like(scores_, 0), -kInfinity);
  has_mask_ = true;
}

Values Attention::sides_of(const KeySpan& span) const {
  const Value key = positions(scores_.builder(), shape_, 3);
  Values sides;
  if (span.first) sides.push_back(span.first <= key);
  if (span.end) sides.push_back(key < span.end);
  return sides;
}

void Attention::allow_only(const KeySpan& span) {
  const bool had_mask = has_mask_;
  for (const Value side : sides_of(span)) allow_only(side);
  has_mask_ = had_mask;
  if (span.first) span_.first = span_.first ? maximum(span_.first, span.first) : span.first;
  if (span.end) span_.end = span_.end ? minimum(span_.end, span.end) : span.end;
}

void Attention::use_only(const KeySpan& span) {
  allow_only(span);
  for (const Value side : sides_of(span)) drop_unseen_values(side);
}

void Attention::zero_empty_rows() {
  if (has_mask_) {
    is_empty_ = equal(reduce_max(penalty_, {4}), -kInfinity);
  } else if (span_.first || span_.end) {
    const Value all = scores_.builder().size_scalar(key_count());
    const Value end = span_.end ? minimum(span_.end, all) : all;
    is_empty_ = grouped(span_.first ? end <= maximum(span_.first, 0.0) : end <= 0.0);
  }
}

Value Attention::probabilities() const {
  if (!sink_) return softmax(scores_, {4});
  const Value largest = maximum(reduce_max(scores_, {4}), sink_);
  const Value weights = exp(scores_ - largest);
  return weights * (1.0 / (sum(weights, {4}) + exp(sink_ - largest)));
}

Value Attention::finished(Value rows) const { return merge_axes(is_empty_ ? select(is_empty_, 0.0, rows) : rows, 1); }

Value Attention::output() const { return finished(matmul(probabilities(), values_)); }

namespace {

std::optional<double> given_scale(const Context& c) {
  return c.attributes().has("scale") ? std::optional(c.float_or("scale", 1)) : std::nullopt;
}

/// A mask may be shorter than the keys, and then forbids the rest.
void apply_mask(Attention& attention, Value mask) {
  const bool is_boolean = mask.dtype() == DType::Bool;
  prim::Builder& builder = mask.builder();
  if (mask.rank() > 0 && !builder.env().decide(sym::equal(mask.size(-1), attention.key_count()))) {
    builder.env().require(sym::less(mask.size(-1), attention.key_count()), "the mask cannot be longer than the keys");
    if (!is_boolean && !is_float(mask.dtype())) mask = convert(mask, DType::Float32);
    mask = pad_end(mask, -1, attention.key_count(), is_boolean ? 0 : -kInfinity);
  }
  if (is_boolean) {
    attention.allow_only(mask);
  } else {
    attention.add_bias(mask);
  }
  attention.drop_unseen_values(mask);
}

/// Causality, windows and padded caches. Returns whether they could leave a query without keys.
bool restrict_positions(const Context& c, Attention& attention, Value queries) {
  const auto number = [&](const Expr& size) { return c.builder.size_scalar(size); };
  const Expr past = c.has_input(4) ? c.input(4).size(2) : Expr(0);
  Value first = number(past);  // the position of the first query
  if (c.has_input(6)) {
    const Value given = with_shape(c.input(6), {queries.size(0)}, "nonpad_kv_seqlen");
    const Value lengths = with_trailing_ones(within(given, attention.key_count() + 1), 4);
    attention.use_only({.end = lengths});
    first = lengths - number(queries.size(2));
  }
  const Value query = attention.query_positions() + first;
  const int64_t left = std::min(c.int_or("left_window_size", -1), kWidestWindow);
  const int64_t given_right = std::min(c.int_or("right_window_size", -1), kWidestWindow);
  check(left >= -1 && given_right >= -1, "a window size must be -1 or more");
  const int64_t right = c.flag("is_causal") ? 0 : given_right;
  if (left >= 0) {
    attention.allow_only({.first = query - number(left)});
    attention.use_only({.first = first - number(left)});
  }
  if (right >= 0) {
    attention.allow_only({.end = query + number(right + 1)});
    const Expr end = past + queries.size(2);
    if (!c.has_input(6) && !c.env().proves(sym::less_equal(attention.key_count(), end)))
      attention.use_only({.end = number(end) + number(right)});
  }
  return c.has_input(6) || left >= 0;
}

Values attention(Context& c) {
  check(c.has_input(4) == c.has_input(5), "past_key and past_value must be given together");
  check(!c.has_input(4) || !c.has_input(6), "nonpad_kv_seqlen cannot be given with a past");
  const bool packed = c.input(0).rank() == 3;
  const auto heads = [&](int input, std::string_view count) {
    return packed ? split_heads(c.input(input), head_count(c, count)) : c.input(input);
  };
  const Value queries = heads(0, "q_num_heads");
  const Value keys = extend_cache(c.optional_input(4), heads(1, "kv_num_heads"));
  const Value values = extend_cache(c.optional_input(5), heads(2, "kv_num_heads"));
  Attention attention(queries, keys, values, given_scale(c));
  Values stages{attention.scores()};
  attention.soft_cap(c.float_or("softcap", 0));
  stages.push_back(attention.scores());
  if (c.has_input(3)) apply_mask(attention, c.input(3));
  if (restrict_positions(c, attention, queries) || c.has_input(3)) attention.zero_empty_rows();
  append(stages, Values{attention.scores(), attention.weights()});
  const int64_t stage = c.int_or("qk_matmul_output_mode", 0);
  check(stage >= 0 && stage < count_of(stages), "qk_matmul_output_mode must be 0 to 3, but is {}", stage);
  return {packed ? merge_heads(attention.output()) : attention.output(), keys, values, stages[stage]};
}

/// Lowers a graph that maps one tensor to another of its shape in place, so that it fuses with what surrounds it.
Value modified(const Context& c, std::string_view attribute, Value x) {
  if (!c.attributes().has(attribute)) return x;
  const graph::Graph& body = c.model.graphs[c.attributes().get<graph::GraphId>(attribute).index];
  check(body.inputs.size() == 1 && body.outputs.size() == 1, "{} must have one input and one output", attribute);
  std::unordered_map<graph::ValueId, Value> known{{graph::kNoValue, {}}, {body.inputs[0], x}};
  for (size_t k = 0; k < c.captures.size(); ++k) known.emplace(c.node.captures[k], c.captures[k]);
  const auto value_of = [&](graph::ValueId id) {
    if (known.contains(id)) return known.at(id);
    const auto& constant = c.model.values[id].constant;
    if (!constant) fail(ErrorCode::InvalidGraph, "the value '{}' is not defined", c.model.values[id].name);
    return c.builder.constant(*constant);
  };
  for (const graph::NodeId id : body.nodes) {
    const graph::Node& node = c.model.nodes[id];
    const Operator* entry = find_operator(node);
    Context inner{c.builder, c.model, node, mapped(node.inputs, value_of), mapped(node.captures, value_of)};
    Values results;
    try {
      if (entry != nullptr) results = lower_operator(*entry, inner);
    } catch (const NeedsData&) {
      results.clear();
    }
    if (results.size() < node.outputs.size() ||
        any_of(results, [](Value y) { return y.form() == prim::Form::Pending; })) {
      fail(ErrorCode::Unsupported, "{} is not supported in {}", describe(node), attribute);
    }
    for (size_t k = 0; k < node.outputs.size(); ++k) known.emplace(node.outputs[k], results[k]);
  }
  return convert(with_shape(value_of(body.outputs[0]), x.shape(), "a modifier's result"), x.dtype());
}

Values flex_attention(Context& c) {
  const DType dtype = c.input(0).dtype();
  const DType precision = type_attribute(c, "softmax_precision", compute_type(dtype));
  Attention attention(c.input(0), c.input(1), c.input(2), given_scale(c));
  const Value scores = modified(c, "score_mod", convert(attention.scores(), precision));
  const bool may_hide = c.attributes().has("score_mod");
  Value weights = softmax(scores, {3});
  if (may_hide) weights = select(equal(reduce_max(scores, {3}), -kInfinity), 0.0, weights);
  weights = convert(modified(c, "prob_mod", weights), dtype);
  if (may_hide) attention.drop_unseen_values(~equal(weights, 0.0));
  return {attention.output(weights)};
}

Values linear_attention(Context& c) {
  const int64_t query_heads = head_count(c, "q_num_heads");
  const int64_t key_heads = head_count(c, "kv_num_heads");
  const int64_t heads = c.int_or("v_num_heads", 0) == 0 ? key_heads : head_count(c, "v_num_heads");
  check(query_heads % key_heads == 0 && heads % key_heads == 0 && (heads == key_heads || query_heads == key_heads),
        "either the query heads or the value heads may be a multiple of the key heads");
  const std::string_view rule = choice(c, "update_rule", {"gated_delta", "gated", "delta", "linear"});
  check(c.has_input(4) == rule.starts_with("gated") && c.has_input(5) == rule.ends_with("delta"),
        "decay and beta must be given just where the update rule uses them");
  const auto by_head = [&](int input, const Expr& count) {
    return swap_axes(split_heads(convert(c.input(input), DType::Float32), count), 1, 2);
  };
  const Value queries = by_head(0, query_heads);
  const Expr batch = queries.size(0);
  const Expr length = queries.size(1);
  const Expr rows = queries.size(3);
  const Value keys = with_shape(by_head(1, key_heads), {batch, length, key_heads, rows}, "the keys");
  const Expr columns = by_head(2, heads).size(3);
  const Value values = with_shape(by_head(2, heads), {batch, length, heads, columns}, "the values");
  const Shape state_shape{batch, heads, rows, columns};
  const Value first = c.has_input(3) ? with_shape(c.input(3), state_shape, "the past state")
                                     : filled(c.builder, state_shape, 0, c.input(0).dtype());
  const int64_t output_heads = std::max(heads, query_heads);
  const int64_t readers = output_heads / heads;
  // From [batch, position, head, feature], in which heads may be shared, to [position, batch * head, count, feature].
  const auto by_position = [&](Value x, int64_t count) {
    const int64_t sharing = heads * count / x.size(2).constant_term();
    return merge_axes(c.builder.view(x, {length, batch, heads, count, x.size(3)},
                                     [&](const Index& at) {
                                       return Index{at[1], at[0], sym::floor_div(at[2] * count + at[3], sharing),
                                                    at[4]};
                                     }),
                      1);
  };
  const Value factors = c.has_input(4) ? broadcast_to(exp(by_head(4, heads)), {batch, length, heads, rows}) : Value();
  const Value rates =
      c.has_input(5) ? broadcast_to(swap_axes(by_head(5, 1), 2, 3), {batch, length, heads, 1}) : Value();

  // Each head keeps a [key feature, value feature] matrix.
  Recurrence loop(c, length, batch * heads);
  Value state = loop.state(unsqueeze(merge_axes(convert(first, DType::Float32), 0), 0));
  const auto row = [&](Value x) { return loop.sequence(by_position(x, 1)); };
  const Value key = swap_axes(row(keys), 1, 2);
  Value value = row(values);
  if (factors) state = state * swap_axes(row(factors), 1, 2);
  if (rates) value = row(rates) * (value - sum(key * state, {1}));
  state = state + key * value;
  loop.add_direction(
      false,
      {state, sum(unsqueeze(loop.sequence(by_position(queries, readers)), 3) * unsqueeze(state, 1), {2}, false)});
  const auto [last, all] = loop.finish({c.wants_output(2) ? 1 : 0, 1}, {}, 4 * rows * columns);

  const Value read = swap_axes(reshape(all[1], {length, batch, output_heads * columns}), 0, 1);
  const Value history = swap_axes(reshape(all[0], {all[0].size(0), batch, heads, rows, columns}), 0, 1);
  const double scale = c.float_or("scale", 0);
  const Value output = scale == 0 ? read / sqrt(c.builder.size_scalar(rows, DType::Float32)) : read * scale;
  return {convert(output, c.input(0).dtype()), convert(reshape(last[0], state_shape), first.dtype()),
          convert(history, first.dtype())};
}

Values rotary_embedding(Context& c) {
  const bool packed = with_rank(c.input(0), 3, 4, "the input").rank() == 3;
  const Value heads = packed ? split_heads(c.input(0), head_count(c, "num_heads")) : c.input(0);
  const auto angles = [&](int k) { return c.has_input(3) ? look_up_angles(c.input(k), c.input(3)) : c.input(k); };
  const int64_t turned = c.int_or("rotary_embedding_dim", 0);
  c.env().require(sym::equal(2 * c.input(1).size(-1), turned == 0 ? heads.size(3) : Expr(turned)),
                  "there must be one angle for each pair of features to be turned");
  const Value result = rotate(heads, angles(1), angles(2), c.flag("interleaved"));
  return {packed ? merge_heads(result) : result};
}

}  // namespace

Table attention_operators() {
  return {
      {"Attention",
       attention,
       7,
       {"is_causal", "kv_num_heads", since(25, "left_window_size"), "q_num_heads", "qk_matmul_output_mode",
        since(25, "right_window_size"), "scale", "softcap", "softmax_precision"}},
      {"LinearAttention",
       linear_attention,
       6,
       {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "update_rule", since(29, "v_num_heads")}},
      {"RotaryEmbedding", rotary_embedding, 4, {"interleaved", "num_heads", "rotary_embedding_dim"}},
      {"ai.onnx.preview.FlexAttention", flex_attention, 3, {"prob_mod", "scale", "score_mod", "softmax_precision"}},
  };
}

}  // namespace symfuse::ops
