// The vote among the pairs of classes of a support vector machine.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

/// From each row's kernel values, gives the class with the most wins, and either a decision for each pair of classes or
/// a probability for each class.
class VotePairs {
 public:
  explicit VotePairs(const Attributes& attributes)
      : coefficients_(attributes.get<std::vector<double>>("coefficients")),
        offsets_(attributes.get<std::vector<double>>("rho")),
        slopes_(attributes.get<std::vector<double>>("prob_a")),
        intercepts_(attributes.get<std::vector<double>>("prob_b")) {
    for (const int64_t count : attributes.get<std::vector<int64_t>>("vectors_per_class")) {
      starts_.push_back(starts_.back() + count);
    }
    classes_ = std::ssize(starts_) - 1;
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor kernels = tensor_at(operands, 0);
    const int64_t rows = kernels.shape()[0];
    const int64_t width = slopes_.empty() ? classes_ * (classes_ - 1) / 2 : classes_;
    const Tensor winners = context.allocate(DType::Int64, {rows});
    const Tensor scores = context.allocate(DType::Float32, {rows, width});
    const int threads = threads_for(rows, std::ssize(coefficients_) * 2, context);
    std::vector<Scratch> scratch(threads, Scratch(classes_));
    context.threads.for_each(rows, threads, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t row = begin; row < end; ++row) {
        winners.elements<int64_t>()[row] = vote(kernels.elements<float>().data() + row * starts_.back(),
                                                scores.elements<float>().data() + row * width, scratch[worker]);
      }
    });
    return {winners, scores};
  }

 private:
  struct Scratch {
    explicit Scratch(int64_t classes) : wins(classes), form(classes * classes), shares(classes), gradient(classes) {}
    std::vector<int> wins;
    std::vector<double> form, shares, gradient;
  };

  /// Over the vectors of one class. Its coefficients have a row for each of the other classes.
  double weighed(const float* kernels, int64_t own, int64_t other) const {
    const double* row = coefficients_.data() + (other > own ? other - 1 : other) * starts_.back();
    return std::transform_reduce(row + starts_[own], row + starts_[own + 1], kernels + starts_[own], 0.0);
  }

  int64_t vote(const float* kernels, float* scores, Scratch& scratch) const {
    constexpr double kLeastChance = 1e-7;
    std::ranges::fill(scratch.wins, 0);
    std::ranges::fill(scratch.form, 0);
    for (int64_t i = 0, pair = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j, ++pair) {
        const double decision = weighed(kernels, i, j) + weighed(kernels, j, i) + offsets_[pair];
        ++scratch.wins[decision > 0 ? i : j];
        if (slopes_.empty()) {
          scores[pair] = static_cast<float>(decision);
          continue;
        }
        const double chance = std::clamp(1 / (1 + std::exp(decision * slopes_[pair] + intercepts_[pair])), kLeastChance,
                                         1 - kLeastChance);
        scratch.form[i * classes_ + i] += (1 - chance) * (1 - chance);
        scratch.form[j * classes_ + j] += chance * chance;
        scratch.form[i * classes_ + j] = scratch.form[j * classes_ + i] = -chance * (1 - chance);
      }
    }
    if (!slopes_.empty()) {
      couple(scratch);
      std::ranges::copy(scratch.shares, scores);
    }
    return std::ranges::max_element(scratch.wins) - scratch.wins.begin();
  }

  /// Wu, Lin and Weng's second method: descends, class by class, to the shares that make the quadratic form least.
  /// It stops where LIBSVM does, since that shows in the third digit.
  void couple(Scratch& scratch) const {
    constexpr int kMostRounds = 100;
    const double tolerance = 0.005 / static_cast<double>(classes_);
    std::vector<double>& shares = scratch.shares;
    std::vector<double>& gradient = scratch.gradient;
    const auto evaluate = [&] {
      for (int64_t k = 0; k < classes_; ++k) {
        gradient[k] = std::inner_product(shares.begin(), shares.end(), &scratch.form[k * classes_], 0.0);
      }
    };
    const auto value = [&] { return std::inner_product(shares.begin(), shares.end(), gradient.begin(), 0.0); };
    std::ranges::fill(shares, 1 / static_cast<double>(classes_));
    for (int round = 0; round < kMostRounds; ++round) {
      evaluate();
      const double level = value();
      if (std::ranges::all_of(gradient, [&](double slope) { return std::abs(slope - level) < tolerance; })) return;
      for (int64_t k = 0; k < classes_; ++k) {
        const double step = (value() - gradient[k]) / scratch.form[k * classes_ + k];
        shares[k] += step;
        for (int64_t other = 0; other < classes_; ++other) {
          shares[other] /= 1 + step;
          gradient[other] = (gradient[other] + step * scratch.form[k * classes_ + other]) / (1 + step);
        }
      }
    }
  }

  std::vector<double> coefficients_, offsets_, slopes_, intercepts_;
  std::vector<int64_t> starts_{0};  // of each class's vectors, and the end
  int64_t classes_ = 0;
};

}  // namespace

LibraryTable support_vector_steps() { return {{"vote_pairs", make_step<VotePairs>}}; }

}  // namespace symfuse::runtime
