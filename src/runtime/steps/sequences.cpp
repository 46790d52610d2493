// Steps on sequences of tensors. Nothing is known of their items before the run, so everything is checked here.
#include <numeric>

#include "base/algorithm.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"
#include "symfuse/map.h"

namespace symfuse::runtime {
namespace {

const Sequence& sequence_operand(Operands operands) {
  const auto* sequence = std::get_if<Sequence>(&operands.front());
  if (sequence == nullptr) fail(ErrorCode::InvalidArgument, "expected input 0 to be a sequence");
  if (holds_maps(operands.front())) fail(ErrorCode::InvalidArgument, "expected a sequence of tensors, but got maps");
  return *sequence;
}

Sequence owned_sequence(Operands operands) {
  return mapped(sequence_operand(operands), [](const Tensor& item) { return item.owned(); });
}

int64_t position_or(Operands operands, size_t k, int64_t fallback) {
  return k < operands.size() && !std::holds_alternative<std::monostate>(operands[k]) ? integer_at(operands, k)
                                                                                     : fallback;
}

void require_same_type(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    fail(ErrorCode::InvalidArgument, "a sequence cannot hold both {} and {}", to_string(a.dtype()),
         to_string(b.dtype()));
  }
}

Results construct(Operands operands, const RunContext& /*context*/) {
  return {mapped(iota_range(0, count_of(operands)), [&](int k) { return tensor_at(operands, k).owned(); })};
}

Results length(Operands operands, const RunContext& context) {
  const int64_t count = std::ssize(sequence_operand(operands));
  return {vector_of({&count, 1}, context).reshaped({})};
}

Results item_at(Operands operands, const RunContext& /*context*/) {
  const Sequence& items = sequence_operand(operands);
  return {items[checked_index(integer_at(operands, 1), std::ssize(items))].owned()};
}

Results insert(Operands operands, const RunContext& /*context*/) {
  Sequence items = owned_sequence(operands);
  const Tensor item = tensor_at(operands, 1).owned();
  if (!items.empty()) require_same_type(items.front(), item);
  const int64_t count = std::ssize(items);
  const int64_t position = position_or(operands, 2, count);
  items.insert(items.begin() + (position == count ? count : checked_index(position, count)), item);
  return {std::move(items)};
}

Results erase(Operands operands, const RunContext& /*context*/) {
  Sequence items = owned_sequence(operands);
  items.erase(items.begin() + checked_index(position_or(operands, 1, -1), std::ssize(items)));
  return {std::move(items)};
}

/// Copies between a part and its place in the whole, `start` slices along the axis.
void copy_part(const Tensor& whole, const Tensor& part, int64_t axis, int64_t start, bool into_whole) {
  if (part.element_count() == 0) return;
  const auto [outer, size, inner] = split_at(whole.shape(), axis);
  const int64_t count = part.element_count() / outer;
  for (int64_t row = 0; row < outer; ++row) {
    if (into_whole) {
      copy_elements(whole, (row * size + start) * inner, part, row * count, count);
    } else {
      copy_elements(part, row * count, whole, (row * size + start) * inner, count);
    }
  }
}

struct Concatenate {
  int64_t given_axis;
  bool stacks;
  explicit Concatenate(const Attributes& attributes)
      : given_axis(attributes.get<int64_t>("axis")), stacks(attributes.get<int64_t>("stacks") != 0) {}

  /// Beside an item with elements, one that adds nothing to the axis is left out, whatever its other sizes.
  Sequence present_items(const Sequence& items) const {
    const auto full = std::ranges::find_if(items, [](const Tensor& item) { return item.element_count() > 0; });
    if (stacks || full == items.end() || given_axis < -full->rank() || given_axis >= full->rank()) return items;
    const int64_t axis = checked_index(given_axis, full->rank());
    return filtered(items, [&](const Tensor& item) {
      return (item.rank() == full->rank() ? item.shape()[axis] : item.element_count()) > 0;
    });
  }

  Results operator()(Operands operands, const RunContext& context) const {
    if (sequence_operand(operands).empty()) fail(ErrorCode::InvalidArgument, "there is nothing to concatenate");
    const Sequence items = present_items(sequence_operand(operands));
    const Tensor& first = items.front();
    const int rank = first.rank() + (stacks ? 1 : 0);
    if (given_axis < -rank || given_axis >= rank) {
      fail(ErrorCode::InvalidArgument, "axis {} is out of range for rank {}", given_axis, rank);
    }
    const int64_t axis = checked_index(given_axis, rank);
    std::vector<int64_t> starts{0};
    for (const Tensor& item : items) {
      require_same_type(first, item);
      const bool fits = stacks || item.rank() != rank
                            ? item.shape() == first.shape()
                            : with_size(item.shape(), axis, 0) == with_size(first.shape(), axis, 0);
      int64_t end = 0;
      if (!fits || __builtin_add_overflow(starts.back(), stacks ? 1 : item.shape()[axis], &end)) {
        fail(ErrorCode::InvalidArgument, "cannot concatenate {} with {}", shape_text(first.shape()),
             shape_text(item.shape()));
      }
      starts.push_back(end);
    }
    std::vector<int64_t> shape = first.shape();
    if (stacks) shape.insert(shape.begin() + axis, 1);
    const Tensor whole = context.allocate(first.dtype(), with_size(shape, axis, starts.back()));
    for (size_t k = 0; k < items.size(); ++k) copy_part(whole, items[k], axis, starts[k], true);
    return {whole};
  }
};

struct Split {
  int64_t axis;
  bool keeps_axis;
  explicit Split(const Attributes& attributes)
      : axis(attributes.get<int64_t>("axis")), keeps_axis(attributes.get<int64_t>("keeps_axis") != 0) {}

  static std::vector<int64_t> lengths_of(const Tensor& split, int64_t size) {
    const auto given = split.elements<int64_t>();
    if (split.rank() == 0) {
      if (given[0] <= 0) fail(ErrorCode::InvalidArgument, "expected a positive split, but got {}", given[0]);
      std::vector<int64_t> lengths(size / given[0], given[0]);
      if (size % given[0] != 0) lengths.push_back(size % given[0]);
      return lengths;
    }
    const bool none_negative = all_of(given, [](int64_t length) { return length >= 0; });
    if (!none_negative || std::accumulate(given.begin(), given.end(), __int128{0}) != size) {
      fail(ErrorCode::InvalidArgument, "the lengths {} do not divide an axis of size {}", shape_text(given), size);
    }
    return {given.begin(), given.end()};
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor whole = tensor_at(operands, 0);
    std::vector<int64_t> without_axis = whole.shape();
    without_axis.erase(without_axis.begin() + axis);
    int64_t start = 0;
    return {mapped(lengths_of(tensor_at(operands, 1), whole.shape()[axis]), [&](int64_t length) {
      Tensor part = context.allocate(whole.dtype(), keeps_axis ? with_size(whole.shape(), axis, length) : without_axis);
      copy_part(whole, part, axis, start, false);
      start += length;
      return part;
    })};
  }
};

}  // namespace

LibraryTable sequence_steps() {
  return {
      {"sequence_at", make_step<item_at>},          {"sequence_concat", make_step<Concatenate>},
      {"sequence_construct", make_step<construct>}, {"sequence_erase", make_step<erase>},
      {"sequence_insert", make_step<insert>},       {"sequence_length", make_step<length>},
      {"sequence_split", make_step<Split>},
  };
}

}  // namespace symfuse::runtime
