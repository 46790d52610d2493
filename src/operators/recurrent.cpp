// RNN, GRU and LSTM: one generated matrix product projects all inputs, and a library step runs the recurrence.
#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

/// How many units of a gate the step multiplies at once. It checks that the weights come in panels of this width.
constexpr int64_t kPanelWidth = 32;

/// From [direction, gate * unit, k] to [direction, gate, panel, k, unit of the panel], padded with zeros.
Value packed_in_panels(Value weights, int64_t gates) {
  const Expr hidden = weights.size(2);
  const Shape shape{weights.size(0), gates, sym::floor_div(hidden + kPanelWidth - 1, kPanelWidth), hidden, kPanelWidth};
  return weights.builder().padded_view(
      split_axis(weights, 1, gates, hidden), shape,
      [](const Index& at) { return Index{at[0], at[1], at[2] * kPanelWidth + at[4], at[3]}; }, like(weights, 0));
}

graph::Attributes step_attributes(const Context& c, int64_t directions, const std::vector<std::string>& defaults) {
  auto activations = c.attributes().get_or("activations", defaults);
  // The specification's own default for RNN names two functions, whatever the directions.
  if (defaults.size() == 1 && directions == 1 && activations.size() == 2) activations.pop_back();
  if (activations.size() == defaults.size() && directions == 2) append(activations, std::vector(activations));
  check(activations.size() == defaults.size() * directions, "expected {} activations, but got {}",
        defaults.size() * directions, activations.size());
  graph::Attributes attributes = c.attributes();
  return attributes.set("activations", activations);
}

Values recurrent(const Context& c, int64_t gates, const std::vector<std::string>& default_activations) {
  const DType dtype = c.input(0).dtype();
  check(is_float(dtype), "expected a floating-point input, but got {}", to_string(dtype));
  const bool batch_first = c.flag("layout");
  const auto in_layout = [&](Value value) { return batch_first ? swap_axes(value, 0, 1) : value; };
  const auto wide = [&](Value value) { return convert(value, compute_type(dtype)); };
  const int64_t directions = choice(c, "direction", {"forward", "reverse", "bidirectional"}) == "bidirectional" ? 2 : 1;
  const Value x = wide(in_layout(with_rank(c.input(0), 3, "the input")));
  const Expr hidden = c.attributes().has("hidden_size") ? c.int_or("hidden_size", 0) : c.input(2).size(-1);
  const Expr width = gates * hidden;
  const Shape state{directions, x.size(1), hidden};
  const auto optional = [&](int k, const Shape& shape, std::string_view what) {
    return c.has_input(k) ? wide(with_shape(c.input(k), shape, what)) : Value();
  };
  const auto initial = [&](int k) {
    return c.has_input(k) ? wide(with_shape(in_layout(c.input(k)), state, "an initial state")) : Value();
  };

  const Value input_weights = wide(with_shape(c.input(1), {directions, width, x.size(2)}, "the input weights"));
  const Value weights = wide(with_shape(c.input(2), {directions, width, hidden}, "the recurrence weights"));
  Value projected = c.builder.contract(unsqueeze(x, 2), merge_axes(input_weights, 0), 1);
  Value inner_bias;
  if (const Value biases = optional(3, {directions, 2 * width}, "the bias")) {
    Value recurrence_bias = slice(biases, 1, width, width);
    // The reset gate then scales this part of the bias, so the step has to add it.
    if (gates == 3 && c.flag("linear_before_reset")) {
      inner_bias = slice(recurrence_bias, 1, 2 * hidden, hidden);
      recurrence_bias = select(arange(c.builder, width) < c.builder.size_scalar(2 * hidden), recurrence_bias, 0.0);
    }
    projected = projected + merge_axes(slice(biases, 1, 0, width) + recurrence_bias, 0);
  }
  const Value lengths =
      c.has_input(4) ? cast(with_shape(c.input(4), {x.size(1)}, "the sequence lengths"), DType::Int64) : Value();
  const Values operands{projected,  packed_in_panels(weights, gates),
                        lengths,    initial(5),
                        initial(6), gates == 4 ? optional(7, {directions, 3 * hidden}, "the peepholes") : inner_bias};
  const Values results =
      c.builder.call("recurrence", step_attributes(c, directions, default_activations), operands,
                     {{x.dtype(), {x.size(0), directions, x.size(1), hidden}}, {x.dtype(), state}, {x.dtype(), state}});
  const Value sequence = batch_first ? transpose(results[0], {2, 0, 1, 3}) : results[0];
  return {convert(sequence, dtype), convert(in_layout(results[1]), dtype), convert(in_layout(results[2]), dtype)};
}

Values rnn(Context& c) { return recurrent(c, 1, {"Tanh"}); }
Values gru(Context& c) { return recurrent(c, 3, {"Sigmoid", "Tanh"}); }
Values lstm(Context& c) { return recurrent(c, 4, {"Sigmoid", "Tanh", "Tanh"}); }

}  // namespace

Table recurrent_operators() {
  return {
      {"GRU",
       gru,
       6,
       {"activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", since(14, "layout"),
        since(3, "linear_before_reset"), before(7, "output_sequence")}},
      {"LSTM",
       lstm,
       8,
       {"activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "input_forget",
        since(14, "layout"), before(7, "output_sequence")}},
      {"RNN",
       rnn,
       6,
       {"activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", since(14, "layout"),
        before(7, "output_sequence")}},
  };
}

}  // namespace symfuse::ops
