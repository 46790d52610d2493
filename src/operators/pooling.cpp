// Pools, as reductions over a window.
#include "operators/families.h"
#include "operators/formulas.h"
#include "operators/window.h"

namespace symfuse::ops {
namespace {

Shape kernel_shape(const Context& c, int rank) {
  check(!c.ints_or("kernel_shape").empty(), "the attribute 'kernel_shape' is missing");
  return mapped(per_axis(c, "kernel_shape", rank, 1), [](int64_t size) { return Expr(size); });
}

Window pool_window(const Context& c) {
  const Shape input = spatial_sizes(c.input(0));
  return sliding_window(c, input, kernel_shape(c, count_of(input)), true);
}

/// [n, channel, position..., tap...], in which padding is the identity of `op`.
Value windows_of(Value x, const Window& window, ScalarOp op) {
  const int rank = count_of(window);
  const auto in_input = [&](const Index& at) {
    Index index{at[0], at[1]};
    for (int k = 0; k < rank; ++k) index.push_back(window[k].source(at[2 + k], at[2 + rank + k]));
    return index;
  };
  check(is_numeric(x.dtype()), "cannot pool {} tensors", to_string(x.dtype()));
  const Value identity = x.builder().symbolic(x.dtype(), {}, {reduction_identity(op, x.dtype())});
  const Shape shape = joined({{x.size(0), x.size(1)}, output_sizes(window), kernel_sizes(window)});
  return window_view(x, window, shape, in_input, identity);
}

Value fold_taps(Value windows, const Window& window, ScalarOp op) {
  return windows.builder().reduce(op, windows, iota_range(2 + count_of(window), windows.rank()), false);
}

/// Whether pooling one axis after another reads less, which it does where large windows overlap.
bool is_worth_separating(const Window& window) {
  constexpr double kCostOfPassingOn = 4;  // in taps
  double whole = 1;
  double separated = 0;
  for (const WindowAxis& axis : window) {
    if (axis.output == 1) return false;
    const auto taps = static_cast<double>(axis.kernel.constant_term());
    whole *= taps;
    separated = separated * static_cast<double>(axis.stride) + taps + kCostOfPassingOn;
  }
  return separated < whole;
}

Value pool(Value x, const Window& window, ScalarOp op) {
  if (!is_worth_separating(window)) return fold_taps(windows_of(x, window, op), window, op);
  for (size_t k = 0; k < window.size(); ++k) {
    Window one_axis = mapped(spatial_sizes(x), [](const Expr& size) {
      return WindowAxis{.input = size, .kernel = 1, .output = size, .overhangs = false};
    });
    one_axis[k] = window[k];
    x = fold_taps(windows_of(x, one_axis, op), one_axis, op);
  }
  return x;
}

/// Row-major positions in `x` as positions in which the spatial axes are column-major.
Value to_column_major(Value positions, Value x) {
  const auto number = [&](const Expr& size) { return x.builder().size_scalar(size); };
  const Shape sizes = spatial_sizes(x);
  const Shape strides = sym::dense_strides(sizes);
  Value result = positions - map(ScalarOp::Rem, positions, number(sym::product(sizes)));
  for (int k = 0; k < count_of(sizes); ++k) {
    const Value coordinate = map(ScalarOp::Rem, positions / number(strides[k]), number(sizes[k]));
    result = result + coordinate * number(count_between(sizes, 0, k));
  }
  return result;
}

/// How many taps of the window at `position` lie in the input, or else in the padded input.
Expr taps_inside(const WindowAxis& axis, const Expr& position, bool with_pads) {
  const Expr start = axis.source(position, 0);
  const Expr first = with_pads ? 0 : sym::max(sym::ceil_div(-start, axis.dilation), 0);
  const Expr end = axis.input + (with_pads ? axis.pad_end : 0);
  return sym::max(sym::min(sym::ceil_div(end - start, axis.dilation), axis.kernel) - first, 0);
}

/// The same for each position of axis k, lined up with that axis of the result.
Value taps_along(const Context& c, const Window& window, int k, bool with_pads) {
  Shape shape(window.size() - k, 1);
  shape[0] = window[k].output;
  return c.builder.iota(shape, [&](const Index& at) { return taps_inside(window[k], at[0], with_pads); });
}

/// Whether a window could cover nothing but padding.
bool may_miss_input(const WindowAxis& axis) {
  const auto reaches_input = [&](const Expr& pad) { return sym::provably_less_equal(pad + 1, axis.kernel); };
  return axis.overhangs && (axis.dilation > 1 || !reaches_input(axis.pad_begin) || !reaches_input(axis.pad_end));
}

/// The result of a pool, with the scalar `otherwise` where a window covers nothing but padding.
Value where_covered(const Context& c, const Window& window, Value pooled, Value otherwise) {
  for (int k = 0; k < count_of(window); ++k) {
    if (may_miss_input(window[k])) pooled = select(taps_along(c, window, k, false) > 0.0, pooled, otherwise);
  }
  return pooled;
}

Values max_pool(Context& c) {
  const Value x = c.input(0);
  const Window window = pool_window(c);
  const Value largest = where_covered(c, window, pool(x, window, ScalarOp::Max),
                                      c.builder.symbolic(x.dtype(), {}, {lowest_scalar(x.dtype())}));
  if (!c.wants_output(1)) return {largest};

  const Shape strides = sym::dense_strides(x.shape());
  const Value positions = c.builder.iota(x.shape(), [&](const Index& at) { return sym::linear_offset(at, strides); });
  const Value values = windows_of(x, window, ScalarOp::Max);
  const Value wins = equal(values, with_trailing_ones(largest, values.rank())) | is_nan(values);
  const Value candidates = select(wins, windows_of(positions, window, ScalarOp::Min), c.builder.size_scalar(INT64_MAX));
  const Value first = fold_taps(candidates, window, ScalarOp::Min);
  return {largest,
          where_covered(c, window, c.flag("storage_order") ? to_column_major(first, x) : first, like(first, -1))};
}

Values average_pool(Context& c) {
  const Window window = pool_window(c);
  const bool with_pads = c.flag("count_include_pad");
  // The specification leaves open whether what ceil_mode adds beyond the pads counts as padding. It does not in
  // PyTorch, which exports such pools but has no dilated ones; it does in ONNX's own test, of a dilated one.
  const bool is_dilated = any_of(window, [](const WindowAxis& axis) { return axis.dilation > 1; });
  // A window that exceeds a short input counts whole in ONNX Runtime before opset 19.
  const bool counts_excess = is_dilated || (!c.flag("ceil_mode") && c.opset() < 19);
  const Value total = pool(c.input(0), window, ScalarOp::Add);
  Value count = like(total, 1);
  for (int k = 0; k < count_of(window); ++k) {
    const WindowAxis& axis = window[k];
    const bool always_full = !axis.overhangs || (with_pads && (counts_excess || !axis.exceeds_pads));
    const Value taps =
        always_full ? c.builder.size_scalar(axis.kernel) : maximum(taps_along(c, window, k, with_pads), 1.0);
    count = count * convert(taps, total.dtype());
  }
  return {total / count};
}

template <typename Sum>
Value lp_norm(const Context& c, Sum sum_of) {
  const int64_t p = c.int_or("p", 2);
  check(p >= 1, "expected the attribute 'p' to be positive, but got {}", p);
  const auto power = static_cast<double>(p);
  return map(ScalarOp::Pow, sum_of(map(ScalarOp::Pow, abs(c.input(0)), power)), 1 / power);
}

Values lp_pool(Context& c) {
  return {lp_norm(c, [&](Value powers) { return pool(powers, pool_window(c), ScalarOp::Add); })};
}

std::vector<int> spatial_axes(const Context& c) {
  return iota_range(2, with_rank(c.input(0), 2, prim::Builder::kMostDimensions, "the input").rank());
}

Values global_average_pool(Context& c) { return {mean(c.input(0), spatial_axes(c))}; }

Values global_max_pool(Context& c) { return {reduce_max(c.input(0), spatial_axes(c))}; }

Values global_lp_pool(Context& c) {
  return {lp_norm(c, [&](Value powers) { return sum(powers, spatial_axes(c)); })};
}

Values max_unpool(Context& c) {
  const Value x = c.input(0);
  const Shape input = spatial_sizes(x);
  Shape shape{x.size(0), x.size(1)};
  if (c.has_input(2)) {
    shape = integers(c, 2);
    check(count_of(shape) == x.rank(), "expected an output shape of rank {}, but got {}", x.rank(), shape.size());
  } else {
    const Window window = transposed_window(c, input, kernel_shape(c, count_of(input)));
    for (const WindowAxis& axis : window) shape.push_back(axis.input);
  }
  const Value positions = refusing_negatives(with_shape(c.input(1), x.shape(), "the indices"), sym::product(shape));
  const Value zeros = broadcast_to(like(x, 0), {sym::product(shape)});
  const auto index = [](const Index& /*at*/, const Index& picked) { return picked; };
  return {reshape(c.builder.update(zeros, x, {{positions}, {sym::product(shape)}, index}), shape)};
}

/// Pools regions of the images in a library step, in float32 or float64.
Value pool_regions(const Context& c, const char* step, const graph::Attributes& attributes, Value boxes, Value images,
                   const std::vector<int64_t>& bins) {
  const Value x = with_rank(c.input(0), 4, "the input");
  check(is_float(x.dtype()), "cannot pool regions of {} tensors", to_string(x.dtype()));
  check(bins[0] >= 1 && bins[1] >= 1, "expected a positive output size, but got {}", shape_text(bins));
  const DType wide = compute_type(x.dtype());
  const Values operands{cast(x, wide), cast(boxes, wide) * c.float_or("spatial_scale", 1), cast(images, DType::Int64)};
  const Value pooled = c.builder.call(step, graph::Attributes(attributes).set("bins", bins), operands,
                                      {{wide, {boxes.size(0), x.size(1), bins[0], bins[1]}}})[0];
  return convert(pooled, x.dtype());
}

Values roi_align(Context& c) {
  const Value images = with_rank(c.input(2), 1, "the batch indices");
  const Value boxes = with_shape(c.input(1), {images.size(0), 4}, "the regions");
  const bool centered = c.opset() >= 16 && choice(c, "coordinate_transformation_mode",
                                                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  graph::Attributes attributes;
  attributes.set("centered", int64_t{centered})
      .set("takes_max", int64_t{choice(c, "mode", {"avg", "max"}) == "max"})
      .set("samples", c.int_or("sampling_ratio", 0));
  const std::vector<int64_t> bins{c.int_or("output_height", 1), c.int_or("output_width", 1)};
  return {pool_regions(c, "roi_align", attributes, boxes, images, bins)};
}

Values max_roi_pool(Context& c) {
  const Value regions = with_shape(c.input(1), {c.input(1).size(0), 5}, "the regions");
  check(c.attributes().has("pooled_shape"), "the attribute 'pooled_shape' is missing");
  return {pool_regions(c, "max_roi_pool", {}, slice(regions, 1, 1, 4), slice(regions, 1, 0, 1),
                       per_axis(c, "pooled_shape", 2, 1))};
}

}  // namespace

Table pooling_operators() {
  return {
      {"AveragePool",
       average_pool,
       1,
       {"auto_pad", since(10, "ceil_mode"), since(7, "count_include_pad"), since(19, "dilations"), "kernel_shape",
        "pads", "strides"}},
      {"GlobalAveragePool", global_average_pool, 1},
      {"GlobalLpPool", global_lp_pool, 1, {"p"}},
      {"GlobalMaxPool", global_max_pool, 1},
      {"LpPool",
       lp_pool,
       1,
       {"auto_pad", since(18, "ceil_mode"), since(18, "dilations"), "kernel_shape", "p", "pads", "strides"}},
      {"MaxPool",
       max_pool,
       1,
       {"auto_pad", since(10, "ceil_mode"), since(10, "dilations"), "kernel_shape", "pads", since(8, "storage_order"),
        "strides"}},
      {"MaxRoiPool", max_roi_pool, 2, {"pooled_shape", "spatial_scale"}},
      {"MaxUnpool", max_unpool, 3, {"kernel_shape", "pads", "strides"}, {2}},
      {"RoiAlign",
       roi_align,
       3,
       {since(16, "coordinate_transformation_mode"), "mode", "output_height", "output_width", "sampling_ratio",
        "spatial_scale"}},
  };
}

}  // namespace symfuse::ops
