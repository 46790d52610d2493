#include "fusion/region_dag.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/algorithm.h"

namespace symfuse::fusion {

RegionDag::RegionDag(int vertex_count)
    : parent_(iota_range(0, vertex_count)),
      position_(parent_),
      successors_(vertex_count),
      predecessors_(vertex_count) {}

void RegionDag::add_edge(int from, int to) {
  successors_[from].insert(to);
  predecessors_[to].insert(from);
}

int RegionDag::find(int vertex) {
  while (parent_[vertex] != vertex) {
    parent_[vertex] = parent_[parent_[vertex]];
    vertex = parent_[vertex];
  }
  return vertex;
}

std::optional<std::vector<int>> RegionDag::between(int start, int limit, bool forward) const {
  std::vector<int> found{start};
  std::unordered_set<int> seen;
  for (size_t next = 0; next < found.size(); ++next) {
    for (const int vertex : (forward ? successors_ : predecessors_)[found[next]]) {
      if (vertex == limit && next > 0) return std::nullopt;
      const bool inside = forward ? position_[vertex] < position_[limit] : position_[vertex] > position_[limit];
      if (inside && seen.insert(vertex).second) found.push_back(vertex);
    }
  }
  found.erase(found.begin());
  std::sort(found.begin(), found.end(), [&](int a, int b) { return position_[a] < position_[b]; });
  return found;
}

bool RegionDag::can_merge(int a, int b) const {
  if (position_[a] > position_[b]) std::swap(a, b);
  // A value with many readers is cheaper to approach from the reader's side.
  return (successors_[a].size() <= predecessors_[b].size() ? between(a, b, true) : between(b, a, false)).has_value();
}

void RegionDag::bring_together(int first, int last, bool swapped) {
  std::vector<int> moved = between(last, first, false).value_or(std::vector<int>());
  append(moved, swapped ? std::vector{last, first} : std::vector{first, last});
  append(moved, between(first, last, true).value_or(std::vector<int>()));
  auto positions = mapped(moved, [&](int vertex) { return position_[vertex]; });
  std::sort(positions.begin(), positions.end());
  for (size_t k = 0; k < moved.size(); ++k) position_[moved[k]] = positions[k];
}

void RegionDag::try_to_order(int earlier, int later) {
  if (earlier == later) return;
  if (position_[earlier] > position_[later]) {
    if (successors_[later].contains(earlier) || !can_merge(earlier, later)) return;
    bring_together(later, earlier, true);
  }
  add_edge(earlier, later);
}

int RegionDag::merge(int a, int b) {
  if (position_[a] > position_[b]) std::swap(a, b);
  bring_together(a, b, false);
  for (const int vertex : std::exchange(successors_[b], {})) {
    predecessors_[vertex].erase(b);
    add_edge(a, vertex);
  }
  for (const int vertex : std::exchange(predecessors_[b], {})) {
    successors_[vertex].erase(b);
    if (vertex != a) add_edge(vertex, a);
  }
  parent_[b] = a;
  return a;
}

}  // namespace symfuse::fusion
