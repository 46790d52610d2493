// The outputs at each phase of the stride see only some taps of the flipped kernel. So the phases are the filters of
// convolutions with stride 1, and nothing is multiplied with an inserted zero.
#include <map>
#include <numeric>

#include "operators/arguments.h"
#include "operators/convolution.h"

namespace symfuse::ops {
namespace {

/// Neighbouring phases along one axis that read the same pixels.
struct Band {
  int64_t phases = 1;
  Expr taps;              // of each phase
  int64_t first_tap = 0;  // of the first phase; that of each further one is the next
};

std::vector<Band> bands_of(const WindowAxis& axis, sym::ShapeEnv& env) {
  const int64_t stride = axis.stride;
  if (stride == 1) return {{1, axis.kernel}};
  if (axis.dilation == 1) {
    const int64_t longer = env.specialize(sym::mod(axis.kernel, stride));
    const Expr taps = sym::floor_div(axis.kernel, stride);
    const Band shorter{stride - longer, env.decide(sym::equal(taps, 0)) ? 0 : taps, longer};
    return longer == 0 ? std::vector{shorter} : std::vector{Band{longer, taps + 1}, shorter};
  }
  const int64_t kernel = env.specialize(axis.kernel);
  const int64_t period = stride / std::gcd(stride, axis.dilation);
  std::map<int64_t, int64_t> first_taps;  // by phase
  for (int64_t tap = 0; tap < std::min(kernel, period); ++tap) first_taps[tap * axis.dilation % stride] = tap;
  std::vector<Band> bands;
  int64_t next = 0;
  for (const auto& [phase, tap] : first_taps) {
    if (phase > next) bands.push_back({phase - next, 0});
    bands.push_back({1, ceil_div(kernel - tap, period), tap});
    next = phase + 1;
  }
  if (next < stride) bands.push_back({stride - next, 0});
  return bands;
}

class TransposedConvolution {
 public:
  TransposedConvolution(Value x, Value weights, Window window, int64_t groups)
      : builder_(x.builder()),
        x_(x),
        weights_(weights),
        window_(std::move(window)),
        rank_(count_of(window_)),
        groups_(groups),
        channels_(divide_evenly(builder_.env(), weights.size(0), groups, "the groups must divide the channels")),
        filters_(weights.size(1)) {}

  Value result() const {
    if (has_narrow_bands()) return sum_of_scattered_taps();
    const Value phases = joined_bands({});
    const Shape sizes = mapped(window_, [](const WindowAxis& axis) { return axis.input; });
    const Value grouped = builder_.view(phases, joined({{x_.size(0), groups_, filters_}, sizes}), [&](const Index& at) {
      Index positions;
      Index phase;
      for (int k = 0; k < rank_; ++k) {
        const Expr padded = at[3 + k] + sym::mod(window_[k].pad_begin, window_[k].stride);
        positions.push_back(sym::floor_div(padded, window_[k].stride));
        phase.push_back(sym::mod(padded, window_[k].stride));
      }
      return joined({{at[0]}, positions, {at[1]}, phase, {at[2]}});
    });
    return reshape(grouped, joined({{x_.size(0), groups_ * filters_}, sizes}));
  }

 private:
  /// Whether the phases fall into several bands, which have too few filters each to fill a vector.
  bool has_narrow_bands() const {
    constexpr int64_t kFewFilters = 4;
    constexpr int64_t kMostColumns = 256;
    const auto columns = (filters_ * sym::product(kernel_sizes(window_))).constant();
    return groups_ == 1 && columns && *columns > 0 && *columns <= kMostColumns &&
           filters_.range().high <= kFewFilters &&
           all_of(window_, [](const WindowAxis& axis) { return axis.dilation == 1 && axis.kernel.is_constant(); }) &&
           any_of(window_, [](const WindowAxis& axis) { return axis.kernel.constant_term() % axis.stride != 0; });
  }

  /// Multiplies each pixel with all taps at once, and then adds up the few products that fall on each output.
  Value sum_of_scattered_taps() const {
    builder_.env().require(sym::equal(x_.size(1), channels_),
                           "the input must have as many channels as the weights take");
    const Shape kernel = kernel_sizes(window_);
    const Shape pixels = spatial_sizes(x_);
    const Expr columns = filters_ * sym::product(kernel);
    const Value taps = reshape(transpose(reshape(weights_, {channels_, columns}), {1, 0}),
                               joined({{columns}, Shape(rank_, 1), {channels_}}));
    const Value inputs = builder_.view(x_, joined({{x_.size(0), 1}, pixels, {channels_}}), [&](const Index& at) {
      return joined({{at[0], at.back()}, sub_shape(at, 2, 2 + rank_)});
    });
    const Value products =
        reshape(builder_.contract(inputs, taps, 1), joined({{x_.size(0), filters_}, kernel, pixels}));
    const Shape sizes = mapped(window_, [](const WindowAxis& axis) { return axis.input; });
    const Shape terms = mapped(window_, [](const WindowAxis& axis) { return sym::ceil_div(axis.kernel, axis.stride); });
    const auto in_products = [&](const Index& at) {
      Index tap;
      Index pixel;
      for (int k = 0; k < rank_; ++k) {
        const Expr padded = at[2 + k] + window_[k].pad_begin;
        tap.push_back(sym::mod(padded, window_[k].stride) + at[2 + rank_ + k] * window_[k].stride);
        pixel.push_back(sym::floor_div(padded, window_[k].stride) - at[2 + rank_ + k]);
      }
      return joined({{at[0], at[1]}, tap, pixel});
    };
    const Value falling =
        builder_.padded_view(products, joined({{x_.size(0), filters_}, sizes, terms}), in_products, like(x_, 0));
    return builder_.reduce(ScalarOp::Add, falling, iota_range(2 + rank_, 2 + 2 * rank_), false);
  }

  /// [n, position..., group, phase..., filter], with these bands along the first axes and all phases along the others.
  Value joined_bands(const std::vector<Band>& chosen) const {
    const int axis = count_of(chosen);
    if (axis == rank_) return convolved(chosen);
    const auto parts = mapped(bands_of(window_[axis], builder_.env()), [&](const Band& band) {
      std::vector<Band> longer = chosen;
      longer.push_back(band);
      return joined_bands(longer);
    });
    return parts.size() == 1 ? parts.front() : builder_.concat(parts, rank_ + 2 + axis);
  }

  static WindowAxis dense_axis(const WindowAxis& axis, const Band& band) {
    const Expr first = sym::floor_div(axis.pad_begin, axis.stride);
    WindowAxis dense{.input = axis.output,
                     .kernel = band.taps,
                     .dilation = axis.dilation / std::gcd(axis.stride, axis.dilation),
                     .output = sym::floor_div(axis.input - 1 + axis.pad_begin, axis.stride) - first + 1};
    dense.pad_begin = dense.extent() - 1 - first + band.first_tap * axis.dilation / axis.stride;
    return dense;
  }

  Value convolved(const std::vector<Band>& bands) const {
    const Window dense = mapped(iota_range(0, rank_), [&](int k) { return dense_axis(window_[k], bands[k]); });
    const Shape filters =
        joined({{groups_}, mapped(bands, [](const Band& band) { return Expr(band.phases); }), {filters_}});
    const Shape shape = joined({{x_.size(0)}, output_sizes(dense), filters});
    if (any_of(bands, [](const Band& band) { return band.taps == 0; })) return broadcast_to(like(x_, 0), shape);
    const Value taps =
        builder_.view(weights_, joined({filters, {channels_}, kernel_sizes(dense)}), [&](const Index& at) {
          Index index{at[0] * channels_ + at[rank_ + 2], at[rank_ + 1]};
          for (int k = 0; k < rank_; ++k) {
            const int64_t period = window_[k].stride / std::gcd(window_[k].stride, window_[k].dilation);
            index.push_back(bands[k].first_tap + at[1 + k] + (bands[k].taps - 1 - at[rank_ + 3 + k]) * period);
          }
          return index;
        });
    const Shape as_filters = joined({{sym::product(filters), channels_}, kernel_sizes(dense)});
    return reshape(convolve_windows(x_, reshape(taps, as_filters), dense, groups_), shape);
  }

  prim::Builder& builder_;
  Value x_;
  Value weights_;
  Window window_;
  int rank_;
  int64_t groups_;
  Expr channels_;  // in each group
  Expr filters_;   // likewise
};

}  // namespace

Value convolve_transposed(Value x, Value weights, const Window& window, int64_t groups) {
  return TransposedConvolution(x, weights, window, groups).result();
}

}  // namespace symfuse::ops
