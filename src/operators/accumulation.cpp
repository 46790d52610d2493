// Operators in which one element of the result builds on another: scatters, running totals and elimination.
#include "operators/arguments.h"
#include "operators/families.h"
#include "operators/window.h"

namespace symfuse::ops {
namespace {

/// Runs a step on the first operand in its compute type.
Value call_widened(const Context& c, const char* step, const graph::Attributes& attributes, Values operands,
                   const Shape& shape) {
  const DType dtype = operands[0].dtype();
  check(is_numeric(dtype), "this operation is not defined on {} tensors", to_string(dtype));
  operands[0] = cast(operands[0], compute_type(dtype));
  return convert(c.builder.call(step, attributes, operands, {{compute_type(dtype), shape}})[0], dtype);
}

Values scatter(const Context& c, const char* step, graph::Attributes attributes) {
  const Value data = c.input(0);
  const Value updates = c.input(2);
  check(is_integer(c.input(1).dtype()), "expected integer indices, but got {}", to_string(c.input(1).dtype()));
  check(data.dtype() == updates.dtype(), "expected {} updates, but got {}", to_string(data.dtype()),
        to_string(updates.dtype()));
  const Value indices = cast(c.input(1), DType::Int64);
  std::string reduction(choice(c, "reduction", {"none", "add", "mul", "max", "min", "mean"}));
  if (reduction == "none")
    return c.builder.call(step, attributes, {data, indices, updates}, {{data.dtype(), data.shape()}});
  if (data.dtype() == DType::Bool) {
    check(reduction != "mean", "a mean is not defined on bool");
    reduction = reduction == "add" || reduction == "max" ? "max" : "min";
  }
  const Values operands{data, indices, cast(updates, compute_type(data.dtype()))};
  return {call_widened(c, step, attributes.set("reduction", reduction), operands, data.shape())};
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
  return scatter(c, "scatter_elements", graph::Attributes().set("axis", axis));
}

Values scatter_nd(Context& c) {
  const Value data = c.input(0);
  const Value indices = c.input(1);
  const int64_t depth = c.env().specialize(indices.size(-1));
  check(depth <= data.rank(), "the indices have {} coordinates, but the data has rank {}", depth, data.rank());
  const Shape slice_shape = sub_shape(data.shape(), static_cast<int>(depth), data.rank());
  with_shape(c.input(2), joined({sub_shape(indices.shape(), 0, indices.rank() - 1), slice_shape}), "the updates");
  return scatter(c, "scatter_nd", {});
}

Values running(const Context& c, const char* step, int64_t axis) {
  const Value x = c.input(0);
  check(x.dtype() != DType::Bool, "a running total is not defined on bool");
  graph::Attributes attributes;
  attributes.set("axis", x.axis(axis))
      .set("exclusive", c.int_or("exclusive", 0))
      .set("reverse", c.int_or("reverse", 0));
  return {call_widened(c, step, attributes, {x}, x.shape())};
}

Values cum_sum(Context& c) { return running(c, "running_sum", fixed_integer(c, 1)); }

Values cum_prod(Context& c) { return running(c, "running_product", fixed_integer(c, 1)); }

Values log_cum_sum_exp(Context& c) { return running(c, "running_log_sum_exp", c.int_or("axis", 0)); }

Values det(Context& c) {
  const Value x = with_rank(c.input(0), 2, prim::Builder::kMostDimensions, "the input");
  c.env().require(sym::equal(x.size(-1), x.size(-2)), "the matrices must be square");
  return {call_widened(c, "determinant", {}, {x}, sub_shape(x.shape(), 0, x.rank() - 2))};
}

}  // namespace

Table accumulation_operators() {
  return {
      {"CumProd", cum_prod, {1}},        {"CumSum", cum_sum, {1}},      {"Det", det},
      {"LogCumSumExp", log_cum_sum_exp}, {"Scatter", scatter_elements}, {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
  };
}

}  // namespace symfuse::ops
