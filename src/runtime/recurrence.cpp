#include "runtime/recurrence.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include "base/algorithm.h"
#include "runtime/steps/operands.h"

namespace symfuse::runtime {
namespace {

enum : uint8_t { kSymbols, kLengths, kFirstState };
using Numbers = std::vector<int64_t>;

struct Recurrence {
  std::vector<std::shared_ptr<Executable>> cells;
  Numbers backward, sequences, kept;
  int64_t states, work;
  /// For cells that run side by side.
  std::shared_ptr<ThreadPool> one_thread = std::make_shared<ThreadPool>(1);
};

/// A tensor as a list of rows, which its first axes count.
struct Rows {
  Tensor tensor;
  size_t row_bytes = 0;

  Rows() = default;
  Rows(Tensor whole, int counting_axes)
      : tensor(std::move(whole)),
        row_bytes(checked_element_count(std::span(tensor.shape()).subspan(counting_axes)) *
                  element_size(tensor.dtype())) {}

  void* operator[](int64_t row) const { return static_cast<std::byte*>(tensor.data()) + row * row_bytes; }
  void clear(int64_t row) const { std::fill_n(static_cast<std::byte*>((*this)[row]), row_bytes, std::byte()); }
  void copy(void* to, const void* from, int64_t first, int64_t count) const {
    const size_t start = first * row_bytes;
    std::copy_n(static_cast<const std::byte*>(from) + start, count * row_bytes, static_cast<std::byte*>(to) + start);
  }
};

/// One call of the step.
class RecurrenceRun {
 public:
  RecurrenceRun(const Recurrence& step, Operands operands, const RunContext& context)
      : step_(step), context_(context), inputs_(operands.size() - step.kept.size()) {
    const auto numbers_at = [&](size_t k) {
      const Tensor numbers = tensor_at(operands, k);
      return Numbers(numbers.elements<int64_t>().begin(), numbers.elements<int64_t>().end());
    };
    symbols_ = numbers_at(kSymbols);
    rows_ = symbols_[0];
    for (size_t k = kFirstState; k < inputs_.size(); ++k) {
      const bool has_rows =
          std::cmp_less(k, kFirstState + step.states) || contains(step.sequences, static_cast<int64_t>(k));
      inputs_[k] = Rows(tensor_at(operands, k), has_rows ? 2 : 0);
    }
    const DType dtype = inputs_[kFirstState].tensor.dtype();
    for (size_t k = 0; k < step.kept.size(); ++k) {
      const Numbers shape = numbers_at(inputs_.size() + k);
      steps_ = shape[0];
      Output& output = outputs_.emplace_back();
      output.all = Rows(context.allocate(dtype, with_size(shape, 0, step.kept[k] != 0 ? steps_ : 0)), 3);
      const Numbers one_step(shape.begin() + 1, shape.end());
      if (std::cmp_less(k, step.states)) output.last = Rows(context.allocate(dtype, one_step), 2);
      if (step.kept[k] == 0 && steps_ > 1) output.spare = Rows(context.allocate(dtype, one_step), 2);
    }
    if (optional_tensor_at(operands, kLengths)) lengths_ = numbers_at(kLengths);
    for (const int64_t length : lengths_) {
      if (length >= 0 && length <= steps_) continue;
      fail(ErrorCode::InvalidArgument, "expected sequence lengths between 0 and {}, but got {}", steps_, length);
    }
  }

  Results results() const {
    if (rows_ > 0 && any_of(outputs_, [](const Output& output) { return output.all.row_bytes > 0; })) run_tasks();
    Results results;
    for (int64_t k = 0; k < step_.states; ++k) results.emplace_back(outputs_[k].last.tensor);
    for (const Output& output : outputs_) results.emplace_back(output.all.tensor);
    return results;
  }

 private:
  /// A cell writes a kept output straight into `all`, and any other state into `last` and `spare` by turns.
  struct Output {
    Rows all, last, spare;
  };

  /// Neighbouring rows in one direction, which go through time together.
  struct Task {
    int64_t direction, first, count;
  };

  /// Threads that have rows or directions of their own never wait for each other. A single task leaves the threads to
  /// its kernels.
  void run_tasks() const {
    constexpr int64_t kMostStateBytes = 128 << 10;  // of a task, so that they stay in the second cache
    constexpr int64_t kProductsPerOperation = 8;
    const int directions = count_of(step_.cells);
    const int threads = threads_for(directions * rows_, steps_ * (step_.work / kProductsPerOperation + 1), context_);
    int64_t state_bytes = 0;
    for (const Output& output : outputs_) state_bytes += rows_ * static_cast<int64_t>(output.last.row_bytes);
    const int64_t share =
        ceil_div(rows_, std::max(ceil_div(threads, directions), ceil_div(state_bytes, kMostStateBytes)));
    const int64_t shares = ceil_div(rows_, share);
    const auto follow_some = [&](int64_t begin, int64_t end, const RunContext& context) {
      for (int64_t k = begin; k < end; ++k) {
        const int64_t first = k % shares * share;
        follow({k / shares, first, std::min(share, rows_ - first)}, context);
      }
    };
    if (threads == 1) return follow_some(0, directions * shares, context_);

    std::vector<std::exception_ptr> errors(threads);
    context_.threads.for_each(directions * shares, threads, [&](int64_t begin, int64_t end, int worker) {
      try {
        follow_some(begin, end, {*step_.one_thread, context_.buffers, context_.run});
      } catch (...) {
        errors[worker] = std::current_exception();
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  }

  /// Among the rows of an output for all steps.
  int64_t first_row(const Task& task, int64_t time) const {
    return (time * count_of(step_.cells) + task.direction) * rows_ + task.first;
  }

  void follow(const Task& task, const RunContext& context) const {
    const auto lengths = lengths_.empty() ? std::span(lengths_) : std::span(lengths_).subspan(task.first, task.count);
    const int64_t steps = lengths.empty() ? steps_ : std::ranges::max(lengths);
    const int64_t row = first_row(task, 0);
    auto inputs = mapped(inputs_, [](const Rows& input) { return input[0]; });
    std::vector<void*> outputs(outputs_.size());
    const std::span states = std::span(inputs).subspan(kFirstState, step_.states);
    for (size_t k = 0; k < states.size(); ++k) states[k] = inputs_[kFirstState + k][row];

    step_.cells[task.direction]->repeat(with_size(symbols_, 0, task.count), context, [&](const Iteration& iterate) {
      for (int64_t left = steps; left > 0; --left) {
        const int64_t time = step_.backward[task.direction] != 0 ? left - 1 : steps - left;
        for (const int64_t k : step_.sequences) inputs[k] = inputs_[k][time * rows_ + task.first];
        for (size_t k = 0; k < outputs.size(); ++k) {
          const auto& [all, last, spare] = outputs_[k];
          outputs[k] = step_.kept[k] != 0 ? all[first_row(task, time)] : (left % 2 == 1 ? last : spare)[row];
        }
        iterate(inputs, outputs);
        for (size_t k = 0; k < states.size(); ++k) {
          for (int64_t at = 0; at < std::ssize(lengths); ++at) {
            if (time >= lengths[at]) outputs_[k].last.copy(outputs[k], states[k], at, 1);
          }
          states[k] = outputs[k];
        }
      }
    });
    for (size_t k = 0; k < states.size(); ++k) {
      const Rows& last = outputs_[k].last;
      if (states[k] != last[row]) last.copy(last[row], states[k], 0, task.count);
    }
    for (int64_t at = 0; at < std::ssize(lengths); ++at) clear_padding({task.direction, task.first + at, 1});
  }

  /// Of one row. One that is all padding ends in zeros, like its outputs.
  void clear_padding(const Task& row) const {
    const int64_t length = lengths_[row.first];
    for (size_t k = 0; k < outputs_.size(); ++k) {
      for (int64_t time = length; step_.kept[k] != 0 && time < steps_; ++time)
        outputs_[k].all.clear(first_row(row, time));
      if (length == 0 && steps_ > 0) outputs_[k].last.clear(first_row(row, 0));
    }
  }

  const Recurrence& step_;
  const RunContext& context_;
  Numbers symbols_, lengths_;
  int64_t steps_ = 0, rows_ = 0;
  std::vector<Rows> inputs_;  // by operand
  std::vector<Output> outputs_;
};

}  // namespace

LibraryStep make_recurrence(const Attributes& attributes, std::vector<std::shared_ptr<Executable>> cells) {
  Recurrence step{.cells = std::move(cells),
                  .backward = attributes.get<Numbers>("backward"),
                  .sequences = attributes.get<Numbers>("sequences"),
                  .kept = attributes.get<Numbers>("kept"),
                  .states = attributes.get<int64_t>("states"),
                  .work = attributes.get<int64_t>("work")};
  return [step = std::move(step)](Operands operands, const RunContext& context) {
    return RecurrenceRun(step, operands, context).results();
  };
}

}  // namespace symfuse::runtime
