#include "primitives/algebra.h"

#include <algorithm>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::prim {

Value transpose(Value a, const std::vector<int>& order) {
  const auto axes = iota_range(0, a.rank());
  if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
    fail(ErrorCode::InvalidGraph, "[{}] is no permutation of {} axes", join(order), a.rank());
  }
  return a.builder().view(a, mapped(order, [&](int axis) { return a.size(axis); }), [&](const Index& position) {
    return mapped(axes, [&](int axis) { return position[index_of(order, axis)]; });
  });
}

Value swap_axes(Value a, int first, int second) {
  auto order = iota_range(0, a.rank());
  std::swap(order[a.axis(first)], order[a.axis(second)]);
  return transpose(a, order);
}

Value slice(Value a, int axis, const Expr& start, const Expr& count, const Expr& step) {
  axis = a.axis(axis);
  Shape shape = a.shape();
  shape[axis] = count;
  return a.builder().view(a, shape, [&](Index position) {
    position[axis] = start + position[axis] * step;
    return position;
  });
}

Value unsqueeze(Value a, int axis) {
  Shape shape = a.shape();
  const int rank = count_of(shape) + 1;
  if (axis < -rank || axis >= rank) fail(ErrorCode::InvalidGraph, "axis {} is out of range for rank {}", axis, rank);
  shape.insert(shape.begin() + (axis < 0 ? axis + rank : axis), 1);
  return reshape(a, shape);
}

Value arange(Builder& builder, const Expr& count) {
  return builder.iota({count}, [](const Index& position) { return position[0]; });
}

Value take(Value data, Value indices, int axis) {
  axis = data.axis(axis);
  Builder& builder = data.builder();
  const Shape source = data.shape();
  const int picked_rank = indices.rank();
  Shape shape(source.begin(), source.begin() + axis);
  append(shape, indices.shape());
  shape.insert(shape.end(), source.begin() + axis + 1, source.end());
  const auto around = [&](const Index& position, const Expr& picked) {
    Index index(position.begin(), position.begin() + axis);
    index.push_back(picked);
    index.insert(index.end(), position.begin() + axis + picked_rank, position.end());
    return index;
  };

  // One index that is known from the sizes is a slice.
  const auto known =
      is_integer(indices.dtype()) && indices.element_count() == 1 ? builder.elements(indices) : std::nullopt;
  if (known && indices.dtype() != DType::UInt64) {
    const Expr index = known->front();
    sym::ShapeEnv& env = builder.env();
    const bool inside = env.hint(index) >= -env.hint(source[axis]) && env.hint(index) < env.hint(source[axis]);
    if (inside && env.decide(sym::less_equal(-source[axis], index)) && env.decide(sym::less(index, source[axis]))) {
      const Expr from_start = env.decide(sym::less_equal(0, index)) ? index : index + source[axis];
      return builder.view(data, shape, [&](const Index& position) { return around(position, from_start); });
    }
  }
  Shape aligned = indices.shape();
  aligned.resize(shape.size() - axis, 1);
  return builder.gather(data, shape, {reshape(indices, aligned)}, {source[axis]},
                        [&](const Index& position, const Index& picked) { return around(position, picked[0]); });
}

namespace {

/// The sum may not fit the type, though the mean does. It is truncated.
Value mean_of_integers(Value a, const std::vector<int>& axes, bool keep_axes, const Expr& count) {
  if (info(a.dtype()).bits < 64) {
    return cast(sum(cast(a, DType::Int64), axes, keep_axes) / a.builder().size_scalar(count), a.dtype());
  }
  const Value divisor = a.builder().size_scalar(count, a.dtype());
  const Value remainders = sum(map(ScalarOp::Rem, a, divisor), axes, keep_axes);
  const Value whole = sum(a / divisor, axes, keep_axes) + remainders / divisor;
  const Value rest = map(ScalarOp::Rem, remainders, divisor);
  return select((whole > 0.0) & (rest < 0.0), whole - 1.0, select((whole < 0.0) & (rest > 0.0), whole + 1.0, whole));
}

}  // namespace

Value mean(Value a, const std::vector<int>& axes, bool keep_axes) {
  std::vector<int> distinct;
  for (const int axis : axes) add_unique(distinct, a.axis(axis));
  const Expr count = sym::max(sym::product(mapped(distinct, [&](int axis) { return a.size(axis); })), 1);
  if (is_integer(a.dtype())) return mean_of_integers(a, distinct, keep_axes, count);
  return sum(a, distinct, keep_axes) / a.builder().size_scalar(count, a.dtype());
}

Value softmax(Value a, const std::vector<int>& axes) {
  const Value weights = exp(a - reduce_max(a, axes));
  return weights * (1.0 / sum(weights, axes));
}

Value matmul(Value a, Value b, Contraction kind) {
  if (a.rank() == 0 || b.rank() == 0)
    fail(ErrorCode::InvalidGraph, "a matrix product needs operands of rank 1 or more");
  Builder& builder = a.builder();
  builder.env().require(sym::equal(a.size(-1), b.size(b.rank() == 1 ? 0 : -2)), "the inner sizes must agree");
  if (b.rank() == 1) return builder.contract(a, b, 1, kind);
  const Value columns = swap_axes(b, -1, -2);
  if (a.rank() == 1) return builder.contract(a, columns, 1, kind);
  return builder.contract(unsqueeze(a, -2), unsqueeze(columns, -3), 1, kind);
}

}  // namespace symfuse::prim
