// Steps over the boxes of object detectors.
#include <algorithm>
#include <cmath>

#include "base/algorithm.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
  bool overlaps(const Box& other, float threshold) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    return height > 0 && width > 0 && height * width / (area() + other.area() - height * width) > threshold;
  }
};

template <typename T>
std::optional<T> optional_number(Operands operands, size_t k) {
  const auto tensor = optional_tensor_at(operands, k);
  return tensor ? std::optional(tensor->elements<T>()[0]) : std::nullopt;
}

struct NonMaxSuppression {
  bool centered;
  explicit NonMaxSuppression(const Attributes& attributes) : centered(attributes.get<int64_t>("centered") != 0) {}

  Box read_box(const float* v) const {
    if (centered) return {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
    return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor boxes = tensor_at(operands, 0);
    const Tensor scores = tensor_at(operands, 1);
    const int64_t most = optional_number<int64_t>(operands, 2).value_or(0);
    const float most_overlap = optional_number<float>(operands, 3).value_or(0);
    const auto least_score = optional_number<float>(operands, 4);
    if (std::isnan(most_overlap) || most_overlap < 0 || most_overlap > 1) {
      fail(ErrorCode::InvalidArgument, "expected an IoU threshold between 0 and 1, but got {}", most_overlap);
    }
    const int64_t classes = scores.shape()[1];
    const int64_t count = scores.shape()[2];
    std::vector<int64_t> selected;
    std::vector<std::pair<float, int64_t>> candidates;  // a heap; the negated position favours the first of equals
    std::vector<Box> kept;
    for (int64_t row = 0; row * count < scores.element_count(); ++row) {
      const int64_t image = row / classes;
      candidates.clear();
      kept.clear();
      for (int64_t k = 0; k < count; ++k) {
        const float score = scores.elements<float>()[row * count + k];
        if (!least_score || score > *least_score) candidates.emplace_back(std::isnan(score) ? -INFINITY : score, -k);
      }
      std::make_heap(candidates.begin(), candidates.end());
      for (; !candidates.empty() && std::ssize(kept) < most; candidates.pop_back()) {
        std::pop_heap(candidates.begin(), candidates.end());
        const int64_t position = -candidates.back().second;
        const Box box = read_box(&boxes.elements<float>()[(image * count + position) * 4]);
        if (any_of(kept, [&](const Box& other) { return box.overlaps(other, most_overlap); })) continue;
        kept.push_back(box);
        selected.insert(selected.end(), {image, row % classes, position});
      }
    }
    return {vector_of(selected, context).reshaped({std::ssize(selected) / 3, 3})};
  }
};

/// Pools the boxes (left, top, right, bottom) of operand 1 from the images of operand 0 that operand 2 names.
/// `Pool::divide` cuts one side of a box into bins, and `Pool::fold` gives the value of one bin of each side.
template <typename Pool>
struct RegionPooling {
  std::vector<int64_t> bins;
  Pool pool;
  explicit RegionPooling(const Attributes& attributes)
      : bins(attributes.get<std::vector<int64_t>>("bins")), pool(attributes) {}

  template <typename T>
  void pool_box(const Tensor& x, int64_t image, const T* box, T* result, const RunContext& context) const {
    if (image < 0 || image >= x.shape()[0]) {
      fail(ErrorCode::InvalidArgument, "the batch index {} is out of range for size {}", image, x.shape()[0]);
    }
    constexpr T kFarthest = 1 << 22;
    if (!std::all_of(box, box + 4, [&](T corner) { return std::abs(corner) < kFarthest; })) {
      fail(ErrorCode::InvalidArgument, "the region [{}] lies far outside the image", join(std::span(box, 4)));
    }
    const int64_t channels = x.shape()[1];
    const int64_t height = x.shape()[2];
    const int64_t width = x.shape()[3];
    const auto rows = pool.divide(box[1], box[3], bins[0], height);
    const auto columns = pool.divide(box[0], box[2], bins[1], width);
    const int threads = threads_for(channels, 32 * bins[0] * bins[1], context);
    context.threads.for_each(channels, threads, [&](int64_t begin, int64_t end, int /*worker*/) {
      T* next = result + begin * bins[0] * bins[1];
      for (int64_t channel = begin; channel < end; ++channel) {
        const T* plane = x.elements<T>().data() + (image * channels + channel) * height * width;
        for (const auto& row : rows) {
          for (const auto& column : columns) *next++ = pool.fold(plane, width, row, column);
        }
      }
    });
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    const Tensor boxes = tensor_at(operands, 1);
    const Tensor images = tensor_at(operands, 2);
    const Tensor result = context.allocate(x.dtype(), {boxes.shape()[0], x.shape()[1], bins[0], bins[1]});
    if (result.element_count() == 0) return {result};
    const int64_t each = result.element_count() / boxes.shape()[0];
    visit_float(x.dtype(), [&]<typename T>(T) {
      for (int64_t k = 0; k < boxes.shape()[0]; ++k) {
        pool_box(x, images.elements<int64_t>()[k], &boxes.elements<T>()[4 * k], &result.elements<T>()[k * each],
                 context);
      }
    });
    return {result};
  }
};

/// The average or maximum of bilinear samples.
struct Aligned {
  template <typename T>
  struct Bin {
    struct Sample {
      int64_t low, high;
      T fraction;
    };
    std::vector<Sample> inside;
    int64_t count = 0;  // with those outside the image, which are 0
  };

  bool centered;
  bool takes_max;
  int64_t samples;
  explicit Aligned(const Attributes& attributes)
      : centered(attributes.get<int64_t>("centered") != 0),
        takes_max(attributes.get<int64_t>("takes_max") != 0),
        samples(attributes.get<int64_t>("samples")) {
    constexpr int64_t kMostSamples = 1024;
    if (samples < 0 || samples > kMostSamples) {
      fail(ErrorCode::InvalidGraph, "expected a sampling ratio between 0 and {}, but got {}", kMostSamples, samples);
    }
  }

  template <typename T>
  std::vector<Bin<T>> divide(T from, T to, int64_t bin_count, int64_t size) const {
    const T half = 0.5;
    const T start = centered ? from - half : from;
    const T length = (centered ? to - half - start : std::max<T>(to - from, 1)) / static_cast<T>(bin_count);
    const int64_t count = samples > 0 ? samples : std::max<int64_t>(static_cast<int64_t>(std::ceil(length)), 0);
    std::vector<Bin<T>> bins(bin_count, {.count = count});
    for (int64_t bin = 0; bin < bin_count && size > 0; ++bin) {
      for (int64_t k = 0; k < count; ++k) {
        const T at = start + static_cast<T>(bin) * length + (static_cast<T>(k) + half) * length / static_cast<T>(count);
        if (at < -1 || at > static_cast<T>(size)) continue;
        const int64_t low = std::clamp<int64_t>(static_cast<int64_t>(at), 0, size - 1);
        const int64_t high = std::min(low + 1, size - 1);
        bins[bin].inside.push_back({low, high, low == high ? 0 : std::max<T>(at, 0) - static_cast<T>(low)});
      }
    }
    return bins;
  }

  template <typename T>
  T fold(const T* plane, int64_t width, const Bin<T>& row, const Bin<T>& column) const {
    const int64_t count = row.count * column.count;
    const bool all_inside = count > 0 && std::ssize(row.inside) * std::ssize(column.inside) == count;
    T total = takes_max && all_inside ? -INFINITY : 0;
    for (const auto& y : row.inside) {
      for (const auto& x : column.inside) {
        const T a = (1 - y.fraction) * (1 - x.fraction) * plane[y.low * width + x.low];
        const T b = (1 - y.fraction) * x.fraction * plane[y.low * width + x.high];
        const T c = y.fraction * (1 - x.fraction) * plane[y.high * width + x.low];
        const T d = y.fraction * x.fraction * plane[y.high * width + x.high];
        total = takes_max ? std::max({total, a, b, c, d}) : total + (a + b + c + d);
      }
    }
    return takes_max ? total : total / static_cast<T>(std::max<int64_t>(count, 1));
  }
};

/// The maximum of whole pixels, or 0 where a bin has none.
struct Quantized {
  struct Bin {
    int64_t begin, end;
  };
  explicit Quantized(const Attributes& /*attributes*/) {}

  template <typename T>
  std::vector<Bin> divide(T from, T to, int64_t bin_count, int64_t size) const {
    const T length = std::max<T>(std::round(to) - std::round(from) + 1, 1) / static_cast<T>(bin_count);
    const auto pixel = [&](T offset) {
      return std::clamp<int64_t>(static_cast<int64_t>(offset + std::round(from)), 0, size);
    };
    std::vector<Bin> bins(bin_count);
    for (int64_t k = 0; k < bin_count; ++k) {
      bins[k] = {pixel(std::floor(static_cast<T>(k) * length)), pixel(std::ceil(static_cast<T>(k + 1) * length))};
    }
    return bins;
  }

  template <typename T>
  T fold(const T* plane, int64_t width, const Bin& row, const Bin& column) const {
    T largest = row.begin < row.end && column.begin < column.end ? -INFINITY : 0;
    for (int64_t y = row.begin; y < row.end; ++y) {
      for (int64_t x = column.begin; x < column.end; ++x) largest = std::max(largest, plane[y * width + x]);
    }
    return largest;
  }
};

}  // namespace

LibraryTable detection_steps() {
  return {
      {"max_roi_pool", make_step<RegionPooling<Quantized>>},
      {"non_max_suppression", make_step<NonMaxSuppression>},
      {"roi_align", make_step<RegionPooling<Aligned>>},
  };
}

}  // namespace symfuse::runtime
