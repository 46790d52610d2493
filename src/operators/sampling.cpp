// Operators that read an image at computed coordinates.
#include "operators/convolution.h"
#include "operators/families.h"
#include "operators/interpolation.h"

namespace symfuse::ops {
namespace {

/// A tap as it is read. Where `inside` is given and false, it reads 0.
struct Read {
  Value index;
  Value weight;  // omitted for 1
  Value inside;
};

std::vector<Read> zero_padded(const std::vector<Tap>& taps, const Expr& size) {
  return mapped(taps, [&](const Tap& tap) {
    return Read{clamped_index(tap.coordinate, size), tap.weight, lies_inside(tap.coordinate, size)};
  });
}

/// Interpolates an image along its last axes, one for each entry of `reads`. The result has the given shape, to which
/// the reads broadcast, and shares its first axes with the other axes of the image.
Value interpolate(Value image, const Shape& shape, const std::vector<std::vector<Read>>& reads, Values chosen = {}) {
  const int kept = image.rank() - count_of(reads);
  if (chosen.size() == reads.size()) {
    return image.builder().gather(
        image, shape, chosen, sub_shape(image.shape(), kept, image.rank()),
        [&](const Index& at, const Index& picked) { return joined({sub_shape(at, 0, kept), picked}); });
  }
  // The terms multiply with each axis.
  constexpr int kMostAxes = 4;
  if (count_of(reads) > kMostAxes) fail(ErrorCode::Unsupported, "sampling is limited to {} spatial axes", kMostAxes);
  Value total;
  chosen.emplace_back();
  for (const Read& read : reads[chosen.size() - 1]) {
    chosen.back() = read.index;
    Value term = interpolate(image, shape, reads, chosen);
    if (read.weight) {
      const Value counts = read.inside ? read.inside & has_weight(read.weight) : has_weight(read.weight);
      term = select(counts, term * read.weight, 0.0);
    } else if (read.inside) {
      term = select(read.inside, term, 0.0);
    }
    total = plus_optional(term, total);
  }
  return total;
}

/// Mirrors a coordinate at the centres of the first and last pixels, or else at their outer edges.
Value reflected(Value coordinate, Value size, bool at_centres) {
  const double low = at_centres ? 0 : -0.5;
  const Value span = at_centres ? maximum(size - 1.0, 1.0) : size;
  const Value distance = abs(coordinate - low);
  const Value phase = distance - floor(distance / (2.0 * span)) * (2.0 * span);
  return minimum(phase, 2.0 * span - phase) + low;
}

std::vector<Read> grid_reads(const Context& c, std::string_view mode, Value normalized, const Expr& length) {
  const std::string_view padding = choice(c, "padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = c.flag("align_corners");
  const Value size = c.builder.size_scalar(length, normalized.dtype());
  Value coordinate = aligned ? (normalized + 1.0) * 0.5 * (size - 1.0) : ((normalized + 1.0) * size - 1.0) * 0.5;
  const bool cubic = mode.ends_with("cubic");
  if (padding == "border") {
    // A cubic's taps are clamped one by one, and all read the border from two pixels out.
    const double margin = cubic ? 2 : 0;
    coordinate = minimum(select(coordinate > -margin, coordinate, -margin), size + (margin - 1));
  } else if (padding == "reflection") {
    // What is not finite has no mirror image, and reads the first edge.
    coordinate = select(abs(coordinate) < kInfinity, coordinate, aligned ? 0 : -0.5);
  }
  const auto taps = cubic               ? cubic_taps(split_coordinate(coordinate), -0.75)
                    : mode == "nearest" ? std::vector<Tap>{{map(ScalarOp::Round, coordinate), {}}}
                                        : linear_taps(split_coordinate(coordinate));
  if (padding == "zeros") return zero_padded(taps, length);
  return mapped(taps, [&](const Tap& tap) {
    const Value pixel = padding == "border" ? tap.coordinate : reflected(tap.coordinate, size, aligned);
    return Read{clamped_index(pixel, length), tap.weight, {}};
  });
}

Values grid_sample(Context& c) {
  const Value x = c.input(0);
  const Shape image = spatial_sizes(x);
  const int rank = count_of(image);
  const std::string_view mode = choice(c, "mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Shape sizes = sub_shape(with_rank(c.input(1), rank + 2, "the grid").shape(), 1, rank + 1);
  const Value grid = with_shape(c.input(1), joined({{x.size(0)}, sizes, {rank}}), "the grid");
  const DType real = interpolation_type(x.dtype());
  const auto reads = mapped(iota_range(0, rank), [&](int k) {
    const Value normalized = reshape(slice(grid, -1, rank - 1 - k, 1), joined({{x.size(0), 1}, sizes}));
    return grid_reads(c, mode, convert(normalized, real), image[k]);
  });
  const Value source = mode == "nearest" ? x : convert(x, real);
  return {convert(interpolate(source, joined({{x.size(0), x.size(1)}, sizes}), reads), x.dtype())};
}

Values affine_grid(Context& c) {
  const Shape target = integers(c, 1);
  const int rank = count_of(target) - 2;
  check(rank == 2 || rank == 3, "expected a size of 4 or 5 entries, but got {}", target.size());
  const Value theta = with_shape(c.input(0), {target[0], rank, rank + 1}, "theta");
  const Shape shape = joined({{target[0]}, sub_shape(target, 2, rank + 2), {rank}});
  const auto column = [&](int k) {
    return reshape(slice(theta, 2, k, 1), joined({{target[0]}, Shape(rank, 1), {rank}}));
  };
  Value grid = column(rank);
  for (int axis = 1; axis <= rank; ++axis) {
    const Value twice = 2.0 * convert(positions(c.builder, shape, axis), theta.dtype());
    const Value size = c.builder.size_scalar(shape[axis], theta.dtype());
    const Value base = c.flag("align_corners") ? twice / maximum(size - 1.0, 1.0) : (twice + 1.0) / size;
    grid = grid + (base - 1.0) * column(rank - axis);
  }
  return {grid};
}

/// Samples [n, offset group, channel, tap, position] and multiplies that by the weights.
Values deform_conv(Context& c) {
  const Value x = c.input(0);
  const Value weights = c.input(1);
  const Window window = convolution_window(c, x, weights);
  const int rank = count_of(window);
  const int64_t groups = group_count(c);
  const int64_t offset_groups = group_count(c, "offset_group");
  const Shape kernel = kernel_sizes(window);
  const Shape sizes = output_sizes(window);
  const Expr batch = x.size(0);
  const Expr taps = sym::product(kernel);
  const Expr channels = divide_evenly(c.env(), x.size(1), offset_groups, "the offset groups must divide the channels");
  const Shape per_tap = joined({{batch, offset_groups, 1}, kernel, sizes});
  const Value offsets =
      reshape(with_shape(c.input(2), joined({{batch, offset_groups * taps * rank}, sizes}), "the offsets"),
              {batch, offset_groups * taps, rank, sym::product(sizes)});
  const auto reads = mapped(iota_range(0, rank), [&](int k) {
    const Value regular =
        c.builder.iota(joined({kernel, sizes}), [&](const Index& at) { return window[k].source(at[rank + k], at[k]); });
    const Value coordinate = convert(regular, x.dtype()) + reshape(slice(offsets, 2, k, 1), per_tap);
    return zero_padded(linear_taps(split_coordinate(coordinate)), window[k].input);
  });
  Value samples = interpolate(split_axis(x, 1, offset_groups, channels),
                              joined({{batch, offset_groups, channels}, kernel, sizes}), reads);
  if (c.has_input(4)) {
    samples =
        samples * reshape(with_shape(c.input(4), joined({{batch, offset_groups * taps}, sizes}), "the mask"), per_tap);
  }
  c.env().require(sym::equal(x.size(1), weights.size(1) * groups),
                  "the input must have as many channels as the weights take in all groups");
  const Expr filters = divide_evenly(c.env(), weights.size(0), groups, "the groups must divide the filters");
  const Value y = matmul(reshape(weights, {groups, filters, weights.size(1) * taps}),
                         reshape(samples, {batch, groups, weights.size(1) * taps, sym::product(sizes)}));
  return {with_bias(reshape(y, joined({{batch, weights.size(0)}, sizes})), c.optional_input(3))};
}

}  // namespace

Table sampling_operators() {
  return {
      {"AffineGrid", affine_grid, 2, {"align_corners"}, {1}},
      {"DeformConv",
       deform_conv,
       5,
       {"dilations", "group", "kernel_shape", "offset_group", "pads", "strides"},
       {},
       {},
       FusionKind::Conv},
      {"GridSample", grid_sample, 2, {"align_corners", "mode", "padding_mode"}},
  };
}

}  // namespace symfuse::ops
