#include "operators/forest_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <unordered_set>

#include "base/scalar.h"
#include "operators/scores.h"

namespace symfuse::ops {
namespace {

/// In the order that TreeEnsemble numbers them.
enum class Mode : uint8_t { LessEqual, Less, GreaterEqual, Greater, Equal, NotEqual, Member, Leaf };
constexpr std::array<std::string_view, 8> kModeNames = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                                        "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};

/// So that the runtime's tables can have 32-bit positions.
constexpr size_t kMostEntries = size_t{1} << 27;
constexpr int64_t kMostTargets = int64_t{1} << 24;

/// A node as the file has it. A child is the position of another, or ~k for leaf k.
struct FileNode {
  Mode mode = Mode::Leaf;
  bool missing_is_true = false;
  int64_t feature = 0;
  std::span<const double> bounds;
  std::array<int64_t, 2> children = {-1, -1};  // if true, and if false
};

std::vector<double> doubles_of(const Context& c, std::string_view name) {
  if (!c.attributes().has(name)) return {};
  const auto& tensor = c.attributes().get<Tensor>(name);
  check(is_numeric(tensor.dtype()), "expected the attribute '{}' to hold numbers", name);
  std::vector<double> numbers(tensor.element_count());
  for (int64_t k = 0; k < tensor.element_count(); ++k) {
    numbers[k] = scalar_to_double(load_scalar(tensor.data(), k, tensor.dtype()), tensor.dtype());
  }
  return numbers;
}

/// Reads lists that must be as long as the first.
class EqualLists {
 public:
  EqualLists(const Context& c, std::string first)
      : c_(c), first_(std::move(first)), size_(list_or_empty<int64_t>(c, first_).size()) {
    if (size_ > kMostEntries)
      fail(ErrorCode::Unsupported, "'{}' is over the limit of {} entries", first_, kMostEntries);
  }

  int64_t size() const { return static_cast<int64_t>(size_); }

  template <typename List>
  List checked(const std::string& name, List list) const {
    check(list.size() == size_, "the attribute '{}' has {} entries, but '{}' has {}", name, list.size(), first_, size_);
    return list;
  }
  std::span<const int64_t> integers(const std::string& name) const {
    return checked(name, list_or_empty<int64_t>(c_, name));
  }
  std::span<const int64_t> integers_or_none(const std::string& name) const {
    return list_or_empty<int64_t>(c_, name).empty() ? std::span<const int64_t>() : integers(name);
  }

 private:
  const Context& c_;
  std::string first_;
  size_t size_;
};

/// Puts the branches in order, children first, and gives them the forest's three tests.
class BranchWriter {
 public:
  BranchWriter(const std::vector<FileNode>& nodes, std::function<std::string(int64_t)> name_of, Forest& forest)
      : nodes_(nodes), name_of_(std::move(name_of)), forest_(forest), places_(nodes.size(), kUnseen) {}

  void check_features(const Context& c, const Expr& width) const {
    int64_t widest = -1;
    for (int64_t k = 0; k < std::ssize(nodes_); ++k) {
      if (nodes_[k].mode == Mode::Leaf) continue;
      const int64_t feature = nodes_[k].feature;
      if (feature < 0 || feature >= INT32_MAX)
        fail(ErrorCode::InvalidGraph, "{} reads feature {}", name_of_(k), feature);
      if (widest < 0 || feature > nodes_[widest].feature) widest = k;
    }
    if (widest < 0) return;
    const int64_t feature = nodes_[widest].feature;
    const std::string reading = format("{} reads feature {}", name_of_(widest), feature);
    check(width.constant().value_or(INT64_MAX) > feature, "{}, but the input has only {}", reading,
          width.constant().value_or(0));
    c.env().require(sym::less(feature, width), reading + ", which the input must have");
  }

  void write(const std::vector<int64_t>& roots) {
    parent_counts_.resize(nodes_.size());
    const auto count = [&](int64_t child) { child >= 0 ? ++parent_counts_[child] : 0; };
    std::ranges::for_each(roots, count);
    for (const FileNode& node : nodes_) std::ranges::for_each(node.children, count);
    for (const int64_t root : roots) visit(root, true);
    forest_.roots = mapped(roots, [&](int64_t root) { return place_of(root); });
    for (int64_t k = 0; k < std::ssize(nodes_); ++k) {
      if (nodes_[k].mode != Mode::Leaf) visit(k, false);
    }
  }

 private:
  static constexpr int64_t kUnseen = -1, kOpen = -2;

  int64_t place_of(int64_t child) const { return child < 0 ? child : places_[child]; }

  /// What no root reaches is only searched for cycles.
  void visit(int64_t start, bool is_reached) {
    if (start < 0 || places_[start] != kUnseen) return;
    stack_.push_back(start);
    while (!stack_.empty()) {
      const int64_t k = stack_.back();
      if (places_[k] == kUnseen) {
        places_[k] = kOpen;
        for (const int64_t child : nodes_[k].children) {
          if (child < 0 || places_[child] >= 0) continue;
          if (places_[child] == kOpen) fail(ErrorCode::InvalidGraph, "{} lies on a cycle", name_of_(child));
          stack_.push_back(child);
        }
        continue;
      }
      if (places_[k] == kOpen) places_[k] = is_reached ? add(nodes_[k]) : 0;
      stack_.pop_back();
    }
  }

  int64_t add(const FileNode& node) {
    const bool is_order = node.mode < Mode::Equal;
    // An order never holds against NaN, and so is a set without members.
    const bool is_set = !is_order || std::isnan(node.bounds[0]);
    const bool is_reversed = node.mode == Mode::NotEqual || (!is_set && node.mode >= Mode::GreaterEqual);
    const bool missing_is_true = (node.missing_is_true || node.mode == Mode::NotEqual) != is_reversed;
    const int64_t if_true = place_of(node.children[is_reversed ? 1 : 0]);
    const int64_t otherwise = node.children[is_reversed ? 0 : 1];
    std::ranges::copy_if(node.bounds, std::back_inserter(forest_.bounds), [](double x) { return !std::isnan(x); });

    // Converters write a set as a chain of tests for equality.
    const int64_t last = std::ssize(forest_.features) - 1;
    if (is_set && otherwise >= 0 && places_[otherwise] == last && parent_counts_[otherwise] == 1 &&
        forest_.tests[last] == Forest::Among && forest_.features[last] == node.feature &&
        forest_.if_true[last] == if_true) {
      forest_.missing_is_true[last] |= missing_is_true ? 1 : 0;
      forest_.first_bounds.back() = std::ssize(forest_.bounds);
      return last;
    }
    const bool takes_bound = node.mode == Mode::LessEqual || node.mode == Mode::Greater;
    forest_.features.push_back(node.feature);
    forest_.tests.push_back(is_set ? Forest::Among : (takes_bound ? Forest::AtMost : Forest::Below));
    forest_.if_true.push_back(if_true);
    forest_.if_false.push_back(place_of(otherwise));
    forest_.missing_is_true.push_back(missing_is_true ? 1 : 0);
    forest_.first_bounds.push_back(std::ssize(forest_.bounds));
    return last + 1;
  }

  const std::vector<FileNode>& nodes_;
  std::function<std::string(int64_t)> name_of_;
  Forest& forest_;
  std::vector<int64_t> places_;
  std::vector<int> parent_counts_;
  std::vector<int64_t> stack_;
};

/// Finds the position of a node from its id and its tree's.
class NodeIndex {
 public:
  NodeIndex(std::span<const int64_t> trees, std::span<const int64_t> ids)
      : trees_(trees), ids_(ids), sorted_(ids.size()) {
    std::iota(sorted_.begin(), sorted_.end(), 0);
    const auto key = [&](int64_t k) { return key_at(k); };
    if (!std::ranges::is_sorted(sorted_, {}, key)) std::ranges::sort(sorted_, {}, key);
    const auto twice = std::ranges::adjacent_find(sorted_, {}, key);
    if (twice != sorted_.end()) fail(ErrorCode::InvalidGraph, "{} is listed twice", name_of(*twice));
  }

  /// -1 if there is none. As a rule the ids of a tree count up, so a search starts from the last find.
  int64_t find(int64_t tree, int64_t id) {
    if (sorted_.empty()) return -1;
    const std::pair wanted(tree, id);
    const uint64_t guess = last_ + (static_cast<uint64_t>(id) - static_cast<uint64_t>(ids_[sorted_[last_]]));
    if (guess < sorted_.size() && key_at(sorted_[guess]) == wanted) return sorted_[last_ = guess];
    const auto found = std::ranges::lower_bound(sorted_, wanted, {}, [&](int64_t k) { return key_at(k); });
    if (found == sorted_.end() || key_at(*found) != wanted) return -1;
    last_ = found - sorted_.begin();
    return *found;
  }

  std::string name_of(int64_t k) const { return format("node {} of tree {}", ids_[k], trees_[k]); }

 private:
  std::pair<int64_t, int64_t> key_at(int64_t k) const { return {trees_[k], ids_[k]}; }

  std::span<const int64_t> trees_, ids_;
  std::vector<int64_t> sorted_;
  uint64_t last_ = 0;
};

Forest empty_forest(int64_t target_count) {
  check(target_count > 0 && target_count <= kMostTargets, "expected from 1 to {} targets, but got {}", kMostTargets,
        target_count);
  Forest forest;
  forest.base_values.resize(target_count);
  return forest;
}

/// Sorts the votes by leaf. `references` has ~k at the position of leaf k. As in ONNX Runtime, a branch has no vote.
void read_votes(const Context& c, const std::string& prefix, NodeIndex& index, const std::vector<int64_t>& references,
                int64_t leaf_count, Forest& forest) {
  const EqualLists votes(c, prefix + "_ids");
  const auto targets = votes.integers(prefix + "_ids");
  const auto trees = votes.integers(prefix + "_treeids");
  const auto ids = votes.integers(prefix + "_nodeids");
  const auto weights = votes.checked(prefix + "_weights", floats_or_tensor(c, prefix + "_weights"));
  std::vector<int64_t> leaves(votes.size());
  forest.first_votes.assign(leaf_count + 1, 0);
  for (int64_t k = 0; k < votes.size(); ++k) {
    const int64_t node = index.find(trees[k], ids[k]);
    check(node >= 0, "node {} of tree {} has a weight, but does not exist", ids[k], trees[k]);
    check(targets[k] >= 0 && targets[k] < std::ssize(forest.base_values),
          "node {} of tree {} has a weight for {} {}, but there are only {}", ids[k], trees[k], prefix, targets[k],
          forest.base_values.size());
    leaves[k] = ~references[node];
    if (leaves[k] >= 0) ++forest.first_votes[leaves[k]];
  }
  std::partial_sum(forest.first_votes.begin(), forest.first_votes.end(), forest.first_votes.begin());
  forest.targets.resize(forest.first_votes.back());
  forest.weights.resize(forest.first_votes.back());
  for (int64_t k = votes.size(); k-- > 0;) {
    if (leaves[k] < 0) continue;
    const int64_t place = --forest.first_votes[leaves[k]];
    forest.targets[place] = targets[k];
    forest.weights[place] = weights[k];
  }
}

}  // namespace

std::vector<double> floats_or_tensor(const Context& c, const std::string& name) {
  const auto floats = list_or_empty<double>(c, name);
  std::vector<double> doubles = doubles_of(c, name + "_as_tensor");
  check(floats.empty() || doubles.empty(), "expected only one of the attributes '{0}' and '{0}_as_tensor'", name);
  append(doubles, floats);
  return doubles;
}

Forest read_listed_forest(const Context& c, const std::string& prefix, int64_t target_count, const Expr& width) {
  const EqualLists lists(c, "nodes_nodeids");
  const auto trees = lists.integers("nodes_treeids");
  const auto features = lists.integers("nodes_featureids");
  const std::array children = {lists.integers("nodes_truenodeids"), lists.integers("nodes_falsenodeids")};
  const auto missing = lists.integers_or_none("nodes_missing_value_tracks_true");
  const auto modes = lists.checked("nodes_modes", list_or_empty<std::string>(c, "nodes_modes"));
  const auto bounds = lists.checked("nodes_values", floats_or_tensor(c, "nodes_values"));
  NodeIndex index(trees, lists.integers("nodes_nodeids"));

  std::vector<FileNode> nodes(lists.size());
  std::vector<int64_t> references(lists.size());
  int64_t leaf_count = 0;
  for (int64_t k = 0; k < lists.size(); ++k) {
    const int mode = index_of(kModeNames, modes[k]);
    if (mode < 0 || static_cast<Mode>(mode) == Mode::Member) {
      fail(ErrorCode::InvalidGraph, "{} has the unknown mode '{}'", index.name_of(k), modes[k]);
    }
    nodes[k] = {static_cast<Mode>(mode), !missing.empty() && missing[k] != 0, features[k], {&bounds[k], 1}};
    references[k] = nodes[k].mode == Mode::Leaf ? ~leaf_count++ : k;
  }
  std::vector<uint8_t> has_parent(lists.size());
  for (int64_t k = 0; k < lists.size(); ++k) {
    for (int side = 0; side < 2 && nodes[k].mode != Mode::Leaf; ++side) {
      const int64_t child = index.find(trees[k], children[side][k]);
      if (child < 0) {
        fail(ErrorCode::InvalidGraph, "{} has the child {}, which does not exist", index.name_of(k), children[side][k]);
      }
      has_parent[child] = 1;
      nodes[k].children[side] = references[child];
    }
  }
  std::vector<int64_t> roots;
  std::unordered_set<int64_t> rooted;
  for (int64_t k = 0; k < lists.size(); ++k) {
    if (has_parent[k] == 0 && rooted.insert(trees[k]).second) roots.push_back(references[k]);
  }

  Forest forest = empty_forest(target_count);
  BranchWriter writer(nodes, [&](int64_t k) { return index.name_of(k); }, forest);
  writer.write(roots);
  writer.check_features(c, width);
  read_votes(c, prefix, index, references, leaf_count, forest);
  return forest;
}

Forest read_indexed_forest(const Context& c, int64_t target_count, const Expr& width) {
  Forest forest = empty_forest(target_count);
  const EqualLists leaves(c, "leaf_targetids");
  append(forest.targets, leaves.integers("leaf_targetids"));
  forest.weights = leaves.checked("leaf_weights", doubles_of(c, "leaf_weights"));
  for (int64_t k = 0; k < leaves.size(); ++k) {
    check(forest.targets[k] >= 0 && forest.targets[k] < target_count,
          "leaf {} has a weight for target {}, but there are only {}", k, forest.targets[k], target_count);
    forest.first_votes.push_back(k + 1);
  }

  const EqualLists lists(c, "nodes_featureids");
  const auto features = lists.integers("nodes_featureids");
  const std::array children = {lists.integers("nodes_truenodeids"), lists.integers("nodes_falsenodeids")};
  const std::array are_leaves = {lists.integers("nodes_trueleafs"), lists.integers("nodes_falseleafs")};
  const auto missing = lists.integers_or_none("nodes_missing_value_tracks_true");
  const auto modes = lists.checked("nodes_modes", doubles_of(c, "nodes_modes"));
  const auto bounds = lists.checked("nodes_splits", doubles_of(c, "nodes_splits"));
  const auto members = doubles_of(c, "membership_values");
  auto next_set = members.begin();

  std::vector<FileNode> nodes(lists.size());
  for (int64_t k = 0; k < lists.size(); ++k) {
    check(modes[k] >= 0 && modes[k] < static_cast<int>(Mode::Leaf), "tree node {} has the unknown mode {}", k,
          modes[k]);
    FileNode& node = nodes[k];
    node = {static_cast<Mode>(modes[k]), !missing.empty() && missing[k] != 0, features[k], {&bounds[k], 1}};
    if (node.mode == Mode::Member) {
      check(next_set != members.end(), "tree node {} has no set in the attribute 'membership_values'", k);
      const auto end = std::find_if(next_set, members.end(), [](double x) { return std::isnan(x); });
      node.bounds = {next_set, end};
      next_set = end == members.end() ? end : end + 1;
    }
    for (int side = 0; side < 2; ++side) {
      const int64_t child = children[side][k];
      const bool is_leaf = are_leaves[side][k] != 0;
      check(child >= 0 && child < (is_leaf ? leaves.size() : lists.size()),
            "tree node {} has the {} {}, which does not exist", k, is_leaf ? "leaf" : "child", child);
      node.children[side] = is_leaf ? ~child : child;
    }
  }
  const auto roots = c.ints_or("tree_roots");
  for (const int64_t root : roots) check(root >= 0 && root < lists.size(), "the root {} does not exist", root);
  BranchWriter writer(nodes, [](int64_t k) { return format("tree node {}", k); }, forest);
  writer.write(roots);
  writer.check_features(c, width);
  return forest;
}

}  // namespace symfuse::ops
