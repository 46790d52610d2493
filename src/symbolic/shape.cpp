// Index arithmetic over symbolic shapes.
#include "base/algorithm.h"
#include "symbolic/expr.h"

namespace symfuse::sym {
namespace {

/// The ends of the shortest runs of dimensions, from `i` and `j` on, that hold equally many elements.
std::pair<size_t, size_t> matching_runs(const Shape& from, size_t i, const Shape& to, size_t j) {
  Expr left = 1;
  for (size_t from_end = i; from_end < from.size();) {
    left *= from[from_end++];
    Expr right = 1;
    for (size_t to_end = j; to_end < to.size();) {
      right *= to[to_end++];
      if (left == right) return {from_end, to_end};
    }
  }
  return {from.size(), to.size()};
}

}  // namespace

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t k = shape.size(); k-- > 1;) strides[k - 1] = strides[k] * shape[k];
  return strides;
}

Expr linear_offset(std::span<const Expr> index, std::span<const Expr> strides) {
  Expr offset;
  for (size_t k = 0; k < index.size(); ++k) offset += index[k] * strides[k];
  return recombine(offset);
}

std::vector<Expr> identity_index(const Shape& shape) {
  std::vector<Expr> index(shape.size());
  for (int k = 0; k < count_of(shape); ++k) {
    if (shape[k] != 1) index[k] = Expr::axis(k, shape[k]);
  }
  return index;
}

std::vector<Expr> reshape_index(std::span<const Expr> index, const Shape& from, const Shape& to) {
  std::vector<Expr> result(to.size());
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (from[i] == 1 || to[j] == 1) {
      ++(from[i] == 1 ? i : j);
      continue;
    }
    const auto [from_end, to_end] = matching_runs(from, i, to, j);
    Expr flat;
    for (; i < from_end; ++i) flat = flat * from[i] + index[i];
    flat = recombine(flat);
    Expr stride = 1;
    for (size_t k = to_end; k-- > j;) {
      result[k] = k == j ? floor_div(flat, stride) : mod(floor_div(flat, stride), to[k]);
      stride *= to[k];
    }
    j = to_end;
  }
  return result;
}

std::optional<std::vector<int64_t>> static_shape(const Shape& shape) {
  if (!all_of(shape, [](const Expr& size) { return size.is_constant(); })) return std::nullopt;
  return mapped(shape, [](const Expr& size) { return size.constant_term(); });
}

}  // namespace symfuse::sym
