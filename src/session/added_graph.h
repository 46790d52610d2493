#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <unordered_map>

#include "jit/engine.h"
#include "session/bound_outputs.h"
#include "symfuse/session.h"

namespace symfuse {

/// One graph of a session, with all that can be done to it. Thread-safe.
class AddedGraph {
 public:
  /// Refuses unsupported operators, and hints that do not fit the inputs.
  AddedGraph(jit::Engine::Setup setup, std::shared_ptr<ThreadPool> threads);

  const jit::Engine& engine() const { return engine_; }

  /// From the hints, and from the shapes and elements of whatever inputs are given.
  void compile_first_point(std::span<const Datum> given);
  void compile(std::span<const Datum> inputs);
  void load();
  Outputs run(std::span<const Datum> inputs, const RunOptions& options);
  /// On a device, gives it the work of a run. The function waits for that and gives the outputs; the inputs must last
  /// until then.
  std::function<Outputs()> start(std::span<const Datum> inputs);
  bool has_device() const { return engine_.backend().placement() != Placement::Host; }
  Outputs run_reference(std::span<const Datum> inputs);

  Summary summary() const;

  RunGraphMode mode() const { return mode_; }
  void set_mode(RunGraphMode mode) { mode_ = mode; }
  /// Fixes the mode if it is unset, and refuses another.
  void claim_mode(RunGraphMode mode);

  void use_const_memory(std::span<std::byte> buffer);
  void use_feature_memory(std::span<std::byte> buffer);

 private:
  runtime::RunContext context(runtime::Run& run, runtime::Profile* profile = nullptr) const {
    return {*threads_, buffers_, run, profile};
  }
  /// Waits for the run, and makes its outputs fit for the caller.
  void finish(Outputs& outputs, const BoundOutputs& bound, const runtime::RunContext& context);
  BoundOutputs bind(std::span<const Datum> inputs, const RunOptions& options) const;
  Outputs fetch(std::span<const Datum> inputs, const RunOptions& options, runtime::Destinations destinations,
                const runtime::RunContext& context);
  graph::ValueId value_named(const std::string& name);
  /// The one variant of a static graph, for a call that replaces its memory.
  std::shared_ptr<const jit::Variant> static_variant(std::string_view action);

  std::shared_ptr<ThreadPool> threads_;
  BufferPool buffers_;
  jit::Engine engine_;
  std::atomic<int64_t> host_to_device_bytes_ = 0;
  std::atomic<int64_t> host_step_bytes_ = 0;
  std::atomic<int64_t> output_copy_bytes_ = 0;
  std::atomic<RunGraphMode> mode_ = RunGraphMode::Unset;
  /// Runs share it where the caller may replace the graph's memory, which is only without AutoFuse.
  std::shared_mutex memory_mutex_;
  std::once_flag names_indexed_;
  std::unordered_map<std::string_view, graph::ValueId> values_by_name_;
};

}  // namespace symfuse
