// Operators that pick parts of a tensor or extend it.
#include <utility>

#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

/// The axes that a node's lists of `count` items apply to: those given, or else the first ones.
std::vector<int> listed_axes(const Context& c, int count, int input) {
  const int rank = c.input(0).rank();
  const auto axes = axes_of(c, rank, input).value_or(iota_range(0, std::min(count, rank)));
  check(count_of(axes) == count, "expected {} distinct axes, but there are {}", count, axes.size());
  return axes;
}

/// A start, end or step, brought within [-size - 1, size + 1] if it could overflow. Beyond that all values act alike.
Expr tamed(sym::ShapeEnv& env, const Expr& number, const Expr& size) {
  // Exporters write "no limit" as one of several large numbers.
  constexpr int64_t kLarge = 999'999'999;
  const auto [low, high] = number.range();
  if (low >= kLarge && env.decide(sym::less(size, std::min(low, sym::kSizeRange.high + 1)))) return size + 1;
  if (high <= -kLarge && env.decide(sym::less(size, -std::max(high, -sym::kSizeRange.high - 1)))) return -size - 1;
  const Expr floored = low == INT64_MIN ? sym::max(number, -size - 1) : number;
  return high == INT64_MAX && number.as_atom() != nullptr ? sym::min(floored, size + 1) : floored;
}

Value slice_axis(Value x, int axis, const Expr& start, Expr end, const Expr& given_step) {
  sym::ShapeEnv& env = x.builder().env();
  const auto nonnegative = [&](const Expr& number) { return env.decide(sym::less_equal(0, number)); };
  env.require(sym::not_equal(given_step, 0), "a step cannot be 0");
  // Kernels are much faster for knowing that a step is 1.
  env.decide(sym::equal(given_step, 1));
  const bool forward = nonnegative(given_step);
  // As in ONNX Runtime, the largest integers mean "to the end" in either direction.
  if (!forward && (env.decide(sym::equal(end, INT64_MAX)) || env.decide(sym::equal(end, INT32_MAX)))) end = -INT64_MAX;
  // Nothing, if the sign keeps changing.
  const auto counts_from_front = [&](const Expr& bound) {
    return env.is_unsettled(bound) ? env.known(sym::less_equal(0, bound)) : std::optional(nonnegative(bound));
  };
  const std::optional<bool> start_from_front = counts_from_front(start);
  const std::optional<bool> end_from_front = counts_from_front(end);
  const Expr size = x.size(axis);
  const auto bounded = [&](const Expr& number) { return tamed(env, env.simplify(number), size); };
  const Expr step = bounded(given_step);
  const auto from_either_side = [&](const Expr& bound) { return bound + size * sym::clamp(-bound, 0, 1); };
  // A bound is clamped only on the side where the slice is not empty anyway, which keeps the expressions simple.
  Expr first = bounded(start);
  if (!start_from_front.has_value()) first = sym::max(from_either_side(first), 0);
  if (start_from_front == false) first = size - sym::min(-first, size);
  Expr last = bounded(end);
  if (!end_from_front.has_value()) last = from_either_side(last);
  if (end_from_front == false) last += size;
  if (forward) {
    last = sym::min(last, size);
  } else {
    first = sym::min(start == -1 ? size : first, size - 1);
    last = sym::max(last, -1);
  }
  const Expr span = sym::max(forward ? last - first : first - last, 0);
  return slice(x, axis, first, sym::ceil_div(span, forward ? step : -step), step);
}

Values slice_axes(Context& c) {
  const auto starts = integers(c, "starts", 1);
  const auto ends = integers(c, "ends", 2);
  if (!starts || !ends) fail(ErrorCode::InvalidGraph, "the starts or ends are missing");
  const auto steps = integers(c, "steps", 4).value_or(std::vector<Expr>(starts->size(), 1));
  check(ends->size() == starts->size() && steps.size() == starts->size(),
        "there are {} starts, {} ends and {} steps, but they must be equally many", starts->size(), ends->size(),
        steps.size());
  const auto axes = listed_axes(c, count_of(*starts), 3);
  Value x = c.input(0);
  for (size_t k = 0; k < axes.size(); ++k) x = slice_axis(x, axes[k], (*starts)[k], (*ends)[k], steps[k]);
  return {x};
}

Shape part_sizes(const Context& c, const Expr& total) {
  const int count = c.output_count();
  check(count > 0 && c.int_or("num_outputs", count) == count, "num_outputs must be the number of outputs, {}", count);
  if (const auto given = integers(c, "split", 1); given && !given->empty()) {
    check(count_of(*given) == count, "expected a size for each of {} outputs, but got {}", count, given->size());
    return *given;
  }
  if (c.opset() < 18) {
    Shape sizes(count, divide_evenly(c.env(), total, count, "the axis must split into equal parts"));
    return sizes;
  }
  Shape sizes(count, sym::ceil_div(total, count));
  sizes.back() = total - sizes.back() * (count - 1);
  return sizes;
}

Values split(Context& c) {
  const Value x = c.input(0);
  const int axis = x.axis(c.int_or("axis", 0));
  return split_into(x, axis, part_sizes(c, x.size(axis)));
}

/// Element `at` of the result is element `at - before` of x, or else the fill.
Value shifted(Value x, const Shape& shape, const Shape& before, Value fill) {
  const auto source_index = [&](Index at) {
    for (size_t k = 0; k < at.size(); ++k) at[k] = at[k] - before[k];
    return at;
  };
  return x.builder().padded_view(x, shape, source_index, fill);
}

/// Pads with the tensor's own elements. A negative pad crops, and does so first.
Value extend_axis(Value x, int axis, const Expr& pad_before, const Expr& pad_after, std::string_view mode) {
  if (pad_before == 0 && pad_after == 0) return x;
  sym::ShapeEnv& env = x.builder().env();
  x = slice(x, axis, -sym::min(pad_before, 0), x.size(axis) + sym::min(pad_before, 0) + sym::min(pad_after, 0));
  const Expr before = sym::max(pad_before, 0);
  const Expr after = sym::max(pad_after, 0);
  env.require(sym::less_equal(sym::min(before + after, 1), x.size(axis)), "an empty axis has nothing to pad with");
  Shape shape = x.shape();
  const Expr size = shape[axis];
  shape[axis] += before + after;
  // Along the last axis, remainders would have to be gathered.
  if (mode == "wrap" && axis == x.rank() - 1 && env.decide(sym::less_equal(sym::max(before, after), size)))
    return x.builder().concat({slice(x, axis, size - before, before), x, slice(x, axis, 0, after)}, axis);
  const auto source = [&](const Expr& at) {
    if (mode == "edge") return sym::clamp(at, 0, size - 1);
    if (mode == "wrap") return sym::mod(at, size);
    const Expr period = 2 * size - 2;
    const bool reflects_once = env.decide(sym::less(sym::max(before, after), size));
    const Expr phase = reflects_once ? sym::max(at, -at) : sym::mod(at, sym::max(period, 1));
    return sym::min(phase, period - phase);
  };
  return x.builder().view(x, shape, [&](Index at) {
    at[axis] = source(at[axis] - before);
    return at;
  });
}

Values pad(Context& c) {
  Value x = c.input(0);
  const auto pads = integers(c, "pads", 1);
  if (!pads) fail(ErrorCode::InvalidGraph, "the pads are missing");
  const auto axes = axes_of(c, x.rank(), 3).value_or(iota_range(0, x.rank()));
  const size_t count = axes.size();
  check(pads->size() == 2 * count, "expected {} pads for {} axes, but got {}", 2 * count, count, pads->size());
  const std::string_view mode = choice(c, "mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") {
    for (size_t k = 0; k < count; ++k) x = extend_axis(x, axes[k], (*pads)[k], (*pads)[count + k], mode);
    return {x};
  }
  Shape shape = x.shape();
  Shape before(shape.size());
  for (size_t k = 0; k < count; ++k) {
    before[axes[k]] = (*pads)[k];
    shape[axes[k]] += (*pads)[k] + (*pads)[count + k];
  }
  const bool has_fill = c.has_input(2) && c.input(2).element_count() != 0;
  return {shifted(x, shape, before, has_fill ? as_scalar(c.input(2), "the fill") : like(x, c.float_or("value", 0)))};
}

Values center_crop_pad(Context& c) {
  const Value x = c.input(0);
  const Shape sizes = integers(c, 1);
  const auto axes = listed_axes(c, count_of(sizes), -1);
  Shape shape = x.shape();
  Shape before(shape.size());
  for (size_t k = 0; k < axes.size(); ++k) {
    const Expr growth = sizes[k] - shape[axes[k]];
    before[axes[k]] = sym::floor_div(sym::max(growth, 0), 2) - sym::floor_div(sym::max(-growth, 0), 2);
    shape[axes[k]] = sizes[k];
  }
  return {shifted(x, shape, before, like(x, 0))};
}

int axis_attribute(const Context& c, std::string_view name, int fallback) {
  return c.input(0).axis(c.int_or(name, fallback));
}

/// Whether the indices are known to be in range. `take` guards that of a single one.
bool are_inside(const Context& c, Value indices, const Expr& bound) {
  if (indices.element_count().constant().value_or(INT64_MAX) > prim::Builder::kFoldLimit) return false;
  const auto known = c.builder.elements(indices);
  const auto holds = [&](const auto& condition) {
    return indices.element_count() == 1 ? c.env().holds_for_hints(condition) : c.env().proves(condition);
  };
  return known && all_of(*known, [&](const Expr& index) {
           return holds(sym::less_equal(-bound, index)) && holds(sym::less(index, bound));
         });
}

Values gather(Context& c) {
  const int axis = axis_attribute(c, "axis", 0);
  const Value result = take(c.input(0), c.input(1), axis);
  Shape slice_shape = c.input(0).shape();
  const Expr bound = std::exchange(slice_shape[axis], 1);
  const auto has_slices = sym::less(0, sym::product(slice_shape));
  if (c.env().proves(has_slices) || are_inside(c, c.input(1), bound) || c.env().decide(has_slices)) return {result};
  const Values operands{cast(c.input(1), DType::Int64), c.builder.size_scalar(bound), result};
  return c.builder.call("gather_nothing", {}, operands, {{result.dtype(), result.shape()}});
}

Values gather_elements(Context& c) { return {take_along(c.input(0), c.input(1), axis_attribute(c, "axis", 0))}; }

Values gather_tuples(Context& c) {
  const Shape source = c.input(0).shape();
  const Value tuples = c.input(1);
  const int rank = count_of(source);
  const int64_t given_batch = c.int_or("batch_dims", 0);
  check(given_batch >= 0 && given_batch < std::min(rank, tuples.rank()),
        "batch_dims is {}, but must be below the ranks {} and {}", given_batch, rank, tuples.rank());
  const int batch = static_cast<int>(given_batch);
  const int64_t given_length = c.env().specialize(tuples.size(-1));
  check(given_length <= rank - batch, "an index has {} components, but only {} axes", given_length, rank - batch);
  const int length = static_cast<int>(given_length);
  const int outer = tuples.rank() - 1;
  const Shape tables = sub_shape(source, 0, batch);
  const Shape items = sub_shape(tuples.shape(), 0, batch);
  const bool is_paired = sym::product(tables) != 1 && all_of(iota_range(0, batch), [&](int k) {
                           return c.env().decide(sym::equal(tables[k], items[k]));
                         });
  // As in ONNX Runtime, each of fewer tables serves equally many consecutive items.
  const Expr share = is_paired ? 1
                               : divide_evenly(c.env(), sym::product(items), sym::product(tables),
                                               "the batch axes of the data must fit those of the indices");
  Shape shape = sub_shape(tuples.shape(), 0, outer);
  Shape aligned = shape;
  append(shape, sub_shape(source, batch + length, rank));
  aligned.resize(shape.size(), 1);
  const auto indices = mapped(iota_range(0, length), [&](int k) { return reshape(slice(tuples, -1, k, 1), aligned); });
  const auto source_index = [&](const Index& at, const Index& picked) {
    Index index = sub_shape(at, 0, batch);
    if (!is_paired) {
      const Expr item = sym::linear_offset(index, sym::dense_strides(items));
      const Expr table = sym::product(tables) == 1 ? 0 : sym::floor_div(item, sym::max(share, 1));
      index = sym::reshape_index({&table, 1}, {sym::product(tables)}, tables);
    }
    append(index, picked);
    append(index, sub_shape(at, outer, count_of(at)));
    return index;
  };
  return {c.builder.gather(c.input(0), shape, indices, sub_shape(source, batch, batch + length), source_index)};
}

Values reverse_sequence(Context& c) {
  const Value x = c.input(0);
  const int batch = axis_attribute(c, "batch_axis", 1);
  const int time = axis_attribute(c, "time_axis", 0);
  check(batch != time, "the batch and time axes must differ");
  const Value given = with_shape(c.input(1), {x.size(batch)}, "the lengths");
  const Value lengths = with_trailing_ones(refusing_negatives(given, x.size(time) + 1), x.rank() - batch);
  const Value step = positions(c.builder, x.shape(), time);
  return {take_along(x, broadcast_to(select(step < lengths, lengths - 1.0 - step, step), x.shape()), time)};
}

}  // namespace

Table indexing_operators() {
  return {
      {"CenterCropPad", center_crop_pad, 2, {"axes"}, {1}, MovesElements},
      {"Gather", gather, 2, {"axis"}, {}, SizeArithmetic | Picks | MovesElements, FusionKind::Gather},
      {"GatherElements", gather_elements, 2, {"axis"}, {}, SizeArithmetic | MovesElements},
      {"GatherND", gather_tuples, 2, {since(12, "batch_dims")}, {}, MovesElements},
      {"Pad", pad, 4, {"mode", {"pads", 2, 10}, before(11, "value")}, {1, 3}, SizeArithmetic | MovesElements},
      {"ReverseSequence", reverse_sequence, 2, {"batch_axis", "time_axis"}, {}, MovesElements},
      {"Slice",
       slice_axes,
       5,
       {before(10, "axes"), before(10, "ends"), before(10, "starts")},
       {1, 2, 3, 4},
       SizeArithmetic | Picks | MovesElements,
       FusionKind::Slice},
      {"Split",
       split,
       2,
       {"axis", since(18, "num_outputs"), before(13, "split")},
       {1},
       SizeArithmetic | MovesElements,
       FusionKind::Split},
  };
}

}  // namespace symfuse::ops
