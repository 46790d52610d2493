// A planned call of a BLAS must touch the very elements that the loops do.
#include "runtime/gpu/gemm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/algorithm.h"

namespace symfuse::runtime::gpu {
namespace {

/// The offsets of two factors, and of the element that their product is added to.
using Terms = std::vector<std::array<int64_t, 3>>;

/// Each array has its loops in a random order, now and then with a gap.
GemmModel random_pattern(std::mt19937& random) {
  GemmModel pattern;
  for (const GemmAxis axis : {GemmAxis::Row, GemmAxis::Row, GemmAxis::Column, GemmAxis::Column, GemmAxis::Batch,
                              GemmAxis::Batch, GemmAxis::Depth}) {
    pattern.loops.push_back({axis, static_cast<int>(random() % 2 == 0 ? 1 : 2 + random() % 2)});
  }
  constexpr std::array kAbsent = {GemmAxis::Column, GemmAxis::Row, GemmAxis::Depth};
  for (int array = 0; array < 3; ++array) {
    pattern.accesses[array] = {array, DType::Float32, static_cast<int>(random() % 5)};
    std::vector<int> order = iota_range(0, count_of(pattern.loops));
    std::ranges::shuffle(order, random);
    int stride = 1;
    for (const int k : order) {
      if (pattern.loops[k].axis == kAbsent[array]) continue;
      if (random() % 16 == 0) stride += 1;
      pattern.loops[k].strides[array] = stride;
      stride *= pattern.loops[k].extent;
    }
  }
  return pattern;
}

Terms terms_of(const GemmModel& pattern) {
  Terms terms(1);
  for (int array = 0; array < 3; ++array) terms[0][array] = pattern.accesses[array].start;
  for (const auto& [axis, extent, strides] : pattern.loops) {
    for (auto term : Terms(terms)) {
      for (int64_t step = 1; step < extent; ++step) {
        for (int array = 0; array < 3; ++array) term[array] += strides[array];
        terms.push_back(term);
      }
    }
  }
  std::ranges::sort(terms);
  return terms;
}

Terms terms_of(const Gemm& gemm) {
  Terms terms;
  for (int64_t at = 0; at < gemm.batch * gemm.m * gemm.n * gemm.k; ++at) {
    const int64_t m = at % gemm.m;
    const int64_t n = at / gemm.m % gemm.n;
    const int64_t k = at / gemm.m / gemm.n % gemm.k;
    const int64_t batch = at / gemm.m / gemm.n / gemm.k;
    auto& term = terms.emplace_back();
    const auto place = [&](const Gemm::Matrix& matrix, int64_t row, int64_t column) {
      if (matrix.transposed) std::swap(row, column);
      EXPECT_LT(row, matrix.leading);
      term[matrix.array] = matrix.start + batch * matrix.batch_stride + column * matrix.leading + row;
    };
    place(gemm.a, m, k);
    place(gemm.b, k, n);
    place(gemm.c, m, n);
  }
  std::ranges::sort(terms);
  return terms;
}

TEST(Gemm, CallsMultiplyWhatTheLoopsDo) {
  std::mt19937 random(1);
  // Each register holds its own number.
  std::vector<int64_t> registers(1 << 14);
  std::iota(registers.begin(), registers.end(), 0);
  int planned = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const GemmModel pattern = random_pattern(random);
    const auto gemm = plan_gemm(pattern, registers);
    if (!gemm) continue;
    ++planned;
    ASSERT_FALSE(gemm->c.transposed);
    ASSERT_EQ(terms_of(*gemm), terms_of(pattern)) << "trial " << trial;
  }
  EXPECT_GT(planned, 400);
}

}  // namespace
}  // namespace symfuse::runtime::gpu
