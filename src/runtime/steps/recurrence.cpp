// The recurrence of RNN, GRU and LSTM, over inputs that have been projected already.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <string>

#include "base/algorithm.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

constexpr int64_t kPanelWidth = 32;

/// Adds rows of `depth` states times panels of weights to rows of sums. All rows are `stride` apart.
template <typename T>
struct PanelProduct {
  const T* states;
  const T* panels;
  T* sums;
  int64_t rows, stride, depth;
};

/// The sums stay in twelve vector registers at most.
template <int Rows, typename T>
[[gnu::always_inline]] inline void multiply_block(const PanelProduct<T>& product, int64_t row, int64_t panel) {
  using Lanes [[gnu::vector_size(32), gnu::aligned(sizeof(T))]] = T;
  static_assert(sizeof(Lanes) == 32 && alignof(Lanes) == sizeof(T), "the compiler heeds both attributes");
  constexpr int kVectors = kPanelWidth * sizeof(T) / 32;
  const auto* weights = reinterpret_cast<const Lanes*>(product.panels + panel * product.depth * kPanelWidth);
  const T* states = product.states + row * product.stride;
  Lanes sums[Rows * kVectors] = {};
  for (int64_t k = 0; k < product.depth; ++k, weights += kVectors) {
#pragma GCC unroll 24
    for (int v = 0; v < Rows * kVectors; ++v) sums[v] += weights[v / Rows] * states[v % Rows * product.stride + k];
  }
#pragma GCC unroll 24
  for (int v = 0; v < Rows * kVectors; ++v) {
    reinterpret_cast<Lanes*>(product.sums + (row + v % Rows) * product.stride + panel * kPanelWidth)[v / Rows] +=
        sums[v];
  }
}

template <typename T>
[[gnu::always_inline]] inline void multiply_panel(const PanelProduct<T>& product, int64_t panel) {
  int64_t row = 0;
  for (; row + 3 <= product.rows; row += 3) multiply_block<3>(product, row, panel);
  if (product.rows - row == 2) multiply_block<2>(product, row, panel);
  if (product.rows - row == 1) multiply_block<1>(product, row, panel);
}

/// Tanh or the sigmoid of whole vectors, from exp(x) - 1, which keeps small results accurate.
[[gnu::always_inline]] inline void squash(float* values, int64_t count, bool is_tanh) {
  using Lanes [[gnu::vector_size(32), gnu::aligned(4)]] = float;
  using Bits [[gnu::vector_size(32)]] = uint32_t;
  constexpr float kRounder = 0x1.8p23F + 127;  // leaves a biased exponent in the low bits of a sum
  const Lanes limit = Lanes{} + 87.0F;
  for (int64_t k = 0; k < count; k += 8) {
    Lanes& value = *reinterpret_cast<Lanes*>(values + k);
    Lanes x = value * (is_tanh ? 2.0F : -1.0F);
    x = x > limit ? limit : x;
    x = x < -limit ? -limit : x;
    const Lanes biased = x * 1.44269504F + kRounder;
    const Lanes n = biased - kRounder;
    const Lanes r = x - n * 0.693359375F + n * 2.12194440e-4F;
    const Lanes series =
        ((((r * (1.0F / 5040) + 1.0F / 720) * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F;
    const auto power = __builtin_bit_cast(Lanes, __builtin_bit_cast(Bits, biased) << 23);
    const Lanes grown = power * (series * r * r + r) + (power - 1.0F);
    value = (is_tanh ? grown : Lanes{} + 1.0F) / (grown + 2.0F);
  }
}

/// The inner loops, compiled for the processor at hand.
struct Loops {
  void (*multiply)(const PanelProduct<float>&, int64_t panel);
  void (*squash)(float*, int64_t count, bool is_tanh);
};

#if defined(__x86_64__)
[[gnu::target("avx2,fma")]] void multiply_avx2(const PanelProduct<float>& product, int64_t panel) {
  multiply_panel(product, panel);
}
[[gnu::target("avx2,fma")]] void squash_avx2(float* values, int64_t count, bool is_tanh) {
  squash(values, count, is_tanh);
}
#endif

Loops best_loops() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return {multiply_avx2, squash_avx2};
#endif
  return {multiply_panel<float>, squash};
}

struct Activation {
  std::string_view name;  // in lower case
  int parameters;
  double alpha, beta;
  double (*function)(double x, double alpha, double beta);
};

// clang-format off
constexpr Activation kActivations[] = {
    {"sigmoid", 0, 0, 0, [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", 0, 0, 0, [](double x, double, double) { return std::tanh(x); }},
    {"relu", 0, 0, 0, [](double x, double, double) { return x < 0 ? 0 : x; }},
    {"affine", 2, 1, 0, [](double x, double a, double b) { return a * x + b; }},
    {"leakyrelu", 1, 0.01, 0, [](double x, double a, double) { return x < 0 ? a * x : x; }},
    {"thresholdedrelu", 1, 1, 0, [](double x, double a, double) { return x > a ? x : 0; }},
    {"scaledtanh", 2, 1, 1, [](double x, double a, double b) { return a * std::tanh(b * x); }},
    {"hardsigmoid", 2, 0.2, 0.5, [](double x, double a, double b) { return std::clamp(a * x + b, 0.0, 1.0); }},
    {"elu", 1, 1, 0, [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }},
    {"softsign", 0, 0, 0, [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"softplus", 0, 0, 0, [](double x, double, double) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
};
// clang-format on

/// The functions that have parameters take them from the two lists in turn.
std::vector<Activation> read_activations(const Attributes& attributes) {
  const auto alphas = attributes.get_or<std::vector<double>>("activation_alpha", {});
  const auto betas = attributes.get_or<std::vector<double>>("activation_beta", {});
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  return mapped(attributes.get<std::vector<std::string>>("activations"), [&](std::string name) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto* found = std::ranges::find(kActivations, name, &Activation::name);
    if (found == std::end(kActivations)) fail(ErrorCode::InvalidGraph, "there is no activation '{}'", name);
    Activation activation = *found;
    if (activation.parameters >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.parameters >= 2 && beta != betas.end()) activation.beta = *beta++;
    return activation;
  });
}

/// Operands: the projections [time, batch, direction * gate * unit]; the weights [direction, gate, panel, k, unit];
/// and optionally the lengths, the initial hidden and cell states, and a GRU's inner bias or an LSTM's peepholes.
struct Recurrence {
  std::vector<Activation> activations;
  bool reverse;
  bool linear_before_reset;
  bool couples_gates;
  double clip;
  Loops loops = best_loops();

  explicit Recurrence(const Attributes& attributes)
      : activations(read_activations(attributes)),
        reverse(attributes.get_or<std::string>("direction", "") == "reverse"),
        linear_before_reset(attributes.get_or<int64_t>("linear_before_reset", 0) != 0),
        couples_gates(attributes.get_or<int64_t>("input_forget", 0) != 0),
        clip(attributes.get_or<double>("clip", INFINITY)) {
    if (std::isnan(clip) || clip <= 0) fail(ErrorCode::InvalidGraph, "expected a positive clip, but got {}", clip);
  }

  Results operator()(Operands operands, const RunContext& context) const;
};

/// One call of the step. Each sequence has a row of scratch: four slots for gates, then the hidden and cell states.
template <typename T>
class RecurrenceRun {
 public:
  RecurrenceRun(const Recurrence& step, Operands operands, const RunContext& context)
      : step_(step),
        context_(context),
        projections_(tensor_at(operands, 0)),
        weights_(tensor_at(operands, 1)),
        extra_(optional_tensor_at(operands, 5)),
        times_(projections_.shape()[0]),
        batch_(projections_.shape()[1]),
        directions_(weights_.shape()[0]),
        gates_(weights_.shape()[1]),
        panels_(weights_.shape()[2]),
        hidden_(weights_.shape()[3]),
        padded_(panels_ * kPanelWidth),
        scratch_(context.allocate(weights_.dtype(), {directions_, batch_, kSlots, padded_})),
        outputs_(context.allocate(weights_.dtype(), {times_, directions_, batch_, hidden_})),
        lengths_(batch_, times_) {
    ensure(weights_.shape()[4] == kPanelWidth, "recurrence weights come in panels of the step's width");
    std::ranges::fill(scratch_.elements<T>(), 0);
    for (const int slot : {kHidden, kCell}) {
      const auto initial = optional_tensor_at(operands, slot == kHidden ? 3 : 4);
      for (int64_t row = 0; initial && row < directions_ * batch_; ++row) {
        std::copy_n(&initial->template elements<T>()[row * hidden_], hidden_, at(row, slot));
      }
    }
    if (const auto lengths = optional_tensor_at(operands, 2)) read_lengths(lengths->template elements<int64_t>());
  }

  Results results() {
    if (outputs_.element_count() > 0) run_all();
    return {outputs_, final_states(kHidden), final_states(kCell)};
  }

 private:
  enum Slot : uint8_t { kSpare = 3, kHidden, kCell, kSlots };

  /// Neighbouring sequences in one direction, which one thread takes through time.
  struct Task {
    int64_t direction, first_row, rows;
    int threads;  // for each product
  };

  T* at(int64_t row, int64_t slot) const { return scratch_.elements<T>().data() + (row * kSlots + slot) * padded_; }

  void read_lengths(std::span<const int64_t> lengths) {
    for (int64_t k = 0; k < batch_; ++k) {
      if (lengths[k] < 0 || lengths[k] > times_) {
        fail(ErrorCode::InvalidArgument, "expected sequence lengths between 0 and {}, but got {}", times_, lengths[k]);
      }
      lengths_[k] = lengths[k];
    }
  }

  Tensor final_states(int slot) const {
    Tensor states = context_.allocate(weights_.dtype(), {directions_, batch_, hidden_});
    for (int64_t row = 0; row * hidden_ < states.element_count(); ++row) {
      T* state = &states.elements<T>()[row * hidden_];
      // A sequence that is all padding gives zeros, like its outputs.
      if (lengths_[row % batch_] == 0 && times_ > 0) {
        std::fill_n(state, hidden_, 0);
      } else {
        std::copy_n(at(row, slot), hidden_, state);
      }
    }
    return states;
  }

  void run_all() const {
    const int64_t cost = gates_ * hidden_ * padded_ / 8;
    const int threads = threads_for(directions_ * batch_, times_ * cost, context_);
    const int64_t share = ceil_div(batch_, ceil_div(threads, directions_));
    const int64_t shares = ceil_div(batch_, share);
    const int inner_threads = threads > 1 ? 1 : threads_for(gates_ * panels_, 4 * cost / (gates_ * panels_), context_);
    const auto run_tasks = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t k = begin; k < end; ++k) {
        const int64_t first = k % shares * share;
        const Task task{k / shares, k / shares * batch_ + first, std::min(share, batch_ - first), inner_threads};
        for (int64_t count = 0; count < times_; ++count) advance(task, count);
      }
    };
    if (threads == 1) return run_tasks(0, directions_ * shares, 0);
    context_.threads.for_each(directions_ * shares, threads, run_tasks);
  }

  /// Adds the slot `from` times the weights of some gates to the slots from `to` on.
  void multiply(const Task& task, int from, int64_t first_gate, int64_t gates, int to) const {
    const T* panels = weights_.elements<T>().data() + (task.direction * gates_ + first_gate) * hidden_ * padded_;
    const PanelProduct<T> product{at(task.first_row, from), panels, at(task.first_row, to), task.rows,
                                  kSlots * padded_,         hidden_};
    const auto run_panels = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t panel = begin; panel < end; ++panel) {
        if constexpr (std::is_same_v<T, float>) {
          step_.loops.multiply(product, panel);
        } else {
          multiply_panel(product, panel);
        }
      }
    };
    if (task.threads == 1) return run_panels(0, gates * panels_, 0);
    context_.threads.for_each(gates * panels_, task.threads, run_panels);
  }

  void apply(const Task& task, int which, T* values) const {
    const Activation& activation =
        step_.activations[task.direction * count_of(step_.activations) / directions_ + which];
    if constexpr (std::is_same_v<T, float>) {
      const bool is_tanh = activation.name == "tanh";
      if (is_tanh || activation.name == "sigmoid") return step_.loops.squash(values, padded_, is_tanh);
    }
    for (int64_t k = 0; k < hidden_; ++k) {
      values[k] = static_cast<T>(activation.function(values[k], activation.alpha, activation.beta));
    }
  }

  void apply_clipped(const Task& task, int which, T* values) const {
    const auto limit = static_cast<T>(step_.clip);
    for (int64_t k = 0; std::isfinite(limit) && k < hidden_; ++k) values[k] = std::clamp(values[k], -limit, limit);
    apply(task, which, values);
  }

  /// Takes every sequence that is longer than `count` one step further.
  void advance(const Task& task, int64_t count) const {
    const bool backward = step_.reverse || task.direction == 1;
    const auto for_each_row = [&](auto function) {
      for (int64_t row = task.first_row; row < task.first_row + task.rows; ++row) {
        const int64_t length = lengths_[row % batch_];
        if (count < length) function(row, backward ? length - 1 - count : count);
      }
    };
    for_each_row([&](int64_t row, int64_t time) { load_gates(task, row, time); });
    multiply(task, kHidden, 0, gates_ == 3 ? 2 : gates_, 0);
    if (gates_ == 3) {
      for_each_row([&](int64_t row, int64_t /*time*/) { open_gru_gates(task, row); });
      multiply(task, step_.linear_before_reset ? kHidden : kSpare, 2, 1, step_.linear_before_reset ? kSpare : 2);
    }
    const auto output = [&](int64_t row, int64_t time) {
      return &outputs_.elements<T>()[(time * directions_ * batch_ + row) * hidden_];
    };
    for_each_row([&](int64_t row, int64_t time) {
      (this->*(gates_ == 1   ? &RecurrenceRun::finish_rnn
               : gates_ == 3 ? &RecurrenceRun::finish_gru
                             : &RecurrenceRun::finish_lstm))(task, row);
      std::copy_n(at(row, kHidden), hidden_, output(row, time));
    });
    for (int64_t row = task.first_row; row < task.first_row + task.rows; ++row) {
      if (count >= lengths_[row % batch_]) std::fill_n(output(row, count), hidden_, 0);
    }
  }

  void load_gates(const Task& task, int64_t row, int64_t time) const {
    const int64_t first = ((time * batch_ + row % batch_) * directions_ + task.direction) * gates_;
    for (int64_t gate = 0; gate < gates_; ++gate) {
      std::copy_n(&projections_.elements<T>()[(first + gate) * hidden_], hidden_, at(row, gate));
    }
  }

  void finish_rnn(const Task& task, int64_t row) const {
    apply_clipped(task, 0, at(row, 0));
    std::copy_n(at(row, 0), hidden_, at(row, kHidden));
  }

  /// Leaves in the spare slot what the candidate's product starts from: its inner bias, or the reset state.
  void open_gru_gates(const Task& task, int64_t row) const {
    apply_clipped(task, 0, at(row, 0));
    apply_clipped(task, 0, at(row, 1));
    T* spare = at(row, kSpare);
    if (!step_.linear_before_reset) {
      std::transform(at(row, 1), at(row, 1) + hidden_, at(row, kHidden), spare, std::multiplies());
    } else if (extra_) {
      std::copy_n(&extra_->elements<T>()[task.direction * hidden_], hidden_, spare);
    } else {
      std::fill_n(spare, hidden_, 0);
    }
  }

  void add_product(T* sums, const T* a, const T* b) const {
    for (int64_t k = 0; k < hidden_; ++k) sums[k] += a[k] * b[k];
  }

  void finish_gru(const Task& task, int64_t row) const {
    const T* update = at(row, 0);
    T* candidate = at(row, 2);
    T* state = at(row, kHidden);
    if (step_.linear_before_reset) add_product(candidate, at(row, 1), at(row, kSpare));
    apply_clipped(task, 1, candidate);
    for (int64_t k = 0; k < hidden_; ++k) state[k] = (1 - update[k]) * candidate[k] + update[k] * state[k];
  }

  void finish_lstm(const Task& task, int64_t row) const {
    T* cell = at(row, kCell);
    const auto opened = [&](int gate) {
      if (extra_) add_product(at(row, gate), &extra_->elements<T>()[(task.direction * 3 + gate) * hidden_], cell);
      apply_clipped(task, 0, at(row, gate));
      return at(row, gate);
    };
    const T* input = opened(0);
    T* forget = opened(2);
    for (int64_t k = 0; step_.couples_gates && k < hidden_; ++k) forget[k] = 1 - input[k];
    T* candidate = at(row, 3);
    apply_clipped(task, 1, candidate);
    for (int64_t k = 0; k < hidden_; ++k) cell[k] = candidate[k] = forget[k] * cell[k] + input[k] * candidate[k];
    apply(task, 2, candidate);
    const T* output = opened(1);
    std::transform(output, output + hidden_, candidate, at(row, kHidden), std::multiplies());
  }

  const Recurrence& step_;
  const RunContext& context_;
  Tensor projections_;
  Tensor weights_;
  std::optional<Tensor> extra_;
  int64_t times_, batch_, directions_, gates_, panels_, hidden_, padded_;
  Tensor scratch_;
  Tensor outputs_;
  std::vector<int64_t> lengths_;
};

Results Recurrence::operator()(Operands operands, const RunContext& context) const {
  Results results;
  visit_float(tensor_at(operands, 0).dtype(),
              [&]<typename T>(T) { results = RecurrenceRun<T>(*this, operands, context).results(); });
  return results;
}

}  // namespace

LibraryTable recurrence_steps() { return {{"recurrence", make_step<Recurrence>}}; }

}  // namespace symfuse::runtime
