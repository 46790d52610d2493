// Reductions, softmax and the losses.
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

using Axes = std::vector<int>;

template <ScalarOp kOp>
Value fold(Value x, const Axes& axes, bool keep) {
  return x.builder().reduce(kOp, x, axes, keep);
}

Value sum_of_squares(Value x, const Axes& axes, bool keep) { return sum(x * x, axes, keep); }
Value l1_norm(Value x, const Axes& axes, bool keep) { return sum(abs(x), axes, keep); }

Value l2_norm(Value x, const Axes& axes, bool keep) {
  return over_reals(x, [&](Value real) { return sqrt(sum_of_squares(real, axes, keep)); });
}

Value log_sum(Value x, const Axes& axes, bool keep) {
  return over_reals(x, [&](Value real) { return log(sum(real, axes, keep)); });
}

Value log_sum_exp(Value x, const Axes& axes, bool keep) {
  return over_reals(x, [&](Value real) {
    const Value largest = reduce_max(real, axes);
    const Value shift = select(abs(largest) < kInfinity, largest, 0.0);
    const Value total = sum(exp(real - shift), axes, keep);
    return log(total) + reshape(shift, total.shape());
  });
}

template <Value (*kReduce)(Value, const Axes&, bool)>
Values reduction(Context& c) {
  const Value x = c.input(0);
  Axes axes = axes_of(c, x.rank(), 1).value_or(Axes());
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = iota_range(0, x.rank());
  return {kReduce(x, axes, c.flag("keepdims", true))};
}

/// The first or last position of the Min or Max along the axis. A NaN beats every number.
Value position_of(ScalarOp extreme, Value x, int axis, bool last, bool keep) {
  prim::Builder& builder = x.builder();
  Value is_best = equal(x, builder.reduce(extreme, x, {axis}, true));
  if (is_float(x.dtype())) is_best = is_best | is_nan(x);
  const Value loser = builder.size_scalar(last ? 0 : x.size(axis) - 1);
  const Value candidates = select(is_best, positions(builder, x.shape(), axis), loser);
  return builder.reduce(last ? ScalarOp::Max : ScalarOp::Min, candidates, {axis}, keep);
}

template <ScalarOp kExtreme>
Values arg_extreme(Context& c) {
  const Value x = c.input(0);
  const int axis = x.axis(c.int_or("axis", 0));
  const Value result = position_of(kExtreme, x, axis, c.flag("select_last_index"), c.flag("keepdims", true));
  c.env().require(sym::less_equal(sym::min(result.element_count(), 1), x.size(axis)), "the axis cannot be empty");
  return {result};
}

/// Before opset 13, the axis and all after it count as one.
Axes softmax_axes(const Context& c) {
  const Value x = c.input(0);
  if (c.opset() >= 13) return {x.axis(c.int_or("axis", -1))};
  return iota_range(x.axis(c.int_or("axis", x.rank() == 1 ? 0 : 1)), x.rank());
}

Value log_softmax(Value x, const Axes& axes) {
  const Value shifted = x - reduce_max(x, axes);
  return shifted - log_of_sum(exp(shifted), axes);
}

Value hardmax(Value x, const Axes& axes) {
  Value rows = x;
  const int axis = axes.front();
  for (size_t k = 1; k < axes.size(); ++k) rows = merge_axes(rows, axis);
  const Value best = position_of(ScalarOp::Max, rows, axis, false, true);
  return reshape(convert(equal(positions(x.builder(), rows.shape(), axis), best), x.dtype()), x.shape());
}

template <Value (*kNormalize)(Value, const Axes&)>
Values softmax_like(Context& c) {
  return {kNormalize(c.input(0), softmax_axes(c))};
}

Value likelihood_loss(const Context& c, Value log_probabilities) {
  const Expr class_count = log_probabilities.size(1);
  Shape shape = log_probabilities.shape();
  shape.erase(shape.begin() + 1);
  Value labels = convert(with_shape(c.input(1), shape, "the labels"), DType::Int64);
  const Value ignored = c.attributes().has("ignore_index")
                            ? equal(labels, c.builder.size_scalar(c.int_or("ignore_index", 0)))
                            : filled(c.builder, shape, 0, DType::Bool);
  labels = refusing_negatives(select(ignored, 0.0, labels), class_count);
  const Value weights = c.has_input(2) ? take(with_shape(c.input(2), {class_count}, "the weights"), labels, 0)
                                       : like(log_probabilities, 1);
  const Value picked = reshape(take_along(log_probabilities, unsqueeze(labels, 1), 1), shape);
  const Value losses = select(ignored, 0.0, -picked * weights);
  const std::string_view mode = choice(c, "reduction", {"mean", "sum", "none"});
  if (mode == "none") return losses;
  const Axes all = iota_range(0, count_of(shape));
  const Value total = sum(losses, all, false);
  return mode == "sum" ? total : total / sum(select(ignored, 0.0, weights), all, false);
}

Values negative_log_likelihood(Context& c) { return {likelihood_loss(c, c.input(0))}; }

Values cross_entropy(Context& c) {
  const Value log_probabilities = log_softmax(c.input(0), {1});
  return {likelihood_loss(c, log_probabilities), log_probabilities};
}

}  // namespace

Table reduction_operators() {
  const KnownAttributes reducing{before(18, "axes"), "keepdims", since(18, "noop_with_empty_axes")};
  return {
      {"ArgMax", arg_extreme<ScalarOp::Max>, 1, {"axis", "keepdims", since(12, "select_last_index")}},
      {"ArgMin", arg_extreme<ScalarOp::Min>, 1, {"axis", "keepdims", since(12, "select_last_index")}},
      {"Hardmax", softmax_like<hardmax>, 1, {"axis"}},
      {"LogSoftmax", softmax_like<log_softmax>, 1, {"axis"}, {}, Smooth},
      {"NegativeLogLikelihoodLoss", negative_log_likelihood, 3, {"ignore_index", "reduction"}},
      {"ReduceL1", reduction<l1_norm>, 2, reducing, {1}},
      {"ReduceL2", reduction<l2_norm>, 2, reducing, {1}, Smooth},
      {"ReduceLogSum", reduction<log_sum>, 2, reducing, {1}},
      {"ReduceLogSumExp", reduction<log_sum_exp>, 2, reducing, {1}},
      {"ReduceMax", reduction<fold<ScalarOp::Max>>, 2, reducing, {1}, SizeReduction},
      {"ReduceMean", reduction<prim::mean>, 2, reducing, {1}, Smooth},
      {"ReduceMin", reduction<fold<ScalarOp::Min>>, 2, reducing, {1}, SizeReduction},
      {"ReduceProd", reduction<fold<ScalarOp::Mul>>, 2, reducing, {1}, SizeArithmetic},
      {"ReduceSum",
       reduction<fold<ScalarOp::Add>>,
       2,
       {before(13, "axes"), "keepdims", since(13, "noop_with_empty_axes")},
       {1},
       SizeReduction | Totals | Smooth},
      {"ReduceSumSquare", reduction<sum_of_squares>, 2, reducing, {1}, Smooth},
      {"Softmax", softmax_like<prim::softmax>, 1, {"axis"}, {}, Smooth},
      {"SoftmaxCrossEntropyLoss", cross_entropy, 3, {"ignore_index", "reduction"}},
  };
}

}  // namespace symfuse::ops
