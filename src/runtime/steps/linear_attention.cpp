// The recurrence of LinearAttention, in which each head keeps a [key feature, value feature] matrix.
#include <algorithm>

#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

/// Elements of a [batch, position, head, feature] tensor, which may have fewer heads than the one that asks.
const float* features_at(const Tensor& tensor, int64_t token, int64_t head, int64_t of_heads) {
  const int64_t heads = tensor.shape()[2];
  return tensor.elements<float>().data() + (token * heads + head / (of_heads / heads)) * tensor.shape()[3];
}

/// One head's matrix.
struct State {
  float* elements;
  int64_t rows;
  int64_t columns;

  void decay(const float* factors) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) elements[i * columns + j] *= factors[i];
    }
  }

  void read(const float* key, float* value) const {
    std::fill_n(value, columns, 0.0F);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) value[j] += key[i] * elements[i * columns + j];
    }
  }

  void write(const float* key, const float* value) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) elements[i * columns + j] += key[i] * value[j];
    }
  }
};

/// From float32 queries, keys, values, the first state, and perhaps decay factors and update rates, gives the output,
/// the last state and, on request, all states.
class LinearAttention {
 public:
  explicit LinearAttention(const Attributes& attributes)
      : keeps_states_(attributes.get<int64_t>("keeps_states") != 0) {}

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor queries = tensor_at(operands, 0);
    const Tensor keys = tensor_at(operands, 1);
    const Tensor values = tensor_at(operands, 2);
    const auto factors = optional_tensor_at(operands, 4);
    const auto rates = optional_tensor_at(operands, 5);
    const Tensor last = Tensor::copy_of(tensor_at(operands, 3).view());
    const int64_t batch = last.shape()[0];
    const int64_t heads = last.shape()[1];
    const int64_t rows = last.shape()[2];
    const int64_t columns = last.shape()[3];
    const int64_t length = queries.shape()[1];
    const int64_t output_heads = std::max(heads, queries.shape()[2]);
    const int64_t readers = output_heads / heads;
    const Tensor output = context.allocate(DType::Float32, {batch, length, output_heads, columns});
    const Tensor all = context.allocate(DType::Float32, {batch, keeps_states_ ? length : 0, heads, rows, columns});

    const auto follow = [&](int64_t task) {
      const int64_t head = task % heads;
      const State state{last.elements<float>().data() + task * rows * columns, rows, columns};
      for (int64_t token = task / heads * length; token < (task / heads + 1) * length; ++token) {
        float* result = output.elements<float>().data() + (token * output_heads + head * readers) * columns;
        const float* key = features_at(keys, token, head, heads);
        const float* value = features_at(values, token, head, heads);
        if (factors) state.decay(features_at(*factors, token, head, heads));
        if (rates) {
          // The result's place is free until the queries are answered.
          const float rate = *features_at(*rates, token, head, heads);
          state.read(key, result);
          for (int64_t j = 0; j < columns; ++j) result[j] = rate * (value[j] - result[j]);
        }
        state.write(key, rates ? result : value);
        for (int64_t reader = 0; reader < readers; ++reader) {
          state.read(features_at(queries, token, head * readers + reader, output_heads), result + reader * columns);
        }
        if (keeps_states_)
          copy_elements(all, (token * heads + head) * rows * columns, last, task * rows * columns, rows * columns);
      }
    };
    const int threads = threads_for(batch * heads, length * rows * columns, context);
    context.threads.for_each(batch * heads, threads, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t task = begin; task < end; ++task) follow(task);
    });
    return {output, last, all};
  }

 private:
  bool keeps_states_;
};

}  // namespace

LibraryTable linear_attention_steps() { return {{"linear_attention", make_step<LinearAttention>}}; }

}  // namespace symfuse::runtime
