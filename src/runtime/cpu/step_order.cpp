#include "runtime/cpu/step_order.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/algorithm.h"

namespace symfuse::runtime::cpu {
namespace {

using Steps = std::vector<OrderEntry>;

/// For each 16-bit sum of a step, the sum of its positive weights and that of its negative ones, as bytes, eight to a
/// number. While each is at most 128, no unsigned bytes take the sum past 255 * 128.
class Magnitudes {
 public:
  Magnitudes(const Word* weights, int64_t depth, int64_t width) : stride_(width / 2), sums_((depth + 1) * stride_) {
    constexpr uint64_t kOnes = 0x0101010101010101;
    constexpr uint64_t kEven = 0x00ff00ff00ff00ff;
    for (int64_t step = 0; step < depth; ++step) {
      uint64_t excess = 0;
      for (int64_t k = step * stride_; k < (step + 1) * stride_; ++k) {
        uint64_t bytes = 0;
        std::memcpy(&bytes, weights + 2 * k, sizeof bytes);
        const uint64_t signs = bytes >> 7 & kOnes;
        const auto by_pairs = [](uint64_t sizes) { return (sizes & kEven) + (sizes >> 8 & kEven); };
        const uint64_t above = by_pairs(bytes & ~(signs * 0xff));
        const uint64_t below = by_pairs((~bytes & signs * 0xff) + signs);
        excess |= ((above + 127 * (kOnes & kEven)) | (below + 127 * (kOnes & kEven))) & ~kEven;
        sums_[k] = above | below << 8;
      }
      saturates_.push_back(excess != 0);
    }
  }

  bool saturates(int step) const { return saturates_[step]; }

  void start_run(int step) { std::copy_n(of(step), stride_, run()); }

  /// Adds the step to the run, if their sums stay safe.
  bool extend_run(int step) {
    constexpr uint64_t kTop = 0x8080808080808080;
    const uint64_t* added = of(step);
    uint64_t* total = run();
    // The room that is left is at most 128, so where a byte needs more, the difference has its top bit set.
    uint64_t excess = 0;
    for (int64_t k = 0; k < stride_; ++k) {
      const uint64_t room = kTop - total[k];
      excess |= (~room & added[k]) | (~(room ^ added[k]) & (room - added[k]));
    }
    if ((excess & kTop) != 0) return false;
    for (int64_t k = 0; k < stride_; ++k) total[k] += added[k];
    return true;
  }

 private:
  const uint64_t* of(int step) const { return sums_.data() + step * stride_; }
  uint64_t* run() { return sums_.data() + sums_.size() - stride_; }

  int64_t stride_;
  std::vector<uint64_t> sums_;  // by step, and then those of the run
  std::vector<bool> saturates_;
};

/// Finds runs of this length, and returns the steps that are in none.
Steps take_runs(const Steps& steps, size_t length, Magnitudes& magnitudes, std::vector<Steps>& runs) {
  constexpr int kMostMisses = 4;
  Steps rest;
  for (auto next = steps.begin(); next != steps.end();) {
    Steps run{*next++};
    magnitudes.start_run(run.front());
    for (int misses = 0; next != steps.end() && run.size() < length && misses < kMostMisses; ++next) {
      const bool fits = magnitudes.extend_run(*next);
      (fits ? run : rest).push_back(*next);
      misses += fits ? 0 : 1;
    }
    run.size() == length ? runs.push_back(std::move(run)) : append(rest, run);
  }
  std::ranges::sort(rest);
  return rest;
}

}  // namespace

void order_steps(Word* panel, int64_t depth, int64_t width) {
  Magnitudes magnitudes(panel + order_words(depth), depth, width);
  Steps widened;
  Steps single;
  for (int step = 0; step < depth; ++step) (magnitudes.saturates(step) ? widened : single).push_back(step);
  // With few lengths, and equal ones together, the processor foresees where each run ends.
  std::vector<Steps> lists;
  for (const size_t length : {8, 4, 3, 2}) single = take_runs(single, length, magnitudes, lists);
  if (lists.empty()) {
    lists.emplace_back(single.end() - (single.empty() ? 0 : 1), single.end());
    single.resize(single.size() - lists[0].size());
  }
  lists.insert(lists.begin() + 1, {single, widened});
  lists.emplace_back();

  Word* next = panel + order_words(depth);
  const std::vector<Word> weights(next, next + depth * width);
  Steps order;
  for (const Steps& list : lists) {
    order.push_back(static_cast<OrderEntry>(list.size()));
    append(order, list);
    for (const OrderEntry step : list) next = std::copy_n(weights.begin() + step * width, width, next);
  }
  std::memcpy(panel, order.data(), order.size() * sizeof(OrderEntry));
}

}  // namespace symfuse::runtime::cpu
