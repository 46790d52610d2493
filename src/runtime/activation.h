#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/backend.h"
#include "runtime/executable.h"

namespace symfuse::runtime {

/// A module with its library functions looked up, and what else all its runs share.
struct LinkedModule {
  LinkedModule(const Module& module, const std::function<LibraryStep(const LibraryWork&)>& link,
               std::vector<StepInfo> infos);

  const Module& module;
  std::vector<StepInfo> infos;
  std::vector<LibraryStep> functions;  // by step
  std::vector<ValueId> inputs;
  std::vector<ValueId> library_results;
  std::vector<int> last_read;           // by value: a step, or the count of steps for an output
  std::vector<bool> written_by_kernel;  // by output; of a value that is listed twice, only the first is
};

/// The interpreter's state for one run at a time. It keeps what it worked out for the last sizes.
class Activation {
 public:
  Activation(const LinkedModule& linked, std::unique_ptr<Frame> frame);

  /// See `Executable::run`.
  std::vector<Datum> run(std::span<const Datum> inputs, std::span<const int64_t> symbols, const RunContext& context,
                         Destinations destinations);
  /// See `Executable::repeat`.
  void repeat(std::span<const int64_t> symbols, const RunContext& context,
              const std::function<void(const Iteration&)>& loop);

 private:
  struct Ending {
    void operator()(Activation* activation) const;
  };

  void resize(std::span<const int64_t> symbols, int thread_count);
  bool fits(const ShapedValue& output, const Tensor* destination) const;
  void check(const ShapedValue& output, const Destination& destination) const;
  bool can_write(ValueId value, const Tensor* destination, int step, ValueId updated = kNoValue) const;
  Tensor place(const ShapedValue& output, const Tensor* destination);
  Tensor allocate(const ShapedValue& output);

  void run_step(int at, const RunContext& context);
  void profile_step(int at, const RunContext& context);
  void call_library(int at, const std::vector<Datum>& operands, const RunContext& context);

  Datum borrow(const ShapedValue& shaped);
  Datum hand_over(const ShapedValue& output, const Tensor* destination);

  const LinkedModule& linked_;
  const Module& module_;
  std::vector<int64_t> symbols_;
  int thread_count_ = 0;  // 0 while nothing is planned
  Sizes sizes_;
  std::vector<Tensor> size_tables_;
  std::unique_ptr<Frame> frame_;

  std::span<const Datum> inputs_;
  std::vector<uint8_t> is_skipped_;  // by step: see `Value::stand_in`
  std::vector<Datum> results_;       // of library steps, by value
};

}  // namespace symfuse::runtime
