// Convolutions, as implicit matrix products in channels-last order.
#include "operators/convolution.h"

#include "operators/arguments.h"
#include "operators/families.h"

namespace symfuse::ops {
namespace {

std::vector<Expr> only_if(bool present, const Expr& item) { return present ? std::vector{item} : std::vector<Expr>(); }

Shape kernel_of(const Context& c, Value weights) {
  Shape kernel = spatial_sizes(weights);
  if (!c.ints_or("kernel_shape").empty()) {
    const auto declared = per_axis(c, "kernel_shape", count_of(kernel), 1);
    for (int k = 0; k < count_of(kernel); ++k) {
      c.env().require(sym::equal(kernel[k], declared[k]), "the attribute 'kernel_shape' must fit the weights");
    }
  }
  return c.env().simplify(kernel);
}

Values conv(Context& c) { return {with_bias(convolve(c, c.input(0), c.input(1)), c.optional_input(2))}; }

Values conv_transpose(Context& c) {
  const Value x = c.input(0);
  const Value weights = c.input(1);
  const Window window = transposed_window(c, spatial_sizes(x), kernel_of(c, weights));
  return {with_bias(convolve_transposed(x, weights, window, group_count(c)), c.optional_input(2))};
}

Values causal_conv_with_state(Context& c) {
  const Value x = with_rank(c.input(0), 3, "the input");
  const Value weights = with_shape(c.input(1), {x.size(1), 1, c.input(1).size(-1)}, "the weights");
  const int64_t dilation = c.int_or("dilation", 1);
  check(dilation >= 1, "expected a positive dilation, but got {}", dilation);
  c.env().require(sym::less(0, weights.size(2)), "a kernel cannot be empty");
  const Shape state_shape{x.size(0), x.size(1), (weights.size(2) - 1) * dilation};
  const Value state =
      c.has_input(3) ? with_shape(c.input(3), state_shape, "the state") : broadcast_to(like(x, 0), state_shape);
  const Value history = c.builder.concat({state, x}, 2);
  const Value windows = c.builder.view(history, joined({x.shape(), {weights.size(2)}}),
                                       [&](const Index& at) { return Index{at[0], at[1], at[2] + at[3] * dilation}; });
  const Value y = with_bias(sum(windows * weights, {3}, false), c.optional_input(2));
  const bool activates = choice(c, "activation", {"none", "silu", "swish"}) != "none";
  return {activates ? y * sigmoid(y) : y, slice(history, 2, x.size(2), state_shape[2])};
}

/// Each pixel sums the one block, if any, that covers it with each tap.
Values col2im(Context& c) {
  const Value columns = with_rank(c.input(0), 3, "the input");
  const Shape image = integers(c, 1);
  const Shape block = integers(c, 2);
  const Window window = sliding_window(c, image, block);
  const int rank = count_of(window);
  const Expr channels =
      divide_evenly(c.env(), columns.size(1), sym::product(block), "the block size must divide axis 1 of the input");
  c.env().require(sym::equal(columns.size(2), sym::product(output_sizes(window))),
                  "axis 2 of the input must count the blocks of the image");
  // The last axis has size 1, so that positions between two strides read as padding.
  const Value blocks = reshape(columns, joined({{columns.size(0), channels}, block, output_sizes(window), {1}}));
  const auto in_blocks = [&](const Index& at) {
    Index index = joined({{at[0], at[1]}, sub_shape(at, 2 + rank, 2 + 2 * rank)});
    Expr between_strides;
    for (int k = 0; k < rank; ++k) {
      const Expr start = at[2 + k] - window[k].source(0, at[2 + rank + k]);
      index.push_back(sym::floor_div(start, window[k].stride));
      between_strides += sym::mod(start, window[k].stride);
    }
    index.push_back(between_strides);
    return index;
  };
  const Shape shape = joined({{columns.size(0), channels}, image, block});
  const Value parts = c.builder.padded_view(blocks, shape, in_blocks, like(columns, 0));
  const ScalarOp op = columns.dtype() == DType::Bool ? ScalarOp::Or : ScalarOp::Add;
  return {c.builder.reduce(op, parts, iota_range(2 + rank, 2 + 2 * rank), false)};
}

}  // namespace

/// Contracts the windows [n, position..., group, 1, tap..., channel] with the weights [group, filter, tap..., channel].
/// One group, one channel in each group and one filter in each group get no axis.
Value convolve_windows(Value x, Value weights, const Window& window, int64_t groups) {
  prim::Builder& builder = x.builder();
  const int rank = count_of(window);
  const Expr channels = weights.size(1);
  builder.env().require(sym::equal(x.size(1), channels * groups),
                        "the input must have as many channels as the weights take in all groups");
  const Expr filters = divide_evenly(builder.env(), weights.size(0), groups, "the groups must divide the filters");
  const bool has_group = groups > 1;
  const bool has_filter = !has_group || filters != 1;
  const bool has_channel = channels != 1;
  const Shape kept = joined({{x.size(0)}, output_sizes(window), only_if(has_group, groups)});
  const Shape summed = joined({kernel_sizes(window), only_if(has_channel, channels)});

  const Shape window_shape = joined({kept, only_if(has_filter, 1), summed});
  const auto in_input = [&](const Index& at) {
    const size_t first_tap = at.size() - summed.size();
    Index index{at[0], (has_group ? at[1 + rank] * channels : 0) + (has_channel ? at.back() : 0)};
    for (int k = 0; k < rank; ++k) index.push_back(window[k].source(at[1 + k], at[first_tap + k]));
    return index;
  };
  const Value windows = window_view(x, window, window_shape, in_input, like(x, 0));

  const Shape weight_shape = joined({only_if(has_group, groups), only_if(has_filter, filters), summed});
  const Value taps = builder.view(weights, weight_shape, [&](const Index& at) {
    const int first_tap = count_of(at) - count_of(summed);
    const Expr filter = (has_group ? at[0] * filters : 0) + (has_filter ? at[first_tap - 1] : 0);
    return joined({{filter, has_channel ? at.back() : 0}, sub_shape(at, first_tap, first_tap + rank)});
  });

  return builder.contract(windows, taps, count_of(summed));
}

Window convolution_window(const Context& c, Value x, Value weights) {
  return sliding_window(c, spatial_sizes(x), kernel_of(c, weights));
}

Value convolve(const Context& c, Value x, Value weights) {
  const Window window = convolution_window(c, x, weights);
  const Value sums = convolve_windows(x, weights, window, group_count(c));
  std::vector<int> order{0, count_of(window) + 1};
  append(order, iota_range(1, count_of(window) + 1));
  return transpose(reshape(sums, joined({{x.size(0)}, output_sizes(window), {weights.size(0)}})), order);
}

int64_t group_count(const Context& c, std::string_view name) {
  const int64_t groups = c.int_or(name, 1);
  check(groups >= 1, "expected the attribute '{}' to be positive, but got {}", name, groups);
  return groups;
}

Value along_channels(Value vector, Value x) {
  if (vector.element_count() == 1) return reshape(vector, {});
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.size(1);
  return reshape(with_shape(vector, {x.size(1)}, "a vector over the channels"), shape);
}

Value with_bias(Value x, Value bias) {
  return bias ? x + along_channels(with_shape(bias, {x.size(1)}, "the bias"), x) : x;
}

Table convolution_operators() {
  return {
      {"CausalConvWithState", causal_conv_with_state, 4, {"activation", since(29, "dilation")}},
      {"Col2Im", col2im, 3, {"dilations", "pads", "strides"}, {1, 2}},
      {"Conv",
       conv,
       3,
       {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"},
       {},
       Smooth,
       FusionKind::Conv},
      {"ConvTranspose",
       conv_transpose,
       3,
       {"auto_pad", "dilations", "group", "kernel_shape", "output_padding", "output_shape", "pads", "strides"},
       {},
       {},
       FusionKind::Conv},
  };
}

}  // namespace symfuse::ops
