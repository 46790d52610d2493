#include "operators/formulas.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>

namespace symfuse::ops {

Value gelu(Value x) { return x * 0.5 * (map(ScalarOp::Erf, x * (1 / std::numbers::sqrt2)) + 1.0); }

Value tanh_gelu(Value x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer steps and does not cancel for negative u.
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(x * (x * x * (slope * 0.044715) + slope));
}

Value log_of_sum(Value terms, const std::vector<int>& axes) {
  const Value is_one = equal(terms, 1.0);
  const Value ones = sum(select(is_one, terms, 0.0), axes);
  const Value rest = sum(select(is_one, 0.0, terms), axes);
  return select(ones > 0.0, map(ScalarOp::Log1p, rest + (ones - 1.0)), log(rest));
}

Value with_trailing_ones(Value x, int rank) {
  Shape shape = x.shape();
  check(count_of(shape) <= rank, "cannot broadcast rank {} to rank {}", shape.size(), rank);
  shape.resize(rank, 1);
  return reshape(x, shape);
}

Value positions(prim::Builder& builder, const Shape& shape, int axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return builder.iota(line, [&](const Index& position) { return position[axis]; });
}

Value split_axis(Value x, int axis, const Expr& outer, const Expr& inner) {
  axis = x.axis(axis);
  Shape shape = x.shape();
  x.builder().env().require(sym::equal(shape[axis], outer * inner), format("axis {} must divide evenly", axis));
  shape[axis] = inner;
  shape.insert(shape.begin() + axis, outer);
  return reshape(x, shape);
}

Value merge_axes(Value x, int first) {
  first = x.axis(first);
  Shape shape = x.shape();
  shape[first] *= x.size(first + 1);
  shape.erase(shape.begin() + first + 1);
  return reshape(x, shape);
}

Value take_along(Value data, Value indices, int axis) {
  axis = data.axis(axis);
  const Shape shape = with_rank(indices, data.rank(), "the indices").shape();
  for (int k = 0; k < count_of(shape); ++k) {
    if (k == axis) continue;
    data.builder().env().require(sym::less_equal(shape[k], data.size(k)),
                                 format("the indices cannot be longer than the data in axis {}", k));
  }
  return data.builder().gather(data, shape, {indices}, {data.size(axis)}, [&](Index position, const Index& picked) {
    position[axis] = picked[0];
    return position;
  });
}

Value refusing_negatives(Value indices, const Expr& bound) {
  check(is_integer(indices.dtype()), "expected integer indices, but got {}", to_string(indices.dtype()));
  const Value wide = convert(indices, DType::Int64);
  return select(wide < 0.0, indices.builder().size_scalar(bound), wide);
}

Value concat_present(const Values& parts, int64_t axis) {
  check(!parts.empty() && all_of(parts, [](Value part) { return bool(part); }), "a part to concatenate is missing");
  prim::Builder& builder = parts.front().builder();
  sym::ShapeEnv& env = builder.env();
  const auto has_elements = [](Value part) { return sym::less(0, part.element_count()); };
  const auto say_in_shape = [&](Value part) {
    const bool extends_axis = axis >= -part.rank() && axis < part.rank() && env.hint(part.size(axis)) > 0;
    return std::tuple(env.holds_for_hints(has_elements(part)), part.rank(), extends_axis);
  };
  const Value model = std::ranges::max(parts, {}, say_in_shape);
  const int along = model.axis(axis);
  Values kept;
  for (const Value part : parts) {
    const bool has_rank = part.rank() == model.rank();
    Shape fitting = model.shape();
    fitting[along] = has_rank ? part.size(along) : part.element_count();
    const auto same = [&](int k) { return sym::equal(part.size(k), fitting[k]); };
    const auto axes = iota_range(0, model.rank());
    // Neither it nor its place in the result has elements.
    const auto is_void = sym::equal(part.element_count() + sym::product(fitting), 0);
    if (has_rank && all_of(axes, [&](int k) { return env.holds_for_hints(same(k)); })) {
      for (const int k : axes) env.decide(same(k));
      kept.push_back(part);
    } else if (env.holds_for_hints(is_void) && env.decide(is_void)) {
      // The parts disagree, so the result's shape depends on why the model was chosen.
      if (!env.decide(has_elements(model))) {
        for (const Value other : parts) {
          env.decide(has_elements(other));
          if (other.rank() == model.rank()) env.decide(sym::less(0, other.size(along)));
        }
      }
      kept.push_back(filled(builder, fitting, 0, part.dtype()));
    } else {
      kept.push_back(part);  // for the builder to refuse
    }
  }
  return builder.concat(kept, axis);
}

Values split_into(Value x, int axis, const Shape& sizes) {
  sym::ShapeEnv& env = x.builder().env();
  Shape starts{0};
  for (const Expr& size : sizes) {
    env.require(sym::less_equal(0, size), "the size of a part cannot be negative");
    starts.push_back(starts.back() + size);
  }
  env.require(sym::equal(starts.back(), x.size(axis)), "the parts must add up to the size of the axis");
  return mapped(iota_range(0, count_of(sizes)), [&](int k) { return slice(x, axis, starts[k], sizes[k]); });
}

Value pad_end(Value x, int axis, const Expr& size, double fill) {
  Shape shape = x.shape();
  shape[x.axis(axis)] = size;
  return x.builder().padded_view(x, shape, [](const Index& at) { return at; }, like(x, fill));
}

Standardized standardize(Value x, const std::vector<int>& axes, double epsilon, bool centred) {
  const Value average = centred ? mean(x, axes) : Value();
  const Value deviation = centred ? x - average : x;
  const Value inverse = 1.0 / sqrt(mean(deviation * deviation, axes) + epsilon);
  return {deviation * inverse, average, inverse};
}

}  // namespace symfuse::ops
