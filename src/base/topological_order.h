#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace symfuse {

struct TopologicalOrder {
  std::vector<int> order;       // incomplete if there is a cycle
  std::optional<int> on_cycle;  // an item that needs itself
};

/// Orders items so that each follows all that it needs, in linear time and without recursion. Items that are in order
/// already stay as they are. Negative needs are ignored.
inline TopologicalOrder topological_order(const std::vector<std::vector<int>>& needs) {
  enum class State : uint8_t { Waiting, OnPath, Placed };
  std::vector<State> states(needs.size(), State::Waiting);
  std::vector<std::pair<int, size_t>> path;  // items, and how many of their needs are met
  TopologicalOrder result;
  const auto enter = [&](int item) {
    if (item < 0 || states[item] == State::Placed) return;
    if (states[item] == State::OnPath) result.on_cycle = item;
    states[item] = State::OnPath;
    path.emplace_back(item, 0);
  };
  for (size_t root = 0; root < needs.size() && !result.on_cycle; ++root) {
    for (enter(static_cast<int>(root)); !path.empty() && !result.on_cycle;) {
      auto& [item, met] = path.back();
      if (met < needs[item].size()) {
        enter(needs[item][met++]);
      } else {
        states[item] = State::Placed;
        result.order.push_back(item);
        path.pop_back();
      }
    }
  }
  return result;
}

}  // namespace symfuse
