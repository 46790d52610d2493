// Operators that write some elements of a tensor, and keep the rest.
#include "operators/families.h"
#include "operators/formulas.h"
#include "operators/window.h"

namespace symfuse::ops {
namespace {

using prim::UpdateSite;

/// The mean of each element and its updates, which for integers rounds down.
Value scatter_mean(Value data, Value updates, const UpdateSite& site) {
  prim::Builder& builder = data.builder();
  const auto total = [&](const auto& part) { return builder.update(part(data), part(updates), site, ScalarOp::Add); };
  const Value count = total([&](Value x) { return filled(builder, x.shape(), 1, DType::Int64); });
  if (is_float(data.dtype())) {
    const Value sum = total([](Value x) { return convert(x, DType::Float64); });
    return convert(sum / convert(count, DType::Float64), data.dtype());
  }
  // Long division of the sums of the halves, which cannot overflow.
  constexpr double kHalf = 0x1p32;
  const DType wide = is_signed(data.dtype()) ? DType::Int64 : DType::UInt64;
  const Value high = total([&](Value x) { return cast(map(ScalarOp::ShiftRight, cast(x, wide), 32.0), DType::Int64); });
  const Value low = total([&](Value x) { return map(ScalarOp::And, cast(x, DType::Int64), kHalf - 1); });
  const Value carried = map(ScalarOp::Mod, high, count);
  return cast((high - carried) / count * kHalf + (carried * kHalf + low) / count, data.dtype());
}

Values scatter(const Context& c, const UpdateSite& site) {
  const Value data = c.input(0);
  const Value updates = c.input(2);
  const DType dtype = data.dtype();
  check(is_integer(c.input(1).dtype()), "expected integer indices, but got {}", to_string(c.input(1).dtype()));
  check(dtype == updates.dtype(), "expected {} updates, but got {}", to_string(dtype), to_string(updates.dtype()));
  const std::string_view reduction = choice(c, "reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "none") return {c.builder.update(data, updates, site)};
  if (reduction == "mean") {
    check(dtype != DType::Bool, "a mean is not defined on bool");
    return {scatter_mean(data, updates, site)};
  }
  std::optional<ScalarOp> combine = scalar_op_from_name(reduction);
  if (dtype == DType::Bool) combine = reduction == "add" || reduction == "max" ? ScalarOp::Or : ScalarOp::And;
  // A narrow sum or product is rounded once, at the end.
  const DType held = reduction == "add" || reduction == "mul" ? compute_type(dtype) : dtype;
  return {convert(c.builder.update(cast(data, held), cast(updates, held), site, combine), dtype)};
}

Values scatter_elements(Context& c) {
  const Value data = c.input(0);
  const int axis = data.axis(c.int_or("axis", 0));
  const Value indices = with_rank(c.input(1), data.rank(), "the indices");
  with_shape(c.input(2), indices.shape(), "the updates");
  for (int k = 0; k < data.rank(); ++k) {
    if (k == axis) continue;
    c.env().require(sym::less_equal(indices.size(k), data.size(k)),
                    format("the indices must not be longer than the data along axis {}", k));
  }
  const auto index = [&](Index at, const Index& picked) {
    at[axis] = picked[0];
    return at;
  };
  return scatter(c, {{indices}, {data.size(axis)}, index});
}

Values scatter_tuples(Context& c) {
  const Value data = c.input(0);
  const Value tuples = c.input(1);
  const int64_t given_length = c.env().specialize(tuples.size(-1));
  check(given_length <= data.rank(), "the indices have {} coordinates, but the data has rank {}", given_length,
        data.rank());
  const int length = static_cast<int>(given_length);
  const int outer = tuples.rank() - 1;
  const Shape list = sub_shape(tuples.shape(), 0, outer);
  const Value updates =
      with_shape(c.input(2), joined({list, sub_shape(data.shape(), length, data.rank())}), "the updates");
  const auto indices = mapped(iota_range(0, length), [&](int k) {
    return with_trailing_ones(reshape(slice(tuples, -1, k, 1), list), updates.rank());
  });
  const auto index = [&](const Index& at, const Index& picked) {
    return joined({picked, sub_shape(at, outer, count_of(at))});
  };
  return scatter(c, {indices, sub_shape(data.shape(), 0, length), index});
}

Values tensor_scatter(Context& c) {
  const Value cache = c.input(0);
  const int axis = cache.axis(c.int_or("axis", -2));
  check(axis > 0, "the axis cannot be the batch axis");
  Shape part = cache.shape();
  const Expr capacity = part[axis];
  const Expr count = part[axis] = with_rank(c.input(1), cache.rank(), "the update").size(axis);
  const Value update = with_shape(c.input(1), part, "the update");
  c.env().require(sym::less_equal(count, capacity), "the update must fit in the cache");
  if (!c.has_input(2))
    return {c.builder.update(cache, update, {.index = [](const Index& at, const Index& /*picked*/) { return at; }})};

  const bool wraps = choice(c, "mode", {"linear", "circular"}) == "circular";
  const Value given = convert(with_shape(c.input(2), {part[0]}, "the write indices"), DType::Int64);
  const Expr bound = wraps ? capacity : capacity - count + 1;
  const Value starts =
      wraps ? map(ScalarOp::Mod, given, c.builder.size_scalar(capacity)) : refusing_negatives(given, bound);
  const auto index = [&](Index at, const Index& picked) {
    at[axis] = wraps ? sym::mod(picked[0] + at[axis], capacity) : picked[0] + at[axis];
    return at;
  };
  return {c.builder.update(cache, update, {{with_trailing_ones(starts, cache.rank())}, {bound}, index})};
}

}  // namespace

Table scatter_operators() {
  return {
      {"Scatter", scatter_elements, 3, {"axis"}, {}, MovesElements},
      {"ScatterElements", scatter_elements, 3, {"axis", since(16, "reduction")}, {}, MovesElements},
      {"ScatterND", scatter_tuples, 3, {since(16, "reduction")}, {}, MovesElements},
      {"TensorScatter", tensor_scatter, 3, {"axis", "mode"}, {}, MovesElements},
  };
}

}  // namespace symfuse::ops
