// Steps in which one element of the result builds on another: running totals and elimination.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/target.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

/// A type in which sums and products of T wrap, or round less.
template <typename T>
using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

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
  static constexpr int kColumns = 1024;  // in a strip, so that memory is read in long runs
  static constexpr int kRows = 2;        // that a total passes before it goes back to memory

  int64_t axis;
  bool exclusive;
  bool reverse;
  bool has_avx2 = host_can_run(InstructionSet::Avx2);
  bool has_avx512 = host_can_run(InstructionSet::Avx512);
  explicit Running(const Attributes& attributes)
      : axis(attributes.get<int64_t>("axis")),
        exclusive(attributes.get_or<int64_t>("exclusive", 0) != 0),
        reverse(attributes.get_or<int64_t>("reverse", 0) != 0) {}

  /// Runs along `Columns` or fewer neighbouring columns at once.
  template <int Columns, typename T>
  [[gnu::always_inline]] void run_along(const T* from, T* to, const AxisSplit& split, int64_t columns) const {
    Wide<T> totals[Columns];
    columns = std::clamp<int64_t>(columns, 1, Columns);
    std::fill_n(totals, columns, static_cast<Wide<T>>(Fold::kIdentity));
    const int64_t stride = reverse ? -split.inner : split.inner;
    const int64_t first = reverse ? (split.size - 1) * split.inner : 0;
    // An exclusive total is the inclusive one of the row before.
    const int64_t delay = exclusive ? 1 : 0;
    if (exclusive) std::fill_n(to + first, columns, static_cast<T>(Fold::kIdentity));
    int64_t step = 0;
    for (; step + kRows + delay <= split.size; step += kRows)
      add_rows<kRows>(from + first + step * stride, to + first + (step + delay) * stride, stride, columns, totals);
    for (; step + delay < split.size; ++step)
      add_rows<1>(from + first + step * stride, to + first + (step + delay) * stride, stride, columns, totals);
  }

  template <int Rows, typename T>
  [[gnu::always_inline]] static void add_rows(const T* __restrict from, T* __restrict to, int64_t stride,
                                              int64_t columns, Wide<T>* __restrict totals) {
    for (int64_t k = 0; k < columns; ++k) {
      Wide<T> total = totals[k];
      for (int row = 0; row < Rows; ++row) {
        total = Fold()(total, static_cast<Wide<T>>(from[row * stride + k]));
        to[row * stride + k] = static_cast<T>(total);
      }
      totals[k] = total;
    }
  }

  template <typename T>
  void run_strip(const T* from, T* to, const AxisSplit& split, int64_t columns) const {
    if (split.inner == 1) return run_along<1>(from, to, split, 1);
#ifdef __x86_64__
    if (has_avx512) return run_strip_with_avx512(from, to, split, columns);
    if (has_avx2) return run_strip_with_avx2(from, to, split, columns);
#endif
    run_along<kColumns>(from, to, split, columns);
  }

#ifdef __x86_64__
  /// Conversions to and from float64 bound the speed, and wider vectors halve them.
  template <typename T>
  [[gnu::target("avx2")]] void run_strip_with_avx2(const T* from, T* to, const AxisSplit& split,
                                                   int64_t columns) const {
    run_along<kColumns>(from, to, split, columns);
  }

  template <typename T>
  [[gnu::target("avx512f")]] void run_strip_with_avx512(const T* from, T* to, const AxisSplit& split,
                                                        int64_t columns) const {
    run_along<kColumns>(from, to, split, columns);
  }
#endif

  template <typename T>
  void run(const Tensor& x, const Tensor& result, const RunContext& context) const {
    const AxisSplit split = split_at(x.shape(), axis);
    const int64_t strips = (split.inner + kColumns - 1) / kColumns;
    const int64_t tasks = split.outer * strips;
    const int threads = threads_for(tasks, x.element_count() / tasks, context);
    context.threads.for_each(tasks, threads, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % strips * kColumns;
        const int64_t start = task / strips * split.size * split.inner + column;
        run_strip(&x.elements<T>()[start], &result.elements<T>()[start], split, split.inner - column);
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

/// By Gauss-Jordan elimination with partial pivoting. A singular matrix gives infinities or NaN.
void invert(double* matrix, double* inverse, int64_t size) {
  for (int64_t k = 0; k < size * size; ++k) inverse[k] = k % (size + 1) == 0 ? 1 : 0;
  for (int64_t column = 0; column < size; ++column) {
    int64_t pivot = column;
    for (int64_t k = column + 1; k < size; ++k) {
      if (std::abs(matrix[k * size + column]) > std::abs(matrix[pivot * size + column])) pivot = k;
    }
    const double divisor = matrix[pivot * size + column];
    for (double* side : {matrix, inverse}) {
      for (int64_t j = 0; j < size; ++j) {
        std::swap(side[pivot * size + j], side[column * size + j]);
        side[column * size + j] /= divisor;
      }
    }
    for (int64_t k = 0; k < size; ++k) {
      const double factor = matrix[k * size + column];
      for (double* side : {matrix, inverse}) {
        for (int64_t j = 0; j < size && k != column; ++j) side[k * size + j] -= factor * side[column * size + j];
      }
    }
  }
}

Results inverses(Operands operands, const RunContext& context) {
  const Tensor x = Tensor::copy_of(tensor_at(operands, 0).view());
  const int64_t size = x.shape().back();
  const Tensor result = context.allocate(x.dtype(), x.shape());
  for (int64_t at = 0; at < x.element_count(); at += size * size) {
    invert(&x.elements<double>()[at], &result.elements<double>()[at], size);
  }
  return {result};
}

}  // namespace

LibraryTable accumulation_steps() {
  return {
      {"determinant", make_step<determinant>},
      {"invert", make_step<inverses>},
      {"running_log_sum_exp", make_step<Running<LogSumExp>>},
      {"running_product", make_step<Running<Product>>},
      {"running_sum", make_step<Running<Sum>>},
  };
}

}  // namespace symfuse::runtime
