// Resize and Upsample, one axis at a time.
#include <cmath>

#include "operators/families.h"
#include "operators/interpolation.h"

namespace symfuse::ops {
namespace {

/// What happens to one axis. The scalars are of the resizer's coordinate type.
struct AxisResize {
  int axis = 0;
  Expr input;
  Expr output;
  Value scale;
  /// The scale, if it is a whole number in every run; otherwise 0.
  int64_t factor = 0;
  /// Whether the scale is just the ratio of the two sizes.
  bool is_stretched = false;
  Value crop_start;
  Value crop_end;
};

class Resizer {
 public:
  Resizer(const Context& c, bool legacy)
      : c_(c),
        x_(c.input(0)),
        legacy_(legacy),
        real_(x_.dtype() == DType::Float64 ? DType::Float64 : DType::Float32),
        mode_(choice(c, "mode", {"nearest", "linear", "bilinear", "cubic"})),
        transform_(legacy_ ? "asymmetric"
                           : choice(c, "coordinate_transformation_mode",
                                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(legacy_ ? "floor"
                          : choice(c, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {}

  Value result() const {
    const bool interpolates = mode_ != "nearest";
    const auto axes = plan();
    const bool is_sparse = skips_most_columns(axes);
    Value y = is_sparse ? sampled(axes, {}) : x_;
    Value inside;
    for (const AxisResize& axis : axes) {
      if (!is_sparse) y = interpolates ? interpolated(y, axis) : nearest(y, axis);
      if (!crops()) continue;
      const Value here = with_trailing_ones(lies_inside(coordinates(axis), axis.input), y.rank() - axis.axis);
      inside = inside ? inside & here : here;
    }
    if (interpolates) y = widened(y);
    if (inside) y = select(inside, y, c_.float_or("extrapolation_value", 0));
    if (interpolates && is_integer(x_.dtype())) {
      const auto limit = [&](Scalar value) { return scalar_to_double(value, x_.dtype()); };
      y = clip(map(ScalarOp::Round, y), limit(lowest_scalar(x_.dtype())), limit(highest_scalar(x_.dtype())));
    }
    return convert(y, x_.dtype());
  }

 private:
  bool crops() const { return transform_ == "tf_crop_and_resize"; }
  Value number(const Expr& size) const { return c_.builder.size_scalar(size, real_); }
  Expr known(Value scalar) const { return c_.builder.elements(scalar).value().front(); }
  Expr whole(Value scalar) const { return known(cast(floor(scalar), DType::Int64)); }
  bool is_given(int input) const {
    return c_.has_input(input) && c_.env().decide(sym::less(0, c_.input(input).element_count()));
  }

  /// The axes that change.
  std::vector<AxisResize> plan() const {
    const auto named = axes_of(c_, x_.rank()).value_or(iota_range(0, x_.rank()));
    auto axes = mapped(named, [&](int axis) { return AxisResize{.axis = axis, .input = x_.size(axis)}; });
    if (!legacy_ && is_given(3)) {
      check(!is_given(2), "expected either scales or sizes, but got both");
      plan_from_sizes(axes);
    } else {
      plan_from_scales(axes);
    }
    crops() ? plan_crop(axes) : plan_copy(axes);
    return filtered(axes, [&](const AxisResize& axis) { return axis.factor != 1 || axis.crop_start; });
  }

  void plan_from_scales(std::vector<AxisResize>& axes) const {
    const int input = legacy_ ? 1 : 2;
    const bool in_attribute = c_.attributes().has("scales");
    const DType dtype = in_attribute ? DType::Float32 : c_.input(input).dtype();
    const auto as_element = [](double scale) { return Expr(scalar_from_double(scale, DType::Float32)); };
    const auto scales =
        in_attribute ? mapped(c_.attributes().get<std::vector<double>>("scales"), as_element) : c_.elements(input);
    check(scales.size() == axes.size(), "expected {} scales, but got {}", axes.size(), scales.size());
    for (size_t k = 0; k < axes.size(); ++k) {
      AxisResize& axis = axes[k];
      const Value scale = convert(c_.builder.symbolic(dtype, {}, {scales[k]}), DType::Float32);
      c_.env().require(sym::equal(known((scale > 0.0) & (scale < INT32_MAX)), 1),
                       "a scale must be positive and finite");
      axis.scale = convert(scale, real_);
      const bool stays = is_never_resized(axis) && c_.env().decide(sym::equal(known(equal(scale, 1.0)), 1));
      axis.factor = stays ? 1 : known(equal(scale, floor(scale))) == 1 ? whole(scale).constant().value_or(0) : 0;
      // The product is rounded to float32, so that a scale of 0.7 makes 7 of 10.
      axis.output = axis.factor > 0 ? axis.input * axis.factor
                                    : whole(c_.builder.size_scalar(axis.input, DType::Float32) * scale);
    }
  }

  /// Whether to expect that an axis which keeps its size now will do so in all runs: a batch or channels.
  bool is_never_resized(const AxisResize& axis) const { return axis.axis < std::min(2, x_.rank() - 2); }

  void plan_from_sizes(std::vector<AxisResize>& axes) const {
    const Shape sizes = integers(c_, 3);
    check(sizes.size() == axes.size(), "expected {} sizes, but got {}", axes.size(), sizes.size());
    const std::string_view policy = choice(c_, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    Value common;
    for (size_t k = 0; k < axes.size(); ++k) {
      AxisResize& axis = axes[k];
      if (policy == "stretch" && is_never_resized(axis)) c_.env().decide(sym::equal(sizes[k], axis.input));
      axis.input = c_.env().simplify(axis.input);
      axis.output = c_.env().simplify(sizes[k]);
      axis.scale = number(axis.output) / number(axis.input);
      axis.is_stretched = policy == "stretch";
      const auto ratio = axis.input == 0 ? std::nullopt : sym::exact_div(axis.output, axis.input);
      axis.factor = c_.env().proves(sym::equal(axis.output, axis.input)) ? 1 : ratio.value_or(0).constant().value_or(0);
      common = common ? map(policy == "not_larger" ? ScalarOp::Min : ScalarOp::Max, common, axis.scale) : axis.scale;
    }
    if (policy == "stretch") return;
    for (AxisResize& axis : axes) {
      axis.output = whole(common * number(axis.input) + 0.5);
      axis.scale = common;
      axis.factor = 0;
    }
  }

  /// As in ONNX Runtime, scales that change no size, such as 1.1 on 5, make a copy.
  void plan_copy(std::vector<AxisResize>& axes) const {
    Expr change = 0;
    for (const AxisResize& axis : axes) {
      if (axis.is_stretched || known(axis.scale <= 0.5) == 1 || known(axis.scale >= 2.0) == 1) return;
      change += sym::max(axis.output - axis.input, axis.input - axis.output);
    }
    for (AxisResize& axis : axes) {
      if (change == 0) axis.factor = 1;
      axis.scale = select(equal(number(change), 0.0), 1.0, axis.scale);
    }
  }

  void plan_crop(std::vector<AxisResize>& axes) const {
    const int count = count_of(axes);
    std::vector<Expr> everything(count, 0);
    everything.resize(2 * axes.size(), 1);
    const Value given = c_.has_input(1) ? c_.input(1) : c_.builder.sizes(everything);
    const Value region = convert(with_shape(given, {2L * count}, "the region of interest"), real_);
    for (int k = 0; k < count; ++k) {
      const Value start = reshape(slice(region, 0, k, 1), {});
      const Value end = reshape(slice(region, 0, count + k, 1), {});
      if (c_.builder.elements(equal(start, 0.0) & equal(end, 1.0)) == std::vector<Expr>{1} && axes[k].factor == 1)
        continue;
      axes[k].crop_start = start;
      axes[k].crop_end = end;
    }
  }

  /// Each position's coordinate where the sizes alone decide it, or else nothing. It is one quotient of whole numbers
  /// in float64, so rounding cannot move it off a pixel, nor off the middle between two.
  Value exact_coordinates(const AxisResize& axis) const {
    const auto line = [&](const Expr& start, const Expr& step, const Expr& denominator) {
      const auto wide = [&](const Expr& size) { return c_.builder.size_scalar(size, DType::Float64); };
      const Value position = convert(arange(c_.builder, axis.output), DType::Float64);
      return (position * wide(step) + wide(start)) / wide(denominator);
    };
    if (transform_ == "align_corners") return line(0, axis.input - 1, sym::max(axis.output - 1, 1));
    if (!axis.is_stretched || crops()) return {};
    const Expr count = sym::max(axis.output, 1);
    if (transform_ == "asymmetric") return line(0, axis.input, count);
    if (transform_ == "tf_half_pixel_for_nn") return line(axis.input, 2 * axis.input, 2 * count);
    const Expr is_spread = transform_ == "pytorch_half_pixel" ? sym::min(count - 1, 1) : 1;
    return line((axis.input - count) * is_spread, 2 * axis.input, 2 * count);
  }

  SplitCoordinate split_coordinates(const AxisResize& axis) const {
    const Value exact = exact_coordinates(axis);
    if (!exact) return split_coordinate(coordinates(axis));
    const auto [below, fraction] = split_coordinate(exact);
    return {convert(below, real_), convert(fraction, real_)};
  }

  /// Where each position of the result lies in the input, where it has no exact coordinate.
  Value coordinates(const AxisResize& axis) const {
    const Value position = convert(arange(c_.builder, axis.output), real_);
    const Value last = number(axis.input - 1);
    const Value gaps = number(sym::max(axis.output - 1, 1));
    const Value is_single = equal(number(axis.output), 1.0);
    if (transform_ == "asymmetric") return position / axis.scale;
    if (transform_ == "tf_half_pixel_for_nn") return (position + 0.5) / axis.scale;
    if (crops()) {
      const Value spread = axis.crop_start * last + position * (axis.crop_end - axis.crop_start) * last / gaps;
      return select(is_single, 0.5 * (axis.crop_start + axis.crop_end) * last, spread);
    }
    const Value centred = (position + 0.5) / axis.scale - 0.5;
    if (transform_ == "pytorch_half_pixel") return select(is_single, 0.0, centred);
    if (transform_ == "half_pixel") return centred;
    // Measured from the middle, which then maps to the middle exactly.
    return (position - 0.5 * number(axis.output - 1)) / axis.scale + 0.5 * last;
  }

  /// Whether each element of the input simply appears `factor` times.
  bool repeats(const AxisResize& axis) const {
    if (axis.factor <= 0 || crops() || transform_ == "align_corners") return false;
    const bool starts_at_corner = transform_ == "asymmetric" || transform_ == "tf_half_pixel_for_nn";
    return starts_at_corner ? rounding_ == "floor" : rounding_.starts_with("round");
  }

  Value rounded(Value coordinate, const AxisResize& axis) const {
    const Value up = map(ScalarOp::Ceil, coordinate);
    if (legacy_) return select(axis.scale < 1.0, up, floor(coordinate));
    if (rounding_ == "floor") return floor(coordinate);
    if (rounding_ == "ceil") return up;
    return rounding_ == "round_prefer_ceil" ? floor(coordinate + 0.5) : map(ScalarOp::Ceil, coordinate - 0.5);
  }

  Value nearest_pixels(const AxisResize& axis) const {
    const Value exact = exact_coordinates(axis);
    return rounded(exact ? exact : coordinates(axis), axis);
  }

  Value nearest(Value x, const AxisResize& axis) const {
    if (!repeats(axis)) return take(x, clamped_index(nearest_pixels(axis), axis.input), axis.axis);
    Shape shape = x.shape();
    shape[axis.axis] = axis.input * axis.factor;
    return c_.builder.view(x, shape, [&](Index at) {
      at[axis.axis] = sym::floor_div(at[axis.axis], axis.factor);
      return at;
    });
  }

  double cubic_a() const { return c_.float_or("cubic_coeff_a", -0.75); }

  Tap without_outside(Tap tap, const AxisResize& axis) const {
    if (c_.flag("exclude_outside")) tap.weight = select(lies_inside(tap.coordinate, axis.input), tap.weight, 0.0);
    return tap;
  }

  static Value widened(Value x) { return convert(x, interpolation_type(x.dtype())); }

  /// In `picked`, the axes of the tap stand for the one that is resized.
  static Value weighted(Value picked, const AxisResize& axis, const Tap& tap) {
    const Value weight = with_trailing_ones(convert(tap.weight, picked.dtype()), picked.rank() - axis.axis);
    // Adding -0 changes nothing, not even the sign of a zero.
    return select(has_weight(weight), picked * weight, -0.0);
  }

  static Value picked_by(const Tap& tap, Value x, const AxisResize& axis) {
    return widened(take(x, clamped_index(tap.coordinate, axis.input), axis.axis));
  }

  std::vector<Tap> taps_of(const AxisResize& axis) const {
    auto taps =
        mode_ == "cubic" ? cubic_taps(split_coordinates(axis), cubic_a()) : linear_taps(split_coordinates(axis));
    if (!c_.flag("exclude_outside")) return taps;
    Value total_weight;
    for (Tap& tap : taps) {
      tap = without_outside(tap, axis);
      total_weight = plus_optional(tap.weight, total_weight);
    }
    for (Tap& tap : taps) tap.weight = tap.weight / total_weight;
    return taps;
  }

  Value interpolated(Value x, const AxisResize& axis) const {
    if (c_.flag("antialias")) return filtered_down(x, axis);
    Value total;
    for (const Tap& tap : taps_of(axis)) total = plus_optional(weighted(picked_by(tap, x, axis), axis, tap), total);
    return total;
  }

  /// Whether a picture shrinks to a fixed size, and so much that interpolating its whole rows first would mostly be
  /// wasted.
  bool skips_most_columns(const std::vector<AxisResize>& axes) const {
    constexpr int64_t kLeastRatio = 4;
    return mode_.ends_with("linear") && !c_.flag("antialias") && axes.size() == 2 && axes[1].output.is_constant() &&
           c_.env().decide(sym::less(kLeastRatio * axes[1].output, axes[1].input));
  }

  /// The same sums as axis by axis, with each tap read from the input itself. `indices` are those of the last axes.
  Value sampled(const std::vector<AxisResize>& axes, const Values& indices) const {
    if (indices.size() == axes.size()) {
      Shape shape = x_.shape();
      for (const AxisResize& axis : axes) shape[axis.axis] = axis.output;
      const Shape bounds = mapped(axes, [](const AxisResize& axis) { return axis.input; });
      return widened(c_.builder.gather(x_, shape, indices, bounds, [&](Index at, const Index& picked) {
        for (size_t k = 0; k < axes.size(); ++k) at[axes[k].axis] = picked[k];
        return at;
      }));
    }
    const AxisResize& axis = axes[axes.size() - 1 - indices.size()];
    Value total;
    for (const Tap& tap : taps_of(axis)) {
      Values more{with_trailing_ones(clamped_index(tap.coordinate, axis.input), x_.rank() - axis.axis)};
      append(more, indices);
      total = plus_optional(weighted(sampled(axes, more), axis, tap), total);
    }
    return total;
  }

  /// Shrinking stretches the kernel, so the number of taps is a size of its own.
  Value filtered_down(Value x, const AxisResize& axis) const {
    // An empty axis has no scale to speak of.
    const Value shrink = select((axis.scale < 1.0) & (number(axis.output) > 0.0), axis.scale, 1.0);
    const Expr reach = whole(map(ScalarOp::Ceil, (mode_ == "cubic" ? 2.0 : 1.0) / shrink));
    const auto [below, fraction] = split_coordinates(axis);
    const Value offset = convert(arange(c_.builder, 2 * reach), real_) - number(reach - 1);
    const Value coordinate = unsqueeze(below, 1) + offset;
    const Value distance = abs(offset - unsqueeze(fraction, 1)) * shrink;
    const Value weight = mode_ == "cubic" ? select(distance <= 1.0, near_cubic(distance, cubic_a()),
                                                   select(distance < 2.0, far_cubic(distance, cubic_a()), 0.0))
                                          : maximum(1.0 - distance, 0.0);
    Tap tap = without_outside({coordinate, weight}, axis);
    tap.weight = tap.weight / sum(tap.weight, {1});
    return sum(weighted(picked_by(tap, x, axis), axis, tap), {axis.axis + 1}, false);
  }

  const Context& c_;
  Value x_;
  bool legacy_;  // Upsample, and Resize as it first was
  DType real_;
  std::string_view mode_;
  std::string_view transform_;
  std::string_view rounding_;
};

Values resize(Context& c) { return {Resizer(c, c.opset() < 11).result()}; }
Values upsample(Context& c) { return {Resizer(c, true).result()}; }

}  // namespace

Table resize_operators() {
  return {
      {"Resize",
       resize,
       4,
       {since(18, "antialias"), since(18, "axes"), since(11, "coordinate_transformation_mode"),
        since(11, "cubic_coeff_a"), since(11, "exclude_outside"), since(11, "extrapolation_value"),
        since(18, "keep_aspect_ratio_policy"), "mode", since(11, "nearest_mode")},
       {1, 2, 3}},
      {"Upsample", upsample, 2, {"mode", {"scales", 7, 8}}, {1}},
  };
}

}  // namespace symfuse::ops
