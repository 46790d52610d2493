// Steps that choose or order elements by their values.
#include <algorithm>
#include <bit>
#include <cmath>
#include <string>

#include "base/algorithm.h"
#include "base/scalar.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

/// The positions of true bools or of strings that are not empty.
std::vector<int64_t> true_positions(const Tensor& mask) {
  std::vector<int64_t> positions;
  if (mask.dtype() == DType::String) {
    for (int64_t k = 0; k < mask.element_count(); ++k) {
      if (!mask.elements<std::string>()[k].empty()) positions.push_back(k);
    }
    return positions;
  }
  const auto flags = mask.elements<uint8_t>();
  // One spare entry lets the loop write without a branch.
  positions.resize(flags.size() - std::count(flags.begin(), flags.end(), 0) + 1);
  int64_t* next = positions.data();
  for (size_t k = 0; k < flags.size(); ++k) {
    *next = static_cast<int64_t>(k);
    next += flags[k] != 0 ? 1 : 0;
  }
  positions.pop_back();
  return positions;
}

Results non_zero(Operands operands, const RunContext& context) {
  const Tensor mask = tensor_at(operands, 0);
  auto positions = true_positions(mask);
  const int64_t count = std::ssize(positions);
  const Tensor result = context.allocate(DType::Int64, {mask.rank(), count});
  int64_t* coordinates = result.elements<int64_t>().data();
  for (int axis = mask.rank() - 1; axis > 0; --axis) {
    const int64_t size = mask.shape()[axis];
    // The positions ascend, so most lie in the row of the one before and need no division.
    for (int64_t k = 0, row = 0; k < count; ++k) {
      if (positions[k] - row * size >= size) row = positions[k] / size;
      coordinates[axis * count + k] = positions[k] - row * size;
      positions[k] = row;
    }
  }
  if (mask.rank() > 0) std::copy(positions.begin(), positions.end(), coordinates);
  return {result};
}

struct Compress {
  int64_t axis;
  explicit Compress(const Attributes& attributes) : axis(attributes.get<int64_t>("axis")) {}

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    auto positions = true_positions(tensor_at(operands, 1));
    // As in ONNX Runtime, a condition may be longer than the axis.
    std::erase_if(positions, [&](int64_t position) { return position >= x.shape()[axis]; });
    return {take_slices(x, axis, positions, context)};
  }
};

/// A gather of empty slices, whose indices no kernel would read. The operands are they, their bound and the result.
Results gather_nothing(Operands operands, const RunContext& context) {
  const Tensor indices = tensor_at(operands, 0);
  const int64_t bound = integer_at(operands, 1);
  for (const int64_t index : indices.elements<int64_t>()) checked_index(index, bound);
  const Tensor empty = tensor_at(operands, 2);
  return {context.allocate(empty.dtype(), empty.shape())};
}

/// An integer that is ordered as the number is. The two zeros are equal, and NaN is above everything.
template <typename T>
int64_t order_key(T number) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(number)) return INT64_MAX;
    const int64_t bits = float_bits(number);
    return bits < 0 ? -(bits & INT64_MAX) : bits;
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return static_cast<int64_t>(number) ^ INT64_MIN;
  } else {
    return number;
  }
}

/// The elements must be numeric.
void read_keys(const Tensor& tensor, std::span<int64_t> keys) {
  const DType dtype = tensor.dtype();
  if (compute_type(dtype) == dtype) {
    return visit_number(
        dtype, [&]<typename T>(T) { std::ranges::transform(tensor.elements<T>(), keys.begin(), order_key<T>); });
  }
  for (int64_t k = 0; k < std::ssize(keys); ++k) {
    keys[k] = order_key(scalar_to_double(load_scalar(tensor.data(), k, dtype), dtype));
  }
}

/// The same order for float16 or bfloat16, in as few bits.
std::vector<int16_t> half_keys(const Tensor& tensor) {
  const auto infinity = static_cast<int16_t>(encode_scalar(float_bits(INFINITY), tensor.dtype()));
  const auto* bits = static_cast<const int16_t*>(tensor.data());
  std::vector<int16_t> keys(tensor.element_count());
  std::transform(bits, bits + keys.size(), keys.begin(), [infinity](int16_t number) {
    const auto size = static_cast<int16_t>(number & INT16_MAX);
    return static_cast<int16_t>(size > infinity ? INT16_MAX : number < 0 ? -size : size);
  });
  return keys;
}

void require_ordered(DType dtype) {
  if (!is_numeric(dtype)) fail(ErrorCode::Unsupported, "{} elements cannot be ordered here", to_string(dtype));
}

std::vector<int64_t> all_keys(const Tensor& tensor) {
  std::vector<int64_t> keys(tensor.element_count());
  if (tensor.dtype() != DType::String) {
    require_ordered(tensor.dtype());
    read_keys(tensor, keys);
    return keys;
  }
  const auto strings = tensor.elements<std::string>();
  std::vector<std::string_view> sorted(strings.begin(), strings.end());
  std::sort(sorted.begin(), sorted.end());
  for (size_t k = 0; k < keys.size(); ++k) {
    keys[k] = std::lower_bound(sorted.begin(), sorted.end(), strings[k]) - sorted.begin();
  }
  return keys;
}

struct Unique {
  int64_t axis;
  bool sorted;
  explicit Unique(const Attributes& attributes)
      : axis(attributes.get<int64_t>("axis")), sorted(attributes.get<int64_t>("sorted") != 0) {}

  /// For each slice, the position of the first that equals it; and those first positions in the result's order.
  std::pair<std::vector<int64_t>, std::vector<int64_t>> group_slices(const Tensor& x) const {
    const AxisSplit split = split_at(x.shape(), axis);
    const auto keys = all_keys(x);
    const auto compare = [&](int64_t a, int64_t b) {
      for (size_t row = 0; row < keys.size(); row += split.size * split.inner) {
        const int64_t* left = &keys[row + a * split.inner];
        const auto [l, r] = std::mismatch(left, left + split.inner, &keys[row + b * split.inner]);
        if (l != left + split.inner) return *l < *r ? -1 : 1;
      }
      return 0;
    };
    // A hash table of first positions, so that only the distinct slices are sorted.
    constexpr uint64_t kSpreader = 0x9e3779b97f4a7c15;
    const int bits = std::bit_width(static_cast<uint64_t>(split.size)) + 1;
    std::vector<int64_t> table(size_t{1} << bits, -1);
    std::vector<int64_t> first_equal(split.size);
    std::vector<int64_t> firsts;
    for (int64_t position = 0; position < split.size; ++position) {
      uint64_t hash = 0;
      for (size_t row = 0; row < keys.size(); row += split.size * split.inner) {
        for (const int64_t key : std::span(keys).subspan(row + position * split.inner, split.inner)) {
          hash = (hash ^ key) * kSpreader;
          hash ^= hash >> 32;
        }
      }
      size_t slot = hash * kSpreader >> (64 - bits);
      while (table[slot] >= 0 && compare(table[slot], position) != 0) slot = (slot + 1) & (table.size() - 1);
      if (table[slot] < 0) firsts.push_back(table[slot] = position);
      first_equal[position] = table[slot];
    }
    if (sorted) std::sort(firsts.begin(), firsts.end(), [&](int64_t a, int64_t b) { return compare(a, b) < 0; });
    return {std::move(first_equal), std::move(firsts)};
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    auto [inverse, firsts] = group_slices(x);
    std::vector<int64_t> group_at(inverse.size());
    for (int64_t group = 0; group < std::ssize(firsts); ++group) group_at[firsts[group]] = group;
    std::vector<int64_t> counts(firsts.size());
    for (int64_t& entry : inverse) {
      entry = group_at[entry];
      ++counts[entry];
    }
    return {take_slices(x, axis, firsts, context), vector_of(firsts, context), vector_of(inverse, context),
            vector_of(counts, context)};
  }
};

struct TopK {
  /// A key and its position. The least pair wins, so equal elements keep their order.
  using Entry = std::pair<int64_t, int64_t>;
  static constexpr int kRun = 32;

  int64_t axis;
  bool largest;
  explicit TopK(const Attributes& attributes)
      : axis(attributes.get<int64_t>("axis")), largest(attributes.get<int64_t>("largest") != 0) {}

  /// Whether none of a run of neighbours can displace `worst`, which came before them. NaN makes it false.
  template <int Count, typename T>
  bool all_lose(const T* elements, T worst) const {
    int losers = 0;
    if (largest) {
      for (int k = 0; k < Count; ++k) losers += elements[k] <= worst ? 1 : 0;
    } else {
      for (int k = 0; k < Count; ++k) losers += elements[k] >= worst ? 1 : 0;
    }
    return losers == Count;
  }

  /// Leaves the best k in order in `best`, which has room for one more, for a k so small that each newcomer may move
  /// all the others.
  template <typename T>
  void insert_each(const T* elements, int64_t count, int64_t stride, int64_t k, Entry* best) const {
    const int64_t flip = largest ? -1 : 0;
    const auto insert = [&](int64_t at, int64_t place) {
      const int64_t key = order_key(elements[at * stride]) ^ flip;
      for (; place > 0 && key < best[place - 1].first; --place) best[place] = best[place - 1];
      best[place] = {key, at};
    };
    for (int64_t at = 0; at < k; ++at) insert(at, at);
    T worst = elements[best[k - 1].second * stride];
    for (int64_t first = k; first < count; first += kRun) {
      if (stride == 1 && first + kRun <= count && all_lose<kRun>(elements + first, worst)) continue;
      for (int64_t at = first; at < std::min(first + kRun, count); ++at) {
        if (all_lose<1>(elements + at * stride, worst)) continue;
        insert(at, k);
        worst = elements[best[k - 1].second * stride];
      }
    }
  }

  /// Leaves the best k in order at the front of `best`. Whenever that fills up, all but the best k are dropped, and
  /// the worst of those turns most later elements away, a run at a time.
  template <typename T>
  void select(const T* elements, int64_t count, int64_t stride, int64_t k, std::span<Entry> best) const {
    constexpr int64_t kMostInserted = 32;
    if (k <= kMostInserted) return insert_each(elements, count, stride, k, best.data());
    const int64_t flip = largest ? -1 : 0;
    auto end = best.begin();
    const auto keep_best = [&] {
      std::nth_element(best.begin(), best.begin() + k - 1, end);
      end = best.begin() + k;
      return best[k - 1];
    };
    Entry worst{INT64_MAX, -1};
    for (int64_t first = 0; first < count; first += kRun) {
      const bool is_whole_run = stride == 1 && first + kRun <= count;
      if (is_whole_run && worst.second >= 0 && all_lose<kRun>(elements + first, elements[worst.second])) continue;
      for (int64_t at = first; at < std::min(first + kRun, count); ++at) {
        if (worst.second >= 0 && all_lose<1>(elements + at * stride, elements[worst.second * stride])) continue;
        const int64_t key = order_key(elements[at * stride]) ^ flip;
        if (key > worst.first) continue;
        *end++ = {key, at};
        if (end == best.end()) worst = keep_best();
      }
    }
    keep_best();
    std::sort(best.begin(), end);
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    require_ordered(x.dtype());
    const int64_t k = integer_at(operands, 1);
    const AxisSplit split = split_at(x.shape(), axis);
    const Tensor values = context.allocate(x.dtype(), with_size(x.shape(), axis, k));
    const Tensor indices = context.allocate(DType::Int64, values.shape());
    if (values.element_count() == 0) return {values, indices};

    const int64_t rows = split.outer * split.inner;
    const int threads = threads_for(rows, 4 * split.size, context);
    const int64_t room = std::min(2 * k + 16, split.size + 1);
    const bool is_narrow = compute_type(x.dtype()) != x.dtype();
    const bool is_half = is_narrow && element_size(x.dtype()) == 2;
    const std::vector<int16_t> halves = is_half ? half_keys(x) : std::vector<int16_t>();
    const std::vector<int64_t> keys = is_narrow && !is_half ? all_keys(x) : std::vector<int64_t>();
    std::vector<Entry> all_best(threads * room);
    context.threads.for_each(rows, threads, [&](int64_t begin, int64_t end, int worker) {
      const auto best = std::span(all_best).subspan(worker * room, room);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t from = row / split.inner * split.size * split.inner + row % split.inner;
        const int64_t to = row / split.inner * k * split.inner + row % split.inner;
        const auto among = [&](const auto* elements) { select(elements + from, split.size, split.inner, k, best); };
        if (is_narrow) {
          is_half ? among(halves.data()) : among(keys.data());
        } else {
          visit_number(x.dtype(), [&]<typename T>(T) { among(x.elements<T>().data()); });
        }
        for (int64_t rank = 0; rank < k; ++rank) {
          indices.elements<int64_t>()[to + rank * split.inner] = best[rank].second;
          copy_elements(values, to + rank * split.inner, x, from + best[rank].second * split.inner, 1);
        }
      }
    });
    return {values, indices};
  }
};

}  // namespace

LibraryTable selection_steps() {
  return {
      {"compress", make_step<Compress>}, {"gather_nothing", make_step<gather_nothing>},
      {"non_zero", make_step<non_zero>}, {"top_k", make_step<TopK>},
      {"unique", make_step<Unique>},
  };
}

}  // namespace symfuse::runtime
