// Runs tree ensembles. Scores are summed in float64, so the order of the trees hardly shows in them.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/algorithm.h"
#include "base/target.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"
#include "runtime/steps/tree_tables.h"

namespace symfuse::runtime {
namespace {

using namespace trees;

/// Rough cycles: of one step of a walk, of a move for all swept rows, and of ranking one key.
constexpr int64_t kStepCost = 2, kMoveCost = 5, kRankCost = 12;
/// A block's keys stay in the second cache while tree after tree passes over them.
constexpr int64_t kMostKeyBytes = 128 << 10;
constexpr int64_t kMostBlockRows = 2048;
/// Rows that go down a tree together. Below the least, they go one by one.
constexpr int64_t kWalkedRows = 64, kLeastWalkedRows = 32;
constexpr int kStepsBetweenChecks = 4;

using Bytes16 = int8_t __attribute__((vector_size(16)));
using Bytes32 = int8_t __attribute__((vector_size(32)));
using Words16 = uint32_t __attribute__((vector_size(16)));
using Words32 = uint32_t __attribute__((vector_size(32)));

template <typename Bytes, typename Words>
[[gnu::always_inline]] inline void sweep_with(const Move* move, const Move* end, const int8_t* ranks, uint8_t* result) {
  constexpr int kBytes = sizeof(Bytes);
  constexpr int kVectors = kSweptRows / kBytes;
  Bytes labels[kVectors] = {};
  for (; move != end; ++move) {
    const auto rank = reinterpret_cast<Bytes>(Words{} + move->rank);
    const auto from = reinterpret_cast<Bytes>(Words{} + move->from);
    const auto to = reinterpret_cast<Bytes>(Words{} + move->to);
    const int8_t* plane = ranks + move->plane_offset;
#pragma GCC unroll 8
    for (int k = 0; k < kVectors; ++k) {
      Bytes given;
      std::memcpy(&given, plane + static_cast<ptrdiff_t>(k) * kBytes, kBytes);
      labels[k] = ((given > rank) & (labels[k] == from)) != 0 ? to : labels[k];
    }
  }
#pragma GCC unroll 8
  for (int k = 0; k < kVectors; ++k) std::memcpy(result + static_cast<ptrdiff_t>(k) * kBytes, &labels[k], kBytes);
}

/// Moves as much of each count into a rank as that holds.
void take_plane(uint32_t* counts, int8_t* ranks) {
  using Words = int32_t __attribute__((vector_size(16)));
  using Bytes = int8_t __attribute__((vector_size(4)));
  for (int row = 0; row < kSweptRows; row += sizeof(Bytes)) {
    Words left;
    std::memcpy(&left, counts + row, sizeof(left));
    const Words taken = left > kCutsInPlane ? Words{} + kCutsInPlane : left;
    const auto bytes = __builtin_convertvector(taken + kLowestRank, Bytes);
    left -= taken;
    std::memcpy(counts + row, &left, sizeof(left));
    std::memcpy(ranks + row, &bytes, sizeof(bytes));
  }
}

using Sweep = void (*)(const Move* first, const Move* end, const int8_t* ranks, uint8_t* labels);

Sweep widest_sweep() {
#ifdef __x86_64__
  struct Avx2 {
    [[gnu::target("avx2")]] static void sweep(const Move* first, const Move* end, const int8_t* ranks, uint8_t* to) {
      sweep_with<Bytes32, Words32>(first, end, ranks, to);
    }
  };
  if (host_can_run(InstructionSet::Avx2)) return Avx2::sweep;
#endif
  return [](const Move* first, const Move* end, const int8_t* ranks, uint8_t* to) {
    sweep_with<Bytes16, Words16>(first, end, ranks, to);
  };
}

template <typename Real>
class TreeEnsemble {
 public:
  TreeEnsemble(const Forest& forest, DType result_type)
      : tables_(make_tables<Real>(forest)),
        base_values_(forest.base_values),
        targets_(std::ssize(base_values_)),
        columns_(std::ssize(tables_.columns)),
        aggregate_(forest.aggregate),
        divisor_(aggregate_ == Forest::Average ? std::max(count_of(forest.roots), 1) : 1),
        result_type_(result_type) {
    for (const Team& team : tables_.teams) {
      (team.can_be_swept ? small_walk_cost_ : large_walk_cost_) += (team.depth + 1) * kStepCost * team.size;
      if (team.can_be_swept) swept_row_cost_ += team.size;
    }
    swept_row_cost_ += tables_.plane_count * kRankCost;
  }

  Results run(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    const int64_t rows = x.shape()[0];
    const Tensor result = context.allocate(result_type_, {rows, targets_});
    if (rows == 0) return {result};

    const int64_t teams = std::ssize(tables_.teams);
    const int threads = threads_for(rows * teams, cost_of(rows) / std::max<int64_t>(rows * teams, 1), context);
    const int64_t block = block_rows(rows, threads);
    const int64_t blocks = ceil_div(rows, block);
    // With too few rows for the threads, they share the trees.
    const int64_t shares = std::clamp<int64_t>(threads / blocks, 1, std::max<int64_t>(teams, 1));

    const int64_t count = result.element_count();
    const int64_t share_size = round_up(count, kBufferAlignment / sizeof(double));
    // A leaf reads one key, even if there is no column.
    const int64_t key_bytes = round_up((block * columns_ + 1) * sizeof(Key), kBufferAlignment);
    const int64_t worker_bytes = key_bytes + (sweeps(block) ? std::max(tables_.plane_count, 1) * kSweptRows : 0);
    const auto memory = context.buffers.take(shares * share_size * sizeof(double) + threads * worker_bytes);
    auto* scores = static_cast<double*>(memory.get());
    context.threads.for_each(blocks * shares, threads, [&](int64_t begin, int64_t end, int worker) {
      auto* scratch = reinterpret_cast<int8_t*>(scores + shares * share_size) + worker * worker_bytes;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / shares * block;
        const Block part{std::min(block, rows - first), reinterpret_cast<Key*>(scratch),
                         scores + task % shares * share_size + first * targets_, task % shares, shares};
        read_keys(x.elements<Real>().data() + first * x.shape()[1], x.shape()[1], part);
        score(part, scratch + key_bytes);
      }
    });
    for (int64_t share = 1; share < shares; ++share) {
      for (int64_t k = 0; k < count; ++k) scores[k] = combined(scores[k], scores[share * share_size + k]);
    }
    visit_float(result_type_, [&]<typename To>(To) { finish(scores, result.elements<To>()); });
    return {result};
  }

 private:
  using Key = KeyOf<Real>;
  using Node = typename Tables<Real>::Node;

  /// Some rows, and every `team_step`-th team.
  struct Block {
    int64_t rows;
    Key* keys;
    double* scores;
    int64_t first_team, team_step;
  };

  int64_t sweep_cost(int64_t rows) const {
    return ceil_div(rows, kSweptRows) * std::ssize(tables_.moves) * kMoveCost + rows * swept_row_cost_;
  }
  bool sweeps(int64_t rows) const {
    return rows >= kLanes &&
           sweep_cost(std::min<int64_t>(rows, kSweptRows)) < std::min<int64_t>(rows, kSweptRows) * small_walk_cost_;
  }
  int64_t cost_of(int64_t rows) const {
    return rows * large_walk_cost_ + (sweeps(rows) ? sweep_cost(rows) : rows * small_walk_cost_);
  }

  /// Large trees gain from many rows, which find their nodes in the cache.
  int64_t block_rows(int64_t rows, int threads) const {
    const int64_t fitting = kMostKeyBytes / ((columns_ + 1) * static_cast<int64_t>(sizeof(Key)));
    const int64_t most = large_walk_cost_ == 0 ? kSweptRows : std::clamp<int64_t>(fitting, kSweptRows, kMostBlockRows);
    if (rows <= most) return rows;
    return round_up(ceil_div(rows, round_up(ceil_div(rows, most), threads)), kSweptRows);
  }

  void read_keys(const Real* x, int64_t width, const Block& block) const {
    Key* key = block.keys;
    for (int64_t row = 0; row < block.rows; ++row, x += width) {
      for (const auto& column : tables_.columns) *key++ = key_of(x[column.feature], column.if_nan);
    }
  }

  void score(const Block& block, int8_t* ranks) const {
    std::fill_n(block.scores, block.rows * targets_, tables_.no_vote);
    const auto in_pieces = [&](int64_t size, auto work) {
      for (int64_t row = 0; row < block.rows; row += size) {
        work(block.keys + row * columns_, std::min(size, block.rows - row), block.scores + row * targets_);
      }
    };
    const auto for_each_team = [&](auto work) {
      for (int64_t k = block.first_team; k < std::ssize(tables_.teams); k += block.team_step) work(tables_.teams[k]);
    };
    const bool is_swept = sweeps(block.rows);
    if (is_swept) {
      in_pieces(kSweptRows, [&](const Key* keys, int64_t rows, double* scores) {
        rank_keys(keys, rows, ranks);
        for_each_team([&](const Team& team) { team.can_be_swept ? sweep(team, ranks, rows, scores) : void(); });
      });
    }
    for_each_team([&](const Team& team) {
      if (is_swept && team.can_be_swept) return;
      if (block.rows < kLeastWalkedRows) {
        for (int64_t row = 0; row < block.rows; ++row) {
          walk_trees(team, block.keys + row * columns_, block.scores + row * targets_);
        }
        return;
      }
      for (int k = 0; k < team.size; ++k) {
        fetch(team.trees[k], block.rows);
        in_pieces(kWalkedRows, [&](const Key* keys, int64_t rows, double* scores) {
          walk_rows(team.trees[k], team.depth, keys, rows, scores);
        });
      }
    });
  }

  [[gnu::always_inline]] static uint32_t after(const Node& node, const Key* keys) {
    return node.next + (keys[node.column] > node.threshold ? 1 : 0);
  }

  /// Memory gives a tree far sooner in order than node by node, which pays if the rows will need much of it.
  void fetch(const Tree& tree, int64_t rows) const {
    constexpr int64_t kNodesInLine = kBufferAlignment / sizeof(Node);
    constexpr int64_t kLinesForRow = 8;
    if (tree.end_node - tree.first_node > rows * kLinesForRow * kNodesInLine) return;
    for (size_t k = tree.first_node; k < tree.end_node; k += kNodesInLine) __builtin_prefetch(&tables_.nodes[k]);
  }

  /// All rows go down one tree together. Now and then those that have reached a leaf drop out. No store waits for
  /// a node to get its address, since some processors hold back all later loads until they know that.
  [[gnu::noinline]] void walk_rows(const Tree& tree, int depth, const Key* keys, int64_t rows, double* scores) const {
    const Node* nodes = tables_.nodes.data();
    std::array<uint32_t, kWalkedRows> at, own_rows, leaves;
    std::array<const Key*, kWalkedRows> own_keys;
    for (int row = 0; row < rows; ++row) {
      at[row] = tree.root;
      own_rows[row] = row;
      own_keys[row] = keys + row * columns_;
    }
    int steps = std::min(depth, 2 * kStepsBetweenChecks);
    for (int64_t count = rows; count > 0; steps = kStepsBetweenChecks) {
      for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 4
        for (int64_t k = 0; k < count; ++k) at[k] = after(nodes[at[k]], own_keys[k]);
      }
      uint64_t moving = 0;
      for (int64_t k = count; k-- > 0;) {
        moving += moving + (nodes[at[k]].next != at[k] ? 1 : 0);
        leaves[own_rows[k]] = at[k];
      }
      for (count = 0; moving != 0; moving &= moving - 1, ++count) {
        const int k = std::countr_zero(moving);
        at[count] = at[k];
        own_rows[count] = own_rows[k];
        own_keys[count] = own_keys[k];
      }
    }
    for (int64_t row = 0; row < rows; ++row) leaves[row] = nodes[leaves[row]].first_vote;
    std::array<Vote, kWalkedRows> votes;
    for (int64_t row = 0; row < rows; ++row) votes[row] = tables_.votes[leaves[row]];
    for (int64_t row = 0; row < rows; ++row, scores += targets_) {
      scores[votes[row].target] = combined(scores[votes[row].target], votes[row].weight);
      if (!votes[row].is_last) cast_votes(leaves[row] + 1, scores);
    }
  }

  /// One row goes down all trees of a team together.
  void walk_trees(const Team& team, const Key* keys, double* scores) const {
    const Node* nodes = tables_.nodes.data();
    std::array<uint32_t, kLanes> at;
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) at[lane] = team.trees[lane].root;
    for (int depth = team.depth; depth > 0;) {
      const int steps = depth < 2 * kStepsBetweenChecks ? depth : kStepsBetweenChecks;
#pragma GCC unroll 1
      for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 8
        for (int lane = 0; lane < kLanes; ++lane) at[lane] = after(nodes[at[lane]], keys);
      }
      if ((depth -= steps) == 0) break;
      uint32_t moving = 0;
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) moving |= nodes[at[lane]].next ^ at[lane];
      if (moving == 0) break;
    }
    double total = 0;
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t vote = nodes[at[lane]].first_vote;
      team.target == kMixedTargets ? cast_votes(vote, scores) : void(total += tables_.votes[vote].weight);
    }
    if (team.target != kMixedTargets) scores[team.target] += total;
  }

  /// Counts the cuts below each key, and spreads that count over the planes of its column.
  [[gnu::noinline]] void rank_keys(const Key* keys, int64_t rows, int8_t* ranks) const {
    std::array<Key, kSweptRows> own = {};
    std::array<uint32_t, kSweptRows> counts = {};
    for (const auto& column : tables_.columns) {
      const Key* given = keys++;
      if (column.plane_count == 0) continue;
      for (int64_t row = 0; row < rows; ++row) own[row] = given[row * columns_];
      const Key* cuts = column.cuts.data();
      const size_t size = column.cuts.size();
      for (int64_t row = 0; row < rows; row += kLanes) {
        std::array<size_t, kLanes> at = {1, 1, 1, 1, 1, 1, 1, 1};
        for (size_t level = 1; level < size; level *= 2) {
#pragma GCC unroll 8
          for (int lane = 0; lane < kLanes; ++lane) at[lane] += at[lane] + (own[row + lane] > cuts[at[lane]] ? 1 : 0);
        }
#pragma GCC unroll 8
        for (int lane = 0; lane < kLanes; ++lane) counts[row + lane] = at[lane] - size;
      }
      for (int64_t plane = 0; plane < column.plane_count; ++plane) {
        take_plane(counts.data(), ranks + (column.first_plane + plane) * kSweptRows);
      }
    }
  }

  void sweep(const Team& team, const int8_t* ranks, int64_t rows, double* scores) const {
    alignas(kBufferAlignment) std::array<std::array<uint8_t, kSweptRows>, kLanes> labels;
    std::array<const double*, kLanes> weights;
    for (int k = 0; k < kLanes; ++k) {
      const Tree& tree = team.trees[k];
      sweep_(tables_.moves.data() + tree.first_move, tables_.moves.data() + tree.end_move, ranks, labels[k].data());
      weights[k] = &tables_.label_weights[tree.first_label];
    }
    if (team.target == kMixedTargets) {
      for (int k = 0; k < team.size; ++k) {
        const uint32_t* votes = &tables_.label_votes[team.trees[k].first_label];
        for (int64_t row = 0; row < rows; ++row) cast_votes(votes[labels[k][row]], scores + row * targets_);
      }
      return;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const auto pair = [&](int k) { return weights[k][labels[k][row]] + weights[k + 1][labels[k + 1][row]]; };
      scores[row * targets_ + team.target] += (pair(0) + pair(2)) + (pair(4) + pair(6));
    }
  }

  [[gnu::always_inline]] double combined(double score, double weight) const {
    if (aggregate_ <= Forest::Sum) [[likely]] {
      return score + weight;
    }
    return std::isnan(score) || (aggregate_ == Forest::Min ? weight < score : weight > score) ? weight : score;
  }

  [[gnu::always_inline]] void cast_votes(uint32_t first, double* scores) const {
    for (const Vote* vote = &tables_.votes[first];; ++vote) {
      scores[vote->target] = combined(scores[vote->target], vote->weight);
      if (vote->is_last) return;
    }
  }

  template <typename To>
  void finish(const double* scores, std::span<To> results) const {
    for (auto result = results.begin(); result != results.end();) {
      for (const double base : base_values_) {
        const double score = *scores++;
        *result++ = static_cast<To>(aggregate_ > Forest::Sum && std::isnan(score) ? base : score / divisor_ + base);
      }
    }
  }

  Tables<Real> tables_;
  std::vector<double> base_values_;
  int64_t targets_;
  int64_t columns_;
  int64_t aggregate_;
  double divisor_;
  DType result_type_;
  Sweep sweep_ = widest_sweep();
  /// For one row: to walk the trees that can be swept, to walk the others, and its own part of a sweep.
  int64_t small_walk_cost_ = 0, large_walk_cost_ = 0, swept_row_cost_ = 0;
};

LibraryStep make_tree_ensemble(const Attributes& attributes, const NestedGraphs& /*nested_graphs*/) {
  LibraryStep step;
  visit_float(static_cast<DType>(attributes.get<int64_t>("from")), [&]<typename Real>(Real) {
    const auto ensemble = std::make_shared<const TreeEnsemble<Real>>(Forest::from_attributes(attributes),
                                                                     static_cast<DType>(attributes.get<int64_t>("to")));
    step = [ensemble](Operands operands, const RunContext& context) { return ensemble->run(operands, context); };
  });
  return step;
}

}  // namespace

LibraryTable tree_steps() { return {{"tree_ensemble", make_tree_ensemble}}; }

}  // namespace symfuse::runtime
