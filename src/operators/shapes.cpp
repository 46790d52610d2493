// Operators that read shapes, rearrange whole tensors, or make tensors from sizes.
#include <algorithm>
#include <utility>

#include <limits>

#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

Values identity(Context& c) { return {c.input(0)}; }

Values shape_of(Context& c) {
  const Shape shape = c.input(0).shape();
  const int64_t rank = count_of(shape);
  const auto bound = [&](int64_t at) {
    return static_cast<int>(std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank));
  };
  const int first = bound(c.int_or("start", 0));
  return {c.builder.sizes(sub_shape(shape, first, std::max(first, bound(c.int_or("end", rank)))))};
}

Values size_of(Context& c) { return {c.builder.size_scalar(c.input(0).element_count())}; }

Values reshape_to_target(Context& c) {
  sym::ShapeEnv& env = c.env();
  Shape target = c.opset() < 5 ? integers(c, "shape", -1).value_or(Shape()) : integers(c, 1);
  // Axes that keep their size leave both products, so that -1 has a value even when one of them is empty.
  Shape source = c.input(0).shape();
  Expr given = 1;
  int inferred = -1;
  const bool zero_copies = !c.flag("allowzero");
  for (int k = 0; k < count_of(target); ++k) {
    Expr& size = target[k] = env.simplify(target[k]);
    const bool has_own = k < count_of(source);
    if (has_own && size == env.simplify(source[k])) {
      source[k] = 1;
    } else if (env.decide(sym::less_equal(zero_copies ? 1 : 0, size))) {
      given *= size;
    } else if (zero_copies && env.decide(sym::equal(size, 0))) {
      if (!has_own) fail(ErrorCode::InvalidArgument, "the target has 0 at position {}, past the input's rank", k);
      size = std::exchange(source[k], 1);
    } else {
      env.require(sym::equal(size, -1), "the only negative size in a target is -1");
      if (inferred >= 0) fail(ErrorCode::InvalidArgument, "the target has more than one size of -1");
      inferred = k;
    }
  }
  if (inferred >= 0) {
    target[inferred] = divide_evenly(env, env.simplify(sym::product(source)), env.simplify(given),
                                     "the sizes beside -1 must divide the element count");
  }
  return {reshape(c.input(0), target)};
}

Values flatten(Context& c) {
  const Shape shape = c.input(0).shape();
  const int rank = count_of(shape);
  const int64_t given = c.int_or("axis", 1);
  const int axis = given == rank ? rank : normalize_axis(given, rank);
  return {reshape(c.input(0), {count_between(shape, 0, axis), count_between(shape, axis, rank)})};
}

Values squeeze(Context& c) {
  const Shape source = c.input(0).shape();
  const auto axes = axes_of(c, count_of(source), 1).value_or(std::vector<int>());
  Shape shape;
  for (int k = 0; k < count_of(source); ++k) {
    const auto is_one = sym::equal(source[k], 1);
    if (contains(axes, k)) {
      c.env().require(is_one, format("axis {} must have size 1 to be squeezed", k));
    } else if (!axes.empty() || !c.env().decide(is_one)) {
      shape.push_back(source[k]);
    }
  }
  return {reshape(c.input(0), shape)};
}

Values unsqueeze_axes(Context& c) {
  Shape shape = c.input(0).shape();
  const auto given = integers(c, "axes", 1);
  check(given.has_value(), "the axes are missing");
  auto axes = axes_of(c, count_of(shape) + count_of(*given), 1).value_or(std::vector<int>());
  check(axes.size() == given->size(), "an axis is repeated");
  std::sort(axes.begin(), axes.end());
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return {reshape(c.input(0), shape)};
}

Values permute(Context& c) {
  const Value x = c.input(0);
  auto order = iota_range(0, x.rank());
  std::reverse(order.begin(), order.end());
  if (c.attributes().has("perm")) order = mapped(c.ints_or("perm"), [&](int64_t axis) { return x.axis(axis); });
  return {transpose(x, order)};
}

Values concatenate(Context& c) {
  return {concat_present(c.inputs, c.opset() < 4 ? c.int_or("axis", 1) : c.attributes().get<int64_t>("axis"))};
}

Shape sizes_in(const Context& c, int input) {
  const Shape sizes = integers(c, input);
  for (const Expr& size : sizes) c.env().require(sym::less_equal(0, size), "a size cannot be negative");
  return c.env().simplify(sizes);
}

Values expand(Context& c) {
  return {broadcast_to(c.input(0), c.builder.broadcast_shapes(c.input(0).shape(), sizes_in(c, 1)))};
}

Values tile(Context& c) {
  Value x = c.input(0);
  const Shape repeats = sizes_in(c, 1);
  check(count_of(repeats) == x.rank(), "expected {} repeat counts, but got {}", x.rank(), repeats.size());
  for (int k = 0; k < count_of(repeats); ++k) {
    if (repeats[k] == 1) continue;
    x = unsqueeze(x, k);
    Shape shape = x.shape();
    shape[k] = repeats[k];
    x = merge_axes(broadcast_to(x, shape), k);
  }
  return {x};
}

Expr block_size(const Context& c) {
  const int64_t size = c.attributes().get<int64_t>("blocksize");
  check(size > 0, "the block size must be positive, but is {}", size);
  return size;
}

bool channels_lead_blocks(const Context& c) { return choice(c, "mode", {"DCR", "CRD"}) == "CRD"; }

Values depth_to_space(Context& c) {
  const Value x = with_rank(c.input(0), 4, "the input");
  const Expr block = block_size(c);
  const Expr depth = divide_evenly(c.env(), x.size(1), block * block, "the channels must fill whole blocks");
  const Value blocks = channels_lead_blocks(c) ? transpose(split_axis(x, 1, depth, block * block), {0, 1, 3, 4, 2})
                                               : transpose(split_axis(x, 1, block * block, depth), {0, 2, 3, 4, 1});
  return {merge_axes(merge_axes(swap_axes(split_axis(blocks, 4, block, block), 3, 4), 4), 2)};
}

Values space_to_depth(Context& c) {
  Value x = with_rank(c.input(0), 4, "the input");
  const Expr block = block_size(c);
  for (const int axis : {3, 2}) {
    x = split_axis(x, axis, divide_evenly(c.env(), x.size(axis), block, "the image must hold whole blocks"), block);
  }
  x = channels_lead_blocks(c) ? transpose(x, {0, 1, 3, 5, 2, 4}) : transpose(x, {0, 3, 5, 1, 2, 4});
  return {merge_axes(merge_axes(x, 1), 1)};
}

Values constant_of_shape(Context& c) {
  if (!c.attributes().has("value")) return {filled(c.builder, sizes_in(c, 0), 0, DType::Float32)};
  const auto& value = c.attributes().get<Tensor>("value");
  check(value.element_count() == 1 && is_numeric(value.dtype()), "the value must be one number");
  const Value fill = c.builder.symbolic(value.dtype(), {}, {load_scalar(value.data(), 0, value.dtype())});
  return {broadcast_to(fill, sizes_in(c, 0))};
}

Value integer_range(const Context& c) {
  const Expr start = integer(c, 0);
  const Expr span = integer(c, 1) - start;
  const Expr step = integer(c, 2);
  c.env().require(sym::not_equal(step, 0), "the step cannot be 0");
  const Expr direction = c.env().decide(sym::less_equal(0, step)) ? 1 : -1;
  const Expr count = sym::ceil_div(sym::max(span * direction, 0), c.env().simplify(step * direction));
  return convert(c.builder.iota({count}, [&](const Index& at) { return start + at[0] * step; }), c.input(0).dtype());
}

Value float_range(const Context& c) {
  const auto known = [&](int input) {
    const auto elements = c.elements(input);
    check(elements.size() == 1, "expected input {} to have one element, but got {}", input, elements.size());
    return c.builder.symbolic(c.input(input).dtype(), {}, elements);
  };
  const auto wide = [&](int input) { return convert(known(input), DType::Float64); };
  const auto folded = [&](Value value) {
    const auto elements = c.builder.elements(value);
    ensure(elements.has_value(), "arithmetic on known scalars is known");
    return elements->front();  // NOLINT(bugprone-unchecked-optional-access)
  };
  c.env().require(sym::equal(folded(equal(wide(2), 0.0)), 0), "the step cannot be 0");
  const Value steps = (wide(1) - wide(0)) / wide(2);
  c.env().require(sym::equal(folded(abs(steps) <= std::numeric_limits<double>::max()), 1),
                  "the number of elements must be finite");
  const Expr count = folded(convert(map(ScalarOp::Ceil, steps), DType::Int64));
  return known(0) + convert(arange(c.builder, sym::max(count, 0)), c.input(0).dtype()) * known(2);
}

Values range(Context& c) {
  const DType dtype = c.input(0).dtype();
  check(c.input(1).dtype() == dtype && c.input(2).dtype() == dtype, "the three inputs must have one type");
  return {is_float(dtype) ? float_range(c) : integer_range(c)};
}

/// For each element of the last two axes, how far it lies to the right of the main diagonal.
Value diagonal_numbers(Value x) {
  return x.builder().iota({x.size(-2), x.size(-1)}, [](const Index& at) { return at[1] - at[0]; });
}

Values eye_like(Context& c) {
  const Value x = with_rank(c.input(0), 2, "the input");
  return {convert(equal(diagonal_numbers(x), c.builder.size_scalar(c.int_or("k", 0))),
                  type_attribute(c, "dtype", x.dtype()))};
}

Values triangle(Context& c) {
  const Value x = with_rank(c.input(0), 2, prim::Builder::kMostDimensions, "the input");
  const Value first = c.has_input(1) ? as_scalar(c.input(1), "k") : c.builder.size_scalar(0);
  return {select(c.flag("upper", true) ? diagonal_numbers(x) >= first : diagonal_numbers(x) <= first, x, 0.0)};
}

Values one_hot(Context& c) {
  const auto given = c.elements(1);
  check(given.size() == 1, "expected one depth, but got {}", given.size());
  const Expr depth = sym::apply({ScalarOp::Cast, c.input(1).dtype(), DType::Int64}, given);
  c.env().require(sym::less_equal(0, depth), "the depth cannot be negative");
  const int axis = normalize_axis(c.int_or("axis", -1), c.input(0).rank() + 1);
  const Value indices = unsqueeze(convert(c.input(0), DType::Int64), axis);
  Shape shape = indices.shape();
  shape[axis] = depth;
  const Value from_start = select(indices < 0.0, indices + c.builder.size_scalar(depth), indices);
  const Value values = with_shape(c.input(2), {2}, "the values");
  return {select(equal(from_start, positions(c.builder, shape, axis)), slice(values, 0, 1, 1), slice(values, 0, 0, 1))};
}

}  // namespace

Table shape_operators() {
  return {
      {"Concat", concatenate, kAnyCount, {"axis"}, {}, SizeArithmetic | MovesElements},
      {"ConstantOfShape", constant_of_shape, 1, {"value"}, {0}, SizeArithmetic},
      {"DepthToSpace", depth_to_space, 1, {"blocksize", since(11, "mode")}, {}, MovesElements},
      {"Expand", expand, 2, {}, {1}, SizeArithmetic | MovesElements},
      {"EyeLike", eye_like, 1, {"dtype", "k"}},
      {"Flatten", flatten, 1, {"axis"}, {}, SizeArithmetic},
      {"Identity", identity, 1, {}, {}, SizeArithmetic | PassesOn},
      {"OneHot", one_hot, 3, {"axis"}, {1}, MovesElements},
      {"Range", range, 3, {since(27, "stash_type")}, {0, 1, 2}, SizeArithmetic},
      {"Reshape", reshape_to_target, 2, {since(14, "allowzero"), before(5, "shape")}, {1}, SizeArithmetic},
      {"Shape", shape_of, 1, {since(15, "end"), since(15, "start")}, {}, ReadsShape},
      {"Size", size_of, 1, {}, {}, ReadsShape},
      {"SpaceToDepth", space_to_depth, 1, {"blocksize", since(28, "mode")}, {}, MovesElements},
      {"Squeeze", squeeze, 2, {before(13, "axes")}, {1}, SizeArithmetic},
      {"Tile", tile, 2, {}, {1}, SizeArithmetic | MovesElements},
      {"Transpose", permute, 1, {"perm"}, {}, SizeArithmetic | MovesElements, FusionKind::Transpose},
      {"Trilu", triangle, 2, {"upper"}, {}, MovesElements},
      {"Unsqueeze", unsqueeze_axes, 2, {before(13, "axes")}, {1}, SizeArithmetic},
  };
}

}  // namespace symfuse::ops
