#include "runtime/steps/tree_tables.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>
#include <unordered_map>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::runtime::trees {
namespace {

constexpr int kLabelCount = 256;
constexpr int kNoTarget = -2;

constexpr uint32_t four_times(int byte) { return static_cast<uint8_t>(byte) * 0x01010101U; }

template <typename Real>
class TableMaker {
 public:
  explicit TableMaker(const Forest& forest) : forest_(forest) {}

  Tables<Real> make() && {
    add_leaves();
    const auto items_of_branches = add_branches();
    tables_.nodes.reserve(children_of(count_of(items_)) + forest_.roots.size() + 1);
    for (const Item& item : items_) {
      if (item.is_leaf()) continue;
      add_node(item.low);
      add_node(item.high);
    }
    std::vector<Planted> trees;
    for (const int64_t root : forest_.roots) trees.push_back(plant(root < 0 ? ~root : items_of_branches[root]));
    rank_moves();
    form_teams(trees);
    return std::move(tables_);
  }

 private:
  using Key = KeyOf<Real>;
  static constexpr Key kGreatestKey = std::numeric_limits<Key>::max();

  /// A leaf, or a test with one threshold. The leaves come first, and a test after its children.
  struct Item {
    Key threshold = kGreatestKey;
    int column = -1;
    int low = 0, high = 0;
    uint32_t first_vote = 0;
    int depth = 0;
    int target = kNoTarget;      // of all the votes below it
    int first_test = INT32_MAX;  // of itself and all below it

    bool is_leaf() const { return column < 0; }
  };

  struct Planted {
    Tree tree;
    bool can_be_swept;
    int target, depth;
  };

  static int common_target(int a, int b) {
    if (a == kNoTarget || b == kNoTarget) return std::max(a, b);
    return a == b ? a : kMixedTargets;
  }

  /// The last leaf is one more, without a vote.
  void add_leaves() {
    const bool adds = forest_.aggregate == Forest::Sum || forest_.aggregate == Forest::Average;
    tables_.no_vote = adds ? 0 : std::numeric_limits<double>::quiet_NaN();
    std::vector<Vote>& votes = tables_.votes;
    votes.push_back({tables_.no_vote});
    leaf_count_ = count_of(forest_.first_votes);
    items_.reserve(leaf_count_ + forest_.features.size());
    items_.resize(leaf_count_);
    for (int leaf = 0; leaf + 1 < leaf_count_; ++leaf) {
      const size_t first = votes.size();
      for (int64_t k = forest_.first_votes[leaf]; k < forest_.first_votes[leaf + 1]; ++k) {
        if (adds && forest_.weights[k] == 0) continue;
        votes.push_back({forest_.weights[k], static_cast<int32_t>(forest_.targets[k]), false});
      }
      if (votes.size() == first) continue;
      votes.back().is_last = true;
      items_[leaf].first_vote = first;
      items_[leaf].target = adds && votes.size() == first + 1 ? votes.back().target : kMixedTargets;
    }
  }

  int column_of(int64_t feature, bool nan_is_high) {
    const auto [entry, is_new] = columns_.try_emplace(feature * 2 + (nan_is_high ? 1 : 0), count_of(tables_.columns));
    if (is_new) tables_.columns.push_back({feature, nan_is_high ? kGreatestKey : 0});
    return entry->second;
  }

  /// The greatest key of a number that is at most the bound, or that is below it.
  static Key last_key(double bound, bool is_included) {
    const auto nearest = static_cast<Real>(bound);
    return key_of(nearest) - (nearest > bound || (nearest == bound && !is_included) ? 1 : 0);
  }

  int add_test(int column, Key threshold, int low, int high) {
    if (low == high) return low;
    if (items_.size() > INT32_MAX / 2) fail(ErrorCode::Unsupported, "the trees have too many tests");
    items_.push_back({threshold, column, low, high, 0, 1 + std::max(items_[low].depth, items_[high].depth),
                      common_target(items_[low].target, items_[high].target),
                      std::min({count_of(items_), items_[low].first_test, items_[high].first_test})});
    return count_of(items_) - 1;
  }

  /// A binary search. Keys up to the first edge lead to `outer`, and each edge changes between that and `inner`.
  int add_search(int column, std::span<const Key> edges, int outer, int inner) {
    if (edges.empty()) return outer;
    const size_t middle = edges.size() / 2;
    const int low = add_search(column, edges.first(middle), outer, inner);
    if (middle % 2 == 0) std::swap(outer, inner);
    return add_test(column, edges[middle], low, add_search(column, edges.subspan(middle + 1), outer, inner));
  }

  int add_set(int64_t branch, int if_true, int if_false) {
    std::vector<Key> members;
    for (int64_t k = forest_.first_bounds[branch]; k < forest_.first_bounds[branch + 1]; ++k) {
      const Key key = last_key(forest_.bounds[k], true);
      if (key != last_key(forest_.bounds[k], false)) members.push_back(key);
    }
    std::ranges::sort(members);
    std::vector<Key> edges;
    for (const Key member : members) {
      if (edges.empty() || edges.back() != member) append(edges, std::array<Key, 2>{member - 1, member});
    }
    if (forest_.missing_is_true[branch] != 0) edges.push_back(key_of(std::numeric_limits<Real>::infinity()));
    return add_search(column_of(forest_.features[branch], true), edges, if_false, if_true);
  }

  std::vector<int> add_branches() {
    std::vector<int> made;
    const auto item_of = [&](int64_t child) { return child < 0 ? static_cast<int>(~child) : made[child]; };
    for (int64_t k = 0; k < std::ssize(forest_.features); ++k) {
      const int if_true = item_of(forest_.if_true[k]);
      const int if_false = item_of(forest_.if_false[k]);
      if (forest_.tests[k] == Forest::Among) {
        made.push_back(add_set(k, if_true, if_false));
        continue;
      }
      const Key threshold = last_key(forest_.bounds[forest_.first_bounds[k]], forest_.tests[k] == Forest::AtMost);
      made.push_back(
          add_test(column_of(forest_.features[k], forest_.missing_is_true[k] == 0), threshold, if_true, if_false));
    }
    return made;
  }

  /// The first nodes are the children of each test in turn. A shared child is there for each of its parents.
  uint32_t children_of(int test) const { return static_cast<uint32_t>(test - leaf_count_) * 2; }

  uint32_t add_node(int id) {
    const Item& item = items_[id];
    const auto place = static_cast<uint32_t>(tables_.nodes.size());
    if (item.is_leaf()) {
      tables_.nodes.push_back({.next = place, .first_vote = item.first_vote});
    } else {
      tables_.nodes.push_back({item.threshold, static_cast<uint32_t>(item.column), children_of(id)});
    }
    return place;
  }

  /// The tests of a tree, parents first, as far as labels might suffice for them.
  std::vector<int> tests_below(int root) {
    std::vector<int> tests;
    const auto reach = [&](int id) {
      if (!items_[id].is_leaf() && std::exchange(marks_[id], tree_count_) != tree_count_) tests.push_back(id);
    };
    reach(root);
    for (size_t k = 0; k < tests.size() && tests.size() < kLabelCount; ++k) {
      reach(items_[tests[k]].low);
      reach(items_[tests[k]].high);
    }
    std::ranges::sort(tests, std::greater());
    return tests;
  }

  /// The rows that a test leaves behind keep their label, unless their child has got another from another parent.
  void add_sweep(int root, const std::vector<int>& tests) {
    const size_t first_label = tables_.label_votes.size();
    const auto give = [&](int id, int label) {
      marks_[id] = -tree_count_;
      labels_[id] = label;
      tables_.label_votes[first_label + label] = items_[id].first_vote;
    };
    const auto has_label = [&](int id) { return marks_[id] == -tree_count_; };
    const auto label_of = [&](int id) {
      if (has_label(id)) return labels_[id];
      tables_.label_votes.push_back(0);
      give(id, static_cast<int>(tables_.label_votes.size() - first_label) - 1);
      return labels_[id];
    };
    label_of(root);
    for (const int id : tests) {
      const Item& test = items_[id];
      const uint32_t from = four_times(labels_[id]);
      ranked_moves_.emplace_back(tables_.moves.size(), id);
      tables_.moves.push_back({.from = from, .to = four_times(label_of(test.high))});
      if (has_label(test.low)) {
        tables_.moves.push_back({0, four_times(kLowestRank - 1), from, four_times(labels_[test.low])});
      } else {
        give(test.low, labels_[id]);
      }
    }
  }

  Planted plant(int root) {
    ++tree_count_;
    marks_.resize(items_.size());
    labels_.resize(items_.size());
    Tree tree{.root = add_node(root),
              .first_move = static_cast<uint32_t>(tables_.moves.size()),
              .first_label = static_cast<uint32_t>(tables_.label_votes.size())};
    if (!items_[root].is_leaf()) {
      tree.first_node = children_of(items_[root].first_test);
      tree.end_node = children_of(root + 1);
    }
    const std::vector<int> tests = tests_below(root);
    // Trees that share their nodes would each get a copy of them.
    const bool can_be_swept = tests.size() < kLabelCount && tables_.moves.size() < 4 * items_.size();
    if (can_be_swept) add_sweep(root, tests);
    tree.end_move = tables_.moves.size();
    const int target = items_[root].target == kNoTarget ? kMixedTargets : items_[root].target;
    return {tree, can_be_swept, target, items_[root].depth};
  }

  void rank_moves() {
    for (const auto& [move, id] : ranked_moves_)
      tables_.columns[items_[id].column].cuts.push_back(items_[id].threshold);
    for (auto& column : tables_.columns) {
      std::ranges::sort(column.cuts);
      column.cuts.erase(std::unique(column.cuts.begin(), column.cuts.end()), column.cuts.end());
      column.first_plane = tables_.plane_count;
      column.plane_count = static_cast<int>(ceil_div(count_of(column.cuts), kCutsInPlane));
      tables_.plane_count += column.plane_count;
    }
    if (tables_.plane_count > INT32_MAX / kSweptRows) fail(ErrorCode::Unsupported, "the trees read too many features");
    for (const auto& [move, id] : ranked_moves_) {
      const auto& column = tables_.columns[items_[id].column];
      const auto cut = std::ranges::lower_bound(column.cuts, items_[id].threshold) - column.cuts.begin();
      tables_.moves[move].plane_offset = (column.first_plane + cut / kCutsInPlane) * kSweptRows;
      tables_.moves[move].rank = four_times(static_cast<int>(cut % kCutsInPlane) + kLowestRank);
    }
    for (auto& column : tables_.columns) column.cuts = as_search_tree(column.cuts);
  }

  static std::vector<Key> as_search_tree(const std::vector<Key>& sorted) {
    std::vector<Key> tree(std::bit_ceil(sorted.size() + 1), kGreatestKey);
    for (size_t place = 1; place <= sorted.size(); ++place) {
      tree[(tree.size() + place) >> (std::countr_zero(place) + 1)] = sorted[place - 1];
    }
    return tree;
  }

  void form_teams(std::vector<Planted>& trees) {
    const Tree idle{.root = add_node(leaf_count_ - 1),
                    .first_label = static_cast<uint32_t>(tables_.label_votes.size())};
    tables_.label_votes.push_back(0);
    tables_.label_weights = mapped(tables_.label_votes, [&](uint32_t vote) { return tables_.votes[vote].weight; });
    std::ranges::sort(trees, {},
                      [](const Planted& t) { return std::tuple(t.can_be_swept, t.target, t.depth, t.tree.root); });
    std::vector<Team>& teams = tables_.teams;
    for (const Planted& planted : trees) {
      if (teams.empty() || teams.back().size == kLanes || teams.back().target != planted.target ||
          teams.back().can_be_swept != planted.can_be_swept) {
        teams.push_back({.target = planted.target, .can_be_swept = planted.can_be_swept});
        teams.back().trees.fill(idle);
      }
      teams.back().trees[teams.back().size++] = planted.tree;
      teams.back().depth = planted.depth;
    }
  }

  const Forest& forest_;
  Tables<Real> tables_;
  std::vector<Item> items_;
  int leaf_count_ = 0;
  std::unordered_map<int64_t, int> columns_;
  int tree_count_ = 0;
  /// For each item: the number of the last tree that reached it, negated once that has labelled it; and that label.
  std::vector<int> marks_, labels_;
  std::vector<std::pair<size_t, int>> ranked_moves_;  // with their tests
};

}  // namespace

template <typename Real>
Tables<Real> make_tables(const Forest& forest) {
  return TableMaker<Real>(forest).make();
}

template Tables<float> make_tables(const Forest&);
template Tables<double> make_tables(const Forest&);

}  // namespace symfuse::runtime::trees
