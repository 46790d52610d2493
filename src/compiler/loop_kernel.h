#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/options.h"
#include "runtime/cpu/cost_model.h"
#include "schedule/schedule.h"

namespace symfuse::compiler {

/// A hint graph that was built by hand, compiled as a fused region would be. Any number of threads may call it.
class LoopKernel {
 public:
  /// Verifies the graph. For a target that this machine cannot run, everything works but `run`.
  LoopKernel(const loop::Graph& graph, const GraphSettings& settings);
  ~LoopKernel();
  LoopKernel(const LoopKernel&) = delete;
  LoopKernel& operator=(const LoopKernel&) = delete;

  /// Its cases, their groups and their impl graphs.
  schedule::Schedule schedule() const;
  /// The assembly of all of them.
  std::string code() const;

  /// The case and tiles for these sizes. A negative `forced_case` leaves the case to the cost model.
  runtime::cpu::Plan plan(std::span<const int64_t> sizes, int forced_case = -1) const;
  std::string describe(const runtime::cpu::Plan& plan) const;
  /// The caller has checked that the arrays, by Data and Output index, are long enough for these sizes, and that the
  /// sizes are in their ranges. Constant arrays are packed on each call.
  void run(std::span<void* const> data, std::span<void* const> outputs, std::span<const int64_t> sizes,
           int forced_case = -1) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace symfuse::compiler
