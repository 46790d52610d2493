// Steps that make signals: Fourier transforms and random numbers.
#include "runtime/steps/signal.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <mutex>
#include <numbers>
#include <random>
#include <utility>

#include "base/algorithm.h"
#include "base/scalar.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

/// Unlike std::complex, its product has no slow path for infinities.
struct Complex {
  double re = 0, im = 0;

  static Complex turned_back(double turns) {
    return {std::cos(2 * std::numbers::pi * turns), -std::sin(2 * std::numbers::pi * turns)};
  }
  Complex conjugate() const { return {re, -im}; }
  Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
};

/// The forward transform of one length. A length that is no power of two becomes a convolution (Bluestein's method).
class FourierPlan {
 public:
  explicit FourierPlan(size_t length) : size_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length - 1)) {
    roots_.resize(size_ / 2);
    for (size_t k = 0; k < roots_.size(); ++k)
      roots_[k] = Complex::turned_back(static_cast<double>(k) / static_cast<double>(size_));
    if (size_ == length) return;
    chirp_.resize(length);
    filter_.resize(size_);
    for (size_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      chirp_[k] = Complex::turned_back(static_cast<double>(square) / static_cast<double>(2 * length));
      filter_[k] = filter_[(size_ - k) % size_] = chirp_[k].conjugate() * Complex{1 / static_cast<double>(size_)};
    }
    scramble(filter_);
  }

  size_t size() const { return size_; }

  /// The signal is followed by zeros up to `size()`.
  void transform(std::span<Complex> values) const {
    if (chirp_.empty()) {
      for (size_t k = 1, reversed = 0; k < size_; ++k) {
        reversed ^= size_ - (size_ >> (std::countr_zero(k) + 1));
        if (k < reversed) std::swap(values[k], values[reversed]);
      }
      return unscramble(values);
    }
    for (size_t k = 0; k < chirp_.size(); ++k) values[k] = values[k] * chirp_[k];
    scramble(values);
    for (size_t k = 0; k < size_; ++k) values[k] = (values[k] * filter_[k]).conjugate();
    unscramble(values);
    for (size_t k = 0; k < chirp_.size(); ++k) values[k] = values[k].conjugate() * chirp_[k];
  }

 private:
  template <typename Butterfly>
  void pass(std::span<Complex> values, size_t half, Butterfly butterfly) const {
    const size_t stride = size_ / (2 * half);
    for (size_t start = 0; start < size_; start += 2 * half) {
      for (size_t k = 0; k < half; ++k) butterfly(values[start + k], values[start + half + k], roots_[k * stride]);
    }
  }

  /// Transforms from natural order into bit-reversed order.
  void scramble(std::span<Complex> values) const {
    for (size_t half = size_ / 2; half > 0; half /= 2) {
      pass(values, half, [](Complex& a, Complex& b, Complex root) { b = (std::exchange(a, a + b) - b) * root; });
    }
  }

  /// Transforms from bit-reversed order into natural order.
  void unscramble(std::span<Complex> values) const {
    for (size_t half = 1; half < size_; half *= 2) {
      pass(values, half, [](Complex& a, Complex& b, Complex root) {
        const Complex turned = b * root;
        b = std::exchange(a, a + turned) - turned;
      });
    }
  }

  size_t size_;
  std::vector<Complex> roots_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;  // transformed, in bit-reversed order
};

/// Along the last axis but one of [..., samples, 1 or 2]. The inverse is the transform of the conjugate, conjugated.
struct Fourier {
  bool inverse;
  bool one_sided;
  explicit Fourier(const Attributes& attributes)
      : inverse(attributes.get<int64_t>("inverse") != 0), one_sided(attributes.get<int64_t>("one_sided") != 0) {}

  template <typename T>
  void read(const T* signal, const AxisSplit& from, int64_t length, std::span<Complex> values) const {
    std::ranges::fill(values, Complex{});
    const bool mirrors = inverse && one_sided;
    for (int64_t k = 0; k < std::min(from.size, mirrors ? length / 2 + 1 : length); ++k) {
      const Complex sample{signal[k * from.inner], from.inner == 2 ? signal[2 * k + 1] : 0};
      if (mirrors && k > 0) values[length - k] = sample;
      values[k] = inverse ? sample.conjugate() : sample;
    }
  }

  template <typename T>
  void write(std::span<const Complex> values, int64_t length, const AxisSplit& to, T* result) const {
    const double scale = inverse ? 1 / static_cast<double>(length) : 1;
    for (int64_t k = 0; k < to.size; ++k) {
      result[k * to.inner] = static_cast<T>(values[k].re * scale);
      if (to.inner == 2) result[2 * k + 1] = static_cast<T>(values[k].im * (inverse ? -scale : scale));
    }
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    const int64_t length = integer_at(operands, 1);
    const int axis = x.rank() - 2;
    const AxisSplit from = split_at(x.shape(), axis);
    const AxisSplit to{from.outer, one_sided && !inverse ? length / 2 + 1 : length, one_sided && inverse ? 1 : 2};
    const Tensor result =
        context.allocate(x.dtype(), with_size(with_size(x.shape(), axis, to.size), axis + 1, to.inner));
    if (result.element_count() == 0) return {result};
    const FourierPlan plan(length);
    const int threads = threads_for(from.outer, 32 * length, context);
    std::vector<Complex> scratch(threads * plan.size());
    visit_float(x.dtype(), [&]<typename T>(T) {
      context.threads.for_each(from.outer, threads, [&](int64_t begin, int64_t end, int worker) {
        const auto values = std::span(scratch).subspan(worker * plan.size(), plan.size());
        for (int64_t row = begin; row < end; ++row) {
          read(x.elements<T>().data() + row * from.size * from.inner, from, length, values);
          plan.transform(values);
          write(values, length, to, result.elements<T>().data() + row * to.size * to.inner);
        }
      });
    });
    return {result};
  }
};

uint64_t fresh_seed() {
  std::random_device device;
  return static_cast<uint64_t>(device()) << 32 | device();
}

/// Each use takes the next.
std::atomic<uint64_t>& process_seed() {
  static std::atomic<uint64_t> seed = fresh_seed();
  return seed;
}

/// Numbers in [0, 1) or standard normal ones, in the shape that the operand gives. Each run continues the stream.
/// The standard library's distributions differ between platforms, so that a seed would not repeat.
template <bool Normal>
class Random {
 public:
  explicit Random(const Attributes& attributes)
      : dtype_(static_cast<DType>(attributes.get<int64_t>("dtype"))),
        follows_process_(attributes.has("follows_process")),
        stream_(std::make_shared<Stream>(attributes.has("seed") ? float_bits(attributes.get<double>("seed"))
                                                                : fresh_seed())) {}

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor shape = tensor_at(operands, 0);
    const auto sizes = shape.elements<int64_t>();
    const Tensor result = context.allocate(dtype_, {sizes.begin(), sizes.end()});
    const std::lock_guard lock(stream_->mutex);
    if (follows_process_) stream_->engine.seed(process_seed()++);
    visit_float(dtype_, [&]<typename T>(T) { fill(result.elements<T>()); });
    return {result};
  }

 private:
  struct Stream {
    explicit Stream(uint64_t seed) : engine(seed) {}
    std::mt19937_64 engine;
    std::mutex mutex;
  };

  template <typename T>
  T uniform() const {
    constexpr int kDigits = std::numeric_limits<T>::digits;
    return static_cast<T>(stream_->engine() >> (64 - kDigits)) / static_cast<T>(uint64_t{1} << kDigits);
  }

  template <typename T>
  void fill(std::span<T> numbers) const {
    if constexpr (!Normal) return std::generate(numbers.begin(), numbers.end(), [&] { return uniform<T>(); });
    // Box and Muller's transform makes two at a time.
    for (size_t k = 0; k < numbers.size(); k += 2) {
      const T radius = std::sqrt(-2 * std::log(1 - uniform<T>()));
      const T angle = 2 * std::numbers::pi_v<T> * uniform<T>();
      numbers[k] = radius * std::cos(angle);
      if (k + 1 < numbers.size()) numbers[k + 1] = radius * std::sin(angle);
    }
  }

  DType dtype_;
  bool follows_process_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace

void set_process_seed(uint64_t seed) { process_seed() = mix_hash(0, seed); }

LibraryTable signal_steps() {
  return {
      {"fourier", make_step<Fourier>},
      {"random_normal", make_step<Random<true>>},
      {"random_uniform", make_step<Random<false>>},
  };
}

}  // namespace symfuse::runtime
