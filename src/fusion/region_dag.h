#pragma once

#include <optional>
#include <set>
#include <vector>

namespace symfuse::fusion {

/// A directed acyclic graph whose vertices can be merged without making a cycle. It keeps a topological order, so a
/// check only searches between the two vertices.
class RegionDag {
 public:
  /// Edges must lead from a lower vertex to a higher one.
  explicit RegionDag(int vertex_count);
  void add_edge(int from, int to);

  /// The vertex that this one has been merged into.
  int find(int vertex);
  /// Whether no path between the two leads through a third.
  bool can_merge(int a, int b) const;
  /// Returns the one of the two that stands for both.
  int merge(int a, int b);
  /// Adds an edge in either direction of the present order, unless that makes a cycle.
  void try_to_order(int earlier, int later);
  int position(int vertex) const { return position_[vertex]; }

 private:
  /// What `start` reaches, going along or against the edges, that lies before `limit`; nothing if that leads to it.
  std::optional<std::vector<int>> between(int start, int limit, bool forward) const;
  /// For `first` before `last`: moves what `last` needs before the two, and what needs `first` after them. They keep
  /// their order unless `swapped`.
  void bring_together(int first, int last, bool swapped);

  std::vector<int> parent_;
  std::vector<int> position_;
  std::vector<std::set<int>> successors_;
  std::vector<std::set<int>> predecessors_;
};

}  // namespace symfuse::fusion
