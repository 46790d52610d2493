// RNN, GRU and LSTM: one matrix product projects the inputs of all steps, and a loop over a compiled cell does the
// rest.
#include <cctype>
#include <cmath>

#include "operators/families.h"
#include "operators/formulas.h"
#include "operators/recurrence.h"

namespace symfuse::ops {
namespace {

struct GateFunction {
  std::string_view name;  // in lower case
  int parameters;
  double alpha, beta;
  Value (*formula)(Value x, double alpha, double beta);

  Value operator()(Value x) const { return formula(x, alpha, beta); }
};

// clang-format off
constexpr GateFunction kActivations[] = {
    {"sigmoid", 0, 0, 0, [](Value x, double, double) { return sigmoid(x); }},
    {"tanh", 0, 0, 0, [](Value x, double, double) { return tanh(x); }},
    {"relu", 0, 0, 0, [](Value x, double, double) { return maximum(x, 0.0); }},
    {"affine", 2, 1, 0, [](Value x, double a, double b) { return x * a + b; }},
    {"leakyrelu", 1, 0.01, 0, [](Value x, double a, double) { return select(x < 0.0, x * a, x); }},
    {"thresholdedrelu", 1, 1, 0, [](Value x, double a, double) { return select(x > a, x, 0.0); }},
    {"scaledtanh", 2, 1, 1, [](Value x, double a, double b) { return tanh(x * b) * a; }},
    {"hardsigmoid", 2, 0.2, 0.5, [](Value x, double a, double b) { return clip(x * a + b, 0, 1); }},
    {"elu", 1, 1, 0, [](Value x, double a, double) { return select(x < 0.0, map(ScalarOp::Expm1, x) * a, x); }},
    {"softsign", 0, 0, 0, [](Value x, double, double) { return x / (abs(x) + 1.0); }},
    {"softplus", 0, 0, 0, [](Value x, double, double) { return maximum(x, 0.0) + map(ScalarOp::Log1p, exp(-abs(x))); }},
};
// clang-format on

/// Those of each direction in turn. The functions that have parameters take them from the two lists in order.
std::vector<GateFunction> read_activations(const Context& c, int directions, const std::vector<std::string>& defaults) {
  auto names = c.attributes().get_or("activations", defaults);
  // The specification's own default for RNN names two functions, whatever the directions.
  if (defaults.size() == 1 && directions == 1 && names.size() == 2) names.pop_back();
  if (names.size() == defaults.size() && directions == 2) append(names, std::vector(names));
  check(names.size() == defaults.size() * directions, "expected {} activations, but got {}",
        defaults.size() * directions, names.size());
  const auto alphas = c.attributes().get_or<std::vector<double>>("activation_alpha", {});
  const auto betas = c.attributes().get_or<std::vector<double>>("activation_beta", {});
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  return mapped(names, [&](std::string name) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto* found = std::ranges::find(kActivations, name, &GateFunction::name);
    check(found != std::end(kActivations), "there is no activation '{}'", name);
    GateFunction activation = *found;
    if (activation.parameters >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.parameters >= 2 && beta != betas.end()) activation.beta = *beta++;
    return activation;
  });
}

/// One element of an axis, without that axis.
Value pick(Value x, int axis, int index) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return reshape(slice(x, axis, index, 1), shape);
}

/// One step in one direction. Each operator's function gives the next states.
struct Cell {
  const Context& c;
  std::span<const GateFunction> activations;
  Values states;    // [row, unit]
  Value projected;  // [row, gate, unit], with the biases
  Values weights;   // by gate: [k, unit]
  Values extras;    // [unit]: an LSTM's peepholes by gate, or the bias that a GRU's reset gate scales

  Value product(int gate, Value state) const { return matmul(state, weights[gate]); }
  Value total(int gate, Value state) const { return pick(projected, 1, gate) + product(gate, state); }

  Value activate(int which, Value x) const {
    const double limit = c.float_or("clip", kInfinity);
    check(limit > 0, "expected a positive clip, but got {}", limit);
    return activations[which](std::isinf(limit) ? x : clip(x, -limit, limit));
  }

  Values rnn() const { return {activate(0, total(0, states[0]))}; }

  Values gru() const {
    const Value hidden = states[0];
    const Value update = activate(0, total(0, hidden));
    const Value reset = activate(0, total(1, hidden));
    const Value candidate =
        c.flag("linear_before_reset")
            ? pick(projected, 1, 2) + reset * plus_optional(product(2, hidden), extras.empty() ? Value() : extras[0])
            : total(2, reset * hidden);
    return {(1.0 - update) * activate(1, candidate) + update * hidden};
  }

  Values lstm() const {
    const auto gate = [&](int which, Value memory) {
      const Value x = total(which, states[0]);
      return activate(0, extras.empty() ? x : x + extras[which] * memory);
    };
    const Value input = gate(0, states[1]);
    const Value forget = c.flag("input_forget") ? 1.0 - input : gate(2, states[1]);
    const Value memory = forget * states[1] + input * activate(1, total(3, states[0]));
    return {gate(1, memory) * activations[2](memory), memory};
  }
};

struct Layer {
  int gates;
  int states;
  Values (Cell::*advance)() const;
  std::vector<std::string> activations;
};

Values recurrent(const Context& c, const Layer& layer) {
  const DType dtype = c.input(0).dtype();
  check(is_float(dtype), "expected a floating-point input, but got {}", to_string(dtype));
  const bool batch_first = c.flag("layout");
  const auto in_layout = [&](Value value) { return batch_first ? swap_axes(value, 0, 1) : value; };
  const auto wide = [&](Value value) { return convert(value, compute_type(dtype)); };
  const std::string_view order = choice(c, "direction", {"forward", "reverse", "bidirectional"});
  const int directions = order == "bidirectional" ? 2 : 1;
  const Value x = wide(in_layout(with_rank(c.input(0), 3, "the input")));
  const Expr hidden = c.attributes().has("hidden_size") ? c.int_or("hidden_size", 0) : c.input(2).size(-1);
  const Expr width = layer.gates * hidden;
  const auto optional = [&](int k, const Shape& shape, std::string_view what) {
    return c.has_input(k) ? wide(with_shape(c.input(k), shape, what)) : Value();
  };
  const Value input_weights = wide(with_shape(c.input(1), {directions, width, x.size(2)}, "the input weights"));
  const Value weights = wide(with_shape(c.input(2), {directions, width, hidden}, "the recurrence weights"));
  Value biases = optional(3, {directions, 2 * width}, "the bias");
  Value extras = optional(7, {directions, 3 * hidden}, "the peepholes");
  int extra_count = extras ? 3 : 0;
  if (biases) {
    Value recurrence_bias = slice(biases, 1, width, width);
    if (c.flag("linear_before_reset")) {
      extras = slice(recurrence_bias, 1, 2 * hidden, hidden);
      extra_count = 1;
      recurrence_bias = select(arange(c.builder, width) < c.builder.size_scalar(2 * hidden), recurrence_bias, 0.0);
    }
    biases = slice(biases, 1, 0, width) + recurrence_bias;
  }
  const Value lengths =
      c.has_input(4) ? cast(with_shape(c.input(4), {x.size(1)}, "the sequence lengths"), DType::Int64) : Value();
  const Values first_states = mapped(iota_range(5, 5 + layer.states), [&](int k) {
    const Shape shape{directions, x.size(1), hidden};
    return c.has_input(k) ? wide(with_shape(in_layout(c.input(k)), shape, "an initial state"))
                          : filled(c.builder, shape, 0, x.dtype());
  });
  const auto activations = read_activations(c, directions, layer.activations);

  Recurrence loop(c, x.size(0), x.size(1));
  const Values states = mapped(first_states, [&](Value first) { return loop.state(first); });
  for (int direction = 0; direction < directions; ++direction) {
    const auto part = [&](Value all, int gate) { return slice(pick(all, 0, direction), 0, gate * hidden, hidden); };
    Value projected = c.builder.contract(unsqueeze(x, 2), pick(input_weights, 0, direction), 1);
    if (biases) projected = projected + pick(biases, 0, direction);
    const Cell cell{c,
                    std::span(activations).subspan(direction * layer.activations.size()),
                    states,
                    loop.sequence(split_axis(projected, 2, layer.gates, hidden)),
                    mapped(iota_range(0, layer.gates),
                           [&](int gate) { return loop.invariant(swap_axes(part(weights, gate), 0, 1)); }),
                    mapped(iota_range(0, extra_count), [&](int gate) { return loop.invariant(part(extras, gate)); })};
    loop.add_direction(order == "reverse" || direction == 1, (cell.*layer.advance)());
  }
  std::vector<int64_t> kept(layer.states);
  kept[0] = c.wants_output(0) ? 1 : 0;
  const auto [last, all] = loop.finish(kept, lengths, width * hidden);
  Values results{convert(batch_first ? transpose(all[0], {2, 0, 1, 3}) : all[0], dtype)};
  for (const Value state : last) results.push_back(convert(in_layout(state), dtype));
  return results;
}

Values rnn(Context& c) { return recurrent(c, {1, 1, &Cell::rnn, {"Tanh"}}); }
Values gru(Context& c) { return recurrent(c, {3, 1, &Cell::gru, {"Sigmoid", "Tanh"}}); }
Values lstm(Context& c) { return recurrent(c, {4, 2, &Cell::lstm, {"Sigmoid", "Tanh", "Tanh"}}); }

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
