// One step of the optimizers in the training preview.
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

struct Update {
  Value rate;
  Value count;  // of updates so far
  Value x;
  Value gradient;  // regularized
  Values states;
};

/// The inputs are the rate, the count, all tensors, all their gradients, and then their states kind by kind.
/// `step` gives a new tensor and its new states, which the outputs list likewise.
template <typename Rule>
Values optimize(const Context& c, int state_count, Rule rule) {
  const int tensors = (c.input_count() - 2) / (2 + state_count);
  check(tensors > 0 && c.input_count() == 2 + tensors * (2 + state_count),
        "expected {} inputs for each tensor to optimize", 2 + state_count);
  Values outputs(static_cast<size_t>(tensors) * (1 + state_count));
  for (int k = 0; k < tensors; ++k) {
    const auto part = [&](int kind) { return c.input(2 + kind * tensors + k); };
    const auto scalar = [&](int input) {
      return convert(as_scalar(c.input(input), "the rate and the count"), part(0).dtype());
    };
    const Values results =
        rule(Update{scalar(0), scalar(1), part(0), part(0) * c.float_or("norm_coefficient", 0) + part(1),
                    mapped(iota_range(2, 2 + state_count), part)});
    for (int kind = 0; kind <= state_count; ++kind) outputs[kind * tensors + k] = results[kind];
  }
  return outputs;
}

Values adagrad(Context& c) {
  return optimize(c, 1, [&](const Update& u) {
    const Value rate = u.rate / (1.0 + u.count * c.float_or("decay_factor", 0));
    const Value squares = u.states[0] + u.gradient * u.gradient;
    return Values{u.x - rate * u.gradient / (sqrt(squares) + c.float_or("epsilon", 1e-6)), squares};
  });
}

Values adam(Context& c) {
  const double alpha = c.float_or("alpha", 0.9);
  const double beta = c.float_or("beta", 0.999);
  return optimize(c, 2, [&](const Update& u) {
    const Value average = alpha * u.states[0] + (1 - alpha) * u.gradient;
    const Value squares = beta * u.states[1] + (1 - beta) * u.gradient * u.gradient;
    const Value correction = sqrt(1.0 - map(ScalarOp::Pow, beta, u.count)) / (1.0 - map(ScalarOp::Pow, alpha, u.count));
    const Value rate = select(u.count > 0.0, u.rate * correction, u.rate);
    const Value x = u.x - rate * average / (sqrt(squares) + c.float_or("epsilon", 1e-6));
    return Values{scaled(x, 1 - c.float_or("norm_coefficient_post", 0)), average, squares};
  });
}

Values momentum(Context& c) {
  const double alpha = c.attributes().get<double>("alpha");
  const double beta = c.attributes().get<double>("beta");
  const bool looks_ahead = choice(c, "mode", {"standard", "nesterov"}) == "nesterov";
  return optimize(c, 1, [&](const Update& u) {
    const Value velocity = alpha * u.states[0] + select(u.count > 0.0, beta * u.gradient, u.gradient);
    return Values{u.x - u.rate * (looks_ahead ? u.gradient + alpha * velocity : velocity), velocity};
  });
}

}  // namespace

Table optimizer_operators() {
  return {
      {"ai.onnx.preview.training.Adagrad", adagrad, kAnyCount, {"decay_factor", "epsilon", "norm_coefficient"}},
      {"ai.onnx.preview.training.Adam",
       adam,
       kAnyCount,
       {"alpha", "beta", "epsilon", "norm_coefficient", "norm_coefficient_post"}},
      {"ai.onnx.preview.training.Momentum", momentum, kAnyCount, {"alpha", "beta", "mode", "norm_coefficient"}},
  };
}

}  // namespace symfuse::ops
