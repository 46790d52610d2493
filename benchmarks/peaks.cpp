// Prints the best GFLOP/s of independent multiply-adds, and the best GB/s of a copy far larger than the caches.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));

constexpr int kSums = 12;
constexpr long kSteps = 10'000'000;
constexpr size_t kCopied = (size_t{64} << 20) / sizeof(Vector);

template <typename Work>
double best_seconds(int threads, Work work) {
  double best = 1e9;
  for (int attempt = 0; attempt < 20; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> running;
    for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    running.clear();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

[[clang::min_vector_width(8 * kVectorBytes)]] void multiply_add(int /*thread*/) {
  volatile float seed = 1e-9F;
  const Vector x = Vector{} + seed;
  std::array<Vector, kSums> sums{};
  for (Vector& sum : sums) sum += seed;
  for (long step = 0; step < kSteps; ++step) {
#pragma unroll
    for (Vector& sum : sums) sum = sum * x + x;
  }
  for (const Vector& sum : sums) {
    for (size_t lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) seed = sum[lane];
  }
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::atoi(arguments[1]) : 1;
  const std::vector<Vector> source(kCopied * threads, Vector{} + 1);
  std::vector<Vector> target(source.size());
  const double copy = best_seconds(threads, [&](int thread) {
    const Vector* from = source.data() + thread * kCopied;
    Vector* to = target.data() + thread * kCopied;
    for (size_t k = 0; k < kCopied; ++k) __builtin_nontemporal_store(from[k], to + k);
  });
  const double operations = 2.0 * threads * kSteps * kSums * sizeof(Vector) / sizeof(float);
  std::printf("%f %f\n", operations / best_seconds(threads, multiply_add) / 1e9,
              2.0 * static_cast<double>(source.size() * sizeof(Vector)) / copy / 1e9);
}
