// Operators in which one element of the result builds on another: running totals and elimination.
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
      {"CumProd", cum_prod, 2, {"exclusive", "reverse"}, {1}},
      {"CumSum", cum_sum, 2, {"exclusive", "reverse"}, {1}, SizeReduction},
      {"Det", det, 1},
      {"LogCumSumExp", log_cum_sum_exp, 1, {"axis"}},
  };
}

}  // namespace symfuse::ops
