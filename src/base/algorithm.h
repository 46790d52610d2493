#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <vector>

namespace symfuse {

template <typename Items>
int count_of(const Items& items) {
  return static_cast<int>(std::size(items));
}

/// The position of the first equal item, or -1.
template <typename Items, typename Item>
int index_of(const Items& items, const Item& item) {
  const auto found = std::find(std::begin(items), std::end(items), item);
  return found == std::end(items) ? -1 : static_cast<int>(found - std::begin(items));
}

template <typename Items, typename Item>
bool contains(const Items& items, const Item& item) {
  return index_of(items, item) >= 0;
}

/// Appends the item unless it is there already; returns its position.
template <typename Item>
int add_unique(std::vector<Item>& items, const Item& item) {
  const int found = index_of(items, item);
  if (found >= 0) return found;
  items.push_back(item);
  return count_of(items) - 1;
}

template <typename Item, typename More>
void append(std::vector<Item>& items, const More& more) {
  items.insert(items.end(), std::begin(more), std::end(more));
}

template <typename Items, typename Test>
bool any_of(const Items& items, Test test) {
  return std::any_of(std::begin(items), std::end(items), test);
}

template <typename Items, typename Test>
bool all_of(const Items& items, Test test) {
  return std::all_of(std::begin(items), std::end(items), test);
}

template <typename Items, typename Function>
auto mapped(const Items& items, Function function) {
  std::vector<std::decay_t<decltype(function(*std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(function(item));
  return results;
}

template <typename Item, typename Test>
std::vector<Item> filtered(const std::vector<Item>& items, Test keep) {
  std::vector<Item> kept;
  std::copy_if(items.begin(), items.end(), std::back_inserter(kept), keep);
  return kept;
}

/// first, first + 1, ..., last - 1.
inline std::vector<int> iota_range(int first, int last) {
  std::vector<int> numbers(std::max(last - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Folds a value into a hash. The result is the same in every process.
constexpr uint64_t mix_hash(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL + 0x632be59bd9b4e019ULL;
  return hash ^ (hash >> 29);
}

}  // namespace symfuse
