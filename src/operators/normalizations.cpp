// Normalizations. Statistics have the precision of the input, and at least that of float32.
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

constexpr int kAnyRank = prim::Builder::kMostDimensions;

double epsilon_of(const Context& c, double fallback = 1e-5) { return c.float_or("epsilon", fallback); }

/// x * scale + bias in the type of x, whose shape the two cannot enlarge. The bias may be omitted.
Value affine(Value x, Value scale, Value bias) {
  const auto stretched = [&](Value part) { return broadcast_to(convert(part, x.dtype()), x.shape()); };
  const Value product = x * stretched(scale);
  return bias ? product + stretched(bias) : product;
}

/// A parameter with an element for each channel, lined up with axis 1 of x.
Value per_channel(Value parameter, Value x) {
  return with_trailing_ones(with_shape(convert(parameter, x.dtype()), {x.size(1)}, "a parameter"), x.rank() - 1);
}

Standardized standardize_from_axis(const Context& c, bool centred) {
  const Value x = c.input(0);
  return standardize(x, iota_range(x.axis(c.int_or("axis", -1)), x.rank()), epsilon_of(c), centred);
}

Value stashed(const Context& c, Value statistic) {
  return statistic ? convert(statistic, type_or(c, "stash_type", DType::Float32)) : Value();
}

Values layer_norm(Context& c) {
  const auto [value, average, inverse] = standardize_from_axis(c, true);
  return {affine(value, c.input(1), c.optional_input(2)), stashed(c, average), stashed(c, inverse)};
}

Values rms_norm(Context& c) {
  const Standardized result = standardize_from_axis(c, false);
  return {affine(convert(result.value, c.input(1).dtype()), c.input(1), {}), stashed(c, result.inverse_deviation)};
}

template <bool kCentred>
Values skip_layer_norm(Context& c) {
  const Value x = c.input(0);
  const Value total = plus_optional(x, c.optional_input(kCentred ? 4 : 3)) + broadcast_to(c.input(1), x.shape());
  const auto [value, average, inverse] = standardize(total, {-1}, epsilon_of(c, 1e-12), kCentred);
  return {affine(value, c.input(2), kCentred ? c.optional_input(3) : Value()),
          stashed(c, kCentred ? average : broadcast_to(like(x, 0), inverse.shape())), stashed(c, inverse), total};
}

Values embed_layer_norm(Context& c) {
  const Value ids = with_rank(c.input(0), 2, "the input ids");
  const auto embedded = [&](int table, Value indices) {
    const Value rows = with_rank(c.input(table), 2, "an embedding");
    return take(rows, refusing_negatives(indices, rows.size(0)), 0);
  };
  Value total = embedded(2, ids);
  if (c.has_input(8)) {
    total = total + broadcast_to(embedded(3, c.input(8)), total.shape());
  } else {
    c.env().require(sym::less_equal(ids.size(1), c.input(3).size(0)), "each position needs an embedding");
    total = total + broadcast_to(slice(c.input(3), 0, 0, ids.size(1)), total.shape());
  }
  if (c.has_input(1)) total = total + broadcast_to(embedded(4, c.input(1)), total.shape());
  const Value lengths =
      c.has_input(7)
          ? sum(convert(equal(with_shape(c.input(7), ids.shape(), "the mask"), 1.0), DType::Int32), {1}, false)
          : filled(c.builder, {ids.size(0)}, 0, DType::Int32);
  return {affine(standardize(total, {-1}, epsilon_of(c, 1e-12)).value, c.input(5), c.input(6)), lengths, total};
}

Values instance_norm(Context& c) {
  const Value x = with_rank(c.input(0), 2, kAnyRank, "the input");
  const Value normal = standardize(x, iota_range(2, x.rank()), epsilon_of(c)).value;
  return {affine(normal, per_channel(c.input(1), x), per_channel(c.input(2), x))};
}

Values group_norm(Context& c) {
  const Value x = with_rank(c.input(0), 2, kAnyRank, "the input");
  const int64_t groups = c.attributes().get<int64_t>("num_groups");
  check(groups > 0, "num_groups must be positive, but is {}", groups);
  const Expr members = divide_evenly(c.env(), x.size(1), groups, "the channels must form equal groups");
  const Value grouped = split_axis(x, 1, groups, members);
  // Before opset 21, the channels of a group share their scale and bias.
  const auto parameter = [&](int input) {
    if (c.opset() < 21) return per_channel(c.input(input), grouped);
    return split_axis(per_channel(c.input(input), x), 0, groups, members);
  };
  const Value normal = standardize(grouped, iota_range(2, grouped.rank()), epsilon_of(c)).value;
  return {reshape(affine(normal, parameter(1), parameter(2)), x.shape())};
}

Values batch_norm(Context& c) {
  const Value given = with_rank(c.input(0), 1, kAnyRank, "the input");
  const Value x = given.rank() == 1 ? unsqueeze(given, 1) : given;
  const bool spatial = c.flag("spatial", true);
  const auto parameter = [&](int input) {
    return spatial ? per_channel(c.input(input), x) : convert(c.input(input), x.dtype());
  };
  const auto normalized = [&](Value average, Value variance) {
    const Value factor = parameter(1) / sqrt(variance + epsilon_of(c));
    return reshape(affine(x - broadcast_to(average, x.shape()), factor, parameter(2)), given.shape());
  };
  const bool trains = c.opset() >= 14  ? c.flag("training_mode")
                      : c.opset() >= 7 ? c.wants_output(1)
                                       : !c.flag("is_test");
  if (!trains) return {normalized(parameter(3), parameter(4))};

  auto axes = iota_range(2, spatial ? x.rank() : 2);
  axes.push_back(0);
  const Value average = mean(x, axes);
  const Value variance = mean((x - average) * (x - average), axes);
  const auto shaped_like = [&](int input, Value statistic) {
    return reshape(convert(statistic, c.input(input).dtype()), c.input(input).shape());
  };
  const double momentum = c.float_or("momentum", 0.9);
  const auto running = [&](int input, Value statistic) {
    return c.input(input) * momentum + shaped_like(input, statistic) * (1 - momentum);
  };
  return {normalized(average, variance), running(3, average), running(4, variance), shaped_like(3, average),
          shaped_like(4, variance)};
}

Values mean_variance_norm(Context& c) {
  const Value x = c.input(0);
  auto axes = axes_of(c, x.rank()).value_or(filtered(std::vector{0, 2, 3}, [&](int k) { return k < x.rank(); }));
  if (c.flag("across_channels")) axes.push_back(1);
  if (axes.empty()) axes = iota_range(0, x.rank());
  const Value deviation = x - mean(x, axes);
  if (!c.flag("normalize_variance", true)) return {deviation};
  return {deviation * (1.0 / (sqrt(mean(deviation * deviation, axes)) + epsilon_of(c, 1e-9)))};
}

Values lp_norm(Context& c) {
  const Value x = c.input(0);
  const int axis = x.axis(c.int_or("axis", -1));
  const int64_t order = c.int_or("p", 2);
  check(order == 1 || order == 2, "p must be 1 or 2, but is {}", order);
  const Value norm = order == 1 ? sum(abs(x), {axis}) : sqrt(sum(x * x, {axis}));
  return {x / select(equal(norm, 0.0), kInfinity, norm)};
}

Values local_response_norm(Context& c) {
  const Value x = with_rank(c.input(0), 2, kAnyRank, "the input");
  const int64_t size = c.attributes().get<int64_t>("size");
  check(size > 0, "the size must be positive, but is {}", size);
  Shape shape = x.shape();
  // A window need not reach further than there are channels.
  const Expr before = sym::min((size - 1) / 2, shape[1]);
  shape.insert(shape.begin() + 2, before + 1 + sym::min(size / 2, shape[1]));
  const auto neighbour = [&](Index at) {
    at[1] += at[2] - before;
    at.erase(at.begin() + 2);
    return at;
  };
  const Value window = c.builder.padded_view(x, shape, neighbour, like(x, 0));
  const Value energy = sum(window * window, {2}, false) * (c.float_or("alpha", 1e-4) / static_cast<double>(size));
  const Value base = energy + c.float_or("bias", 1);
  const double beta = c.float_or("beta", 0.75);
  // The usual exponent needs no call to pow.
  return {beta == 0.75 ? x / (sqrt(base) * sqrt(sqrt(base))) : x * map(ScalarOp::Pow, base, -beta)};
}

}  // namespace

Table normalization_operators() {
  return {
      {"BatchNormalization",
       batch_norm,
       5,
       {"epsilon", before(7, "is_test"), "momentum", before(9, "spatial"), since(14, "training_mode")}},
      {"GroupNormalization", group_norm, 3, {"epsilon", "num_groups", since(21, "stash_type")}},
      {"InstanceNormalization", instance_norm, 3, {"epsilon"}},
      {"LRN", local_response_norm, 1, {"alpha", "beta", "bias", "size"}},
      {"LayerNormalization", layer_norm, 3, {"axis", "epsilon", "stash_type"}},
      {"LpNormalization", lp_norm, 1, {"axis", "p"}},
      {"MeanVarianceNormalization",
       mean_variance_norm,
       1,
       {before(9, "across_channels"), since(9, "axes"), since(29, "epsilon"), before(9, "normalize_variance")}},
      {"RMSNormalization", rms_norm, 2, {"axis", "epsilon", "stash_type"}},
      {"SimplifiedLayerNormalization", rms_norm, 2, {"axis", "epsilon", "stash_type"}},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm, 9, {"epsilon", "mask_index_type"}},
      {"com.microsoft.SimplifiedLayerNormalization", rms_norm, 2, {"axis", "epsilon", "stash_type"}},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm<true>, 5, {"epsilon"}},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm<false>, 4, {"epsilon"}},
  };
}

}  // namespace symfuse::ops
