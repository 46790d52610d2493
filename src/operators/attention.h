#pragma once

#include "operators/formulas.h"

/// What the attention operators of both domains are made of. Heads are laid out as [batch, head, position, feature].
namespace symfuse::ops {

/// A required attribute that counts heads.
int64_t head_count(const Context& c, std::string_view attribute);
/// From and to [batch, position, head * feature].
Value split_heads(Value x, const Expr& count);
Value merge_heads(Value x);
/// Appends the new positions to a cache, which may be omitted.
Value extend_cache(Value past, Value added);
/// The cosines or sines of [batch, position] positions, from a table with a row for each position.
Value look_up_angles(Value table, Value positions);
/// Turns pairs of the leading features of each head, by angles given as [batch, position, pair].
Value rotate(Value heads, Value cosines, Value sines, bool interleaved);

/// The keys from the position `first` up to, and without, `end`. Each is an int64, and may be omitted.
struct KeySpan {
  Value first;
  Value end;
};

/// A window so wide hides nothing, and positions that far apart do not overflow.
constexpr int64_t kWidestWindow = int64_t{1} << 60;

/// Attention of queries over keys and values, whose heads may each serve a group of query heads. Masks and biases
/// broadcast to [batch, query head, query, key].
class Attention {
 public:
  /// Without a scale, scores are divided by the square root of the head size.
  Attention(Value queries, Value keys, Value values, std::optional<double> scale);

  /// Positions as int64, lined up with their axis of the scores.
  Value query_positions() const { return positions(scores_.builder(), shape_, 2); }
  const Expr& key_count() const { return shape_[3]; }

  /// Squashes the scores into (-limit, limit), unless the limit is 0.
  void soft_cap(double limit);
  /// A bias of minus infinity hides a key, even one that holds NaN.
  void add_bias(Value bias);
  /// Padding that only has its scores lowered is attended to where there is nothing else. So its finite numbers stay,
  /// and the others count as 0.
  void lower_padding(Value is_unpadded, double addend);
  void allow_only(Value allowed);
  /// Unlike a mask, a span lets the CPU skip the keys outside it.
  void allow_only(const KeySpan& span);
  /// The same for a span that all queries share. Keys and values outside it may hold anything.
  void use_only(const KeySpan& span);
  /// A weight of 0 does not keep a NaN or an infinity out of the product. So the values of keys that the mask, or
  /// the bias, hides from all queries become zeros. It costs a pass over the values.
  void drop_unseen_values(Value mask);
  /// Gives each head one more score, whose value is zero.
  void add_sink(Value score) { sink_ = grouped(convert(score, scores_.dtype())); }
  /// A query that the masks and biases so far leave no key gets zeros instead of NaN.
  void zero_empty_rows();

  Value scores() const { return merge_axes(scores_, 1); }
  Value weights() const { return finished(probabilities()); }
  Value output() const;
  /// The output for other weights.
  Value output(Value weights) const { return finished(matmul(grouped(weights), values_)); }

 private:
  /// Splits the axis of query heads into key heads and their groups.
  Value grouped(Value x) const;
  /// Whether any query may see each key, lined up with the values.
  Value is_seen(Value allowed) const;
  /// A comparison with the keys' positions for each bound of the span.
  Values sides_of(const KeySpan& span) const;
  Value probabilities() const;
  Value finished(Value rows) const;

  Shape shape_;  // of the scores, with one axis of heads
  Value values_;
  Value scores_;
  Value penalty_;          // the total of the biases, with minus infinity where a mask forbids
  bool has_mask_ = false;  // or a bias: anything but spans
  KeySpan span_;           // what all spans leave
  Value sink_;
  Value is_empty_;
};

}  // namespace symfuse::ops
