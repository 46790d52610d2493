// Steps in which one element of the result builds on another: scatters, running totals and elimination.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <string>

#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

/// A type in which sums and products of T wrap, or round less.
template <typename T>
using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

/// Where updates land: the k-th run of `length` updates starts at offsets[k].
struct Targets {
  std::vector<int64_t> offsets;
  int64_t length = 1;
};

/// Calls `visit(position in the data, update)` in the order of the updates.
template <typename T, typename Visit>
void for_each_update(const Targets& targets, const T* updates, Visit visit) {
  for (const int64_t offset : targets.offsets) {
    for (int64_t k = 0; k < targets.length; ++k) visit(offset + k, *updates++);
  }
}

template <typename T>
void scatter_mean(std::span<T> data, const Targets& targets, const T* updates) {
  using Total = std::conditional_t<std::is_integral_v<T>, __int128, long double>;
  std::vector<Total> totals(data.begin(), data.end());
  std::vector<int64_t> counts(data.size(), 1);
  for_each_update(targets, updates, [&](int64_t at, T update) {
    totals[at] += update;
    ++counts[at];
  });
  for (size_t k = 0; k < data.size(); ++k) {
    const bool rounds_down = std::is_integral_v<T> && totals[k] < 0;
    data[k] = static_cast<T>((rounds_down ? totals[k] - counts[k] + 1 : totals[k]) / counts[k]);
  }
}

template <typename T>
void scatter_reduced(std::span<T> data, const Targets& targets, const T* updates, std::string_view reduction) {
  const auto fold = [&](auto combine) {
    for_each_update(targets, updates,
                    [&](int64_t at, T update) { data[at] = static_cast<T>(combine(data[at], update)); });
  };
  if (reduction == "add") return fold([](T a, T b) { return static_cast<Wide<T>>(a) + static_cast<Wide<T>>(b); });
  if (reduction == "mul") return fold([](T a, T b) { return static_cast<Wide<T>>(a) * static_cast<Wide<T>>(b); });
  if (reduction == "max") return fold([](T a, T b) { return a < b || std::isnan(b) ? b : a; });
  if (reduction == "min") return fold([](T a, T b) { return b < a || std::isnan(b) ? b : a; });
  scatter_mean(data, targets, updates);
}

Targets element_targets(const std::vector<int64_t>& shape, const Tensor& indices, int64_t axis) {
  Targets targets{std::vector<int64_t>(indices.element_count())};
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  std::vector<int64_t> position(shape.size());
  int64_t base = 0;
  for (int64_t k = 0; k < indices.element_count(); ++k) {
    targets.offsets[k] = base + checked_index(indices.elements<int64_t>()[k], shape[axis]) * axis_stride;
    for (size_t moving = shape.size(); moving-- > 0;) {
      base += strides[moving];
      if (++position[moving] < indices.shape()[moving]) break;
      base -= std::exchange(position[moving], 0) * strides[moving];
    }
  }
  return targets;
}

Targets slice_targets(const std::vector<int64_t>& shape, const Tensor& indices) {
  const AxisSplit tuples = split_at(indices.shape(), indices.rank() - 1);
  Targets targets{std::vector<int64_t>(tuples.outer), checked_element_count(std::span(shape).subspan(tuples.size))};
  const int64_t* next = indices.elements<int64_t>().data();
  for (int64_t& offset : targets.offsets) {
    for (int64_t k = 0; k < tuples.size; ++k) offset = offset * shape[k] + checked_index(*next++, shape[k]);
    offset *= targets.length;
  }
  return targets;
}

/// Of single elements along an axis if there is one, and otherwise of slices.
struct Scatter {
  int64_t axis;
  std::string reduction;
  explicit Scatter(const Attributes& attributes)
      : axis(attributes.get_or<int64_t>("axis", -1)), reduction(attributes.get_or<std::string>("reduction", "")) {}

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor data = tensor_at(operands, 0);
    const Tensor indices = tensor_at(operands, 1);
    const Tensor updates = tensor_at(operands, 2);
    const Targets targets =
        axis < 0 ? slice_targets(data.shape(), indices) : element_targets(data.shape(), indices, axis);
    const Tensor result = context.allocate(data.dtype(), data.shape());
    copy_elements(result, 0, data, 0, data.element_count());
    if (reduction.empty()) {
      for (int64_t k = 0; k < std::ssize(targets.offsets); ++k) {
        copy_elements(result, targets.offsets[k], updates, k * targets.length, targets.length);
      }
    } else {
      visit_number(data.dtype(), [&]<typename T>(T) {
        scatter_reduced(result.elements<T>(), targets, updates.elements<T>().data(), reduction);
      });
    }
    return {result};
  }
};

struct Sum : std::plus<> {
  static constexpr int kIdentity = 0;
};

struct Product : std::multiplies<> {
  static constexpr int kIdentity = 1;
};

struct LogSumExp {
  static constexpr double kIdentity = -INFINITY;
  double operator()(double a, double b) const {
    // Equal infinities have no difference.
    if (a == b) return a + std::numbers::ln2;
    return (a < b ? b : a) + std::log1p(std::exp(-std::abs(a - b)));
  }
};

template <typename Fold>
struct Running {
  int64_t axis;
  bool exclusive;
  bool reverse;
  explicit Running(const Attributes& attributes)
      : axis(attributes.get<int64_t>("axis")),
        exclusive(attributes.get_or<int64_t>("exclusive", 0) != 0),
        reverse(attributes.get_or<int64_t>("reverse", 0) != 0) {}

  /// Runs along `Columns` or fewer neighbouring columns at once.
  template <int Columns, typename T>
  void run_along(const T* from, T* to, const AxisSplit& split, int64_t columns) const {
    Wide<T> totals[Columns];
    std::fill_n(totals, Columns, static_cast<Wide<T>>(Fold::kIdentity));
    for (int64_t step = 0; step < split.size; ++step) {
      const int64_t row = (reverse ? split.size - 1 - step : step) * split.inner;
      for (int64_t k = 0; k < Columns && k < columns; ++k) {
        const Wide<T> before = totals[k];
        totals[k] = Fold()(before, static_cast<Wide<T>>(from[row + k]));
        to[row + k] = static_cast<T>(exclusive ? before : totals[k]);
      }
    }
  }

  template <typename T>
  void run(const Tensor& x, const Tensor& result, const RunContext& context) const {
    constexpr int kColumns = 64;
    const AxisSplit split = split_at(x.shape(), axis);
    const int64_t strips = (split.inner + kColumns - 1) / kColumns;
    const int64_t tasks = split.outer * strips;
    const int threads = threads_for(tasks, x.element_count() / tasks, context);
    context.threads.for_each(tasks, threads, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % strips * kColumns;
        const int64_t start = task / strips * split.size * split.inner + column;
        const auto along = split.inner == 1 ? &Running::run_along<1, T> : &Running::run_along<kColumns, T>;
        (this->*along)(&x.elements<T>()[start], &result.elements<T>()[start], split, split.inner - column);
      }
    });
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    const Tensor result = context.allocate(x.dtype(), x.shape());
    if (x.element_count() == 0) return {result};
    const auto run_as = [&]<typename T>(T) { run<T>(x, result, context); };
    if constexpr (std::is_same_v<Fold, LogSumExp>) {
      visit_float(x.dtype(), run_as);
    } else {
      visit_number(x.dtype(), run_as);
    }
    return {result};
  }
};

/// By Gaussian elimination with partial pivoting, in place.
double eliminate(std::vector<double>& matrix, int64_t size) {
  const auto row = [&](int64_t k) { return matrix.data() + k * size; };
  double product = 1;
  for (int64_t column = 0; column < size; ++column) {
    int64_t pivot = column;
    for (int64_t k = column + 1; k < size; ++k) {
      if (std::abs(row(k)[column]) > std::abs(row(pivot)[column]) || std::isnan(row(k)[column])) pivot = k;
    }
    if (pivot != column) {
      std::swap_ranges(row(pivot), row(pivot + 1), row(column));
      product = -product;
    }
    product *= row(column)[column];
    for (int64_t k = column + 1; k < size && row(column)[column] != 0; ++k) {
      const double factor = row(k)[column] / row(column)[column];
      for (int64_t j = column + 1; j < size; ++j) row(k)[j] -= factor * row(column)[j];
    }
  }
  return product;
}

Results determinant(Operands operands, const RunContext& context) {
  const Tensor x = tensor_at(operands, 0);
  const int64_t size = x.shape().back();
  const Tensor result = context.allocate(x.dtype(), {x.shape().begin(), x.shape().end() - 2});
  std::vector<double> matrix;
  visit_float(x.dtype(), [&]<typename T>(T) {
    for (int64_t k = 0; k < result.element_count(); ++k) {
      const auto elements = x.elements<T>().subspan(k * size * size, size * size);
      matrix.assign(elements.begin(), elements.end());
      result.elements<T>()[k] = static_cast<T>(eliminate(matrix, size));
    }
  });
  return {result};
}

}  // namespace

LibraryTable accumulation_steps() {
  return {
      {"determinant", make_step<determinant>},          {"running_log_sum_exp", make_step<Running<LogSumExp>>},
      {"running_product", make_step<Running<Product>>}, {"running_sum", make_step<Running<Sum>>},
      {"scatter_elements", make_step<Scatter>},         {"scatter_nd", make_step<Scatter>},
  };
}

}  // namespace symfuse::runtime
