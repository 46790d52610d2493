#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "symfuse/error.h"
#include "symfuse/export.h"
#include "symfuse/graph_info.h"
#include "symfuse/model_source.h"
#include "symfuse/tensor.h"

namespace symfuse {

/// The keys are listed in docs/options.md. A graph's options beat its session's, which beat AUTOFUSE_FLAGS.
using Options = std::map<std::string, std::string>;

/// The inputs of a run, in the order of `GraphInfo`: owning tensors, borrowed views, or any kind of value. What a view
/// or a borrowing tensor points to must stay unchanged until the run is over. An overridable initializer that is left
/// off the end, or given as std::monostate, takes its default.
class SYMFUSE_API Inputs {
 public:
  Inputs() = default;
  // NOLINTBEGIN(google-explicit-constructor): any list of inputs may be passed as it is
  Inputs(std::vector<Datum> values) : values_(std::move(values)) {}
  Inputs(std::initializer_list<Tensor> tensors) : values_(tensors.begin(), tensors.end()) {}
  Inputs(const std::vector<Tensor>& tensors) : values_(tensors.begin(), tensors.end()) {}
  Inputs(std::initializer_list<TensorView> views) : Inputs(std::vector<TensorView>(views)) {}
  Inputs(const std::vector<TensorView>& views);
  // NOLINTEND(google-explicit-constructor)

  std::span<const Datum> values() const { return values_; }

 private:
  std::vector<Datum> values_;
};

/// One value for each output of the graph. They belong to the caller, and share memory with nothing else,
/// unless they are the caller's own `OutputBuffer`s.
using Outputs = std::vector<Datum>;

/// Gets the outputs of an asynchronous run, or else its error, on a thread of the session. It may call the session,
/// and even destroy it. What it throws is dropped, with a warning for a std::exception.
using RunCallback = std::function<void(Outputs outputs, std::exception_ptr error)>;

enum class RunGraphMode : uint8_t { Unset, Sync, Async, Stream };

/// The caller's memory for an output, which the run then gives back as that output. It may be an input's memory too,
/// and the input is then overwritten. After a failed run its elements are unspecified.
struct OutputBuffer {
  /// Has the output's type and shape, and overlaps no other buffer. `Tensor()` leaves the output to the run.
  Tensor tensor;
  /// Makes an output of another type or shape get new memory, where it would be an error.
  bool is_optional = false;
  /// Where new memory lies: on the host, or on the session's device. By default it is on the device if any input is.
  std::optional<Location> location;
};

struct RunOptions {
  /// The values to give back, by name: outputs, or any other values of the main graph. Empty for all outputs.
  /// A list that names other values is compiled on its own, the first time that it is asked for.
  std::vector<std::string> outputs;
  /// If set, gets the steps of the run, in order.
  std::vector<StepProfile>* profile = nullptr;
  /// Once another thread sets it, the run fails before its next step or iteration.
  std::shared_ptr<const std::atomic<bool>> terminate;
  /// Leaves out what only the other outputs need, at the price of a compilation for each list of outputs.
  bool only_named_outputs = false;
  /// For the values given back, in their order, as far as there are any.
  std::vector<OutputBuffer> output_buffers;
};

/// Makes the random operators repeat themselves in the graphs that any session adds from now on. A node's own seed
/// wins.
SYMFUSE_API void set_random_seed(uint64_t seed);

/// A queue of runs, which finish in the order that they were added. A run may start before the callback of the one
/// before it, so its inputs must be final when it is added. Copies refer to one queue.
class SYMFUSE_API Stream {
 public:
  /// Waits for the runs added so far, and their callbacks. Their errors go to those callbacks, not here.
  void synchronize() const;

 private:
  friend class Session;
  struct State;
  explicit Stream(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

/// Holds ONNX graphs by id, compiles them when needed, and runs them. All members may be called from many threads at
/// once, and in the child after a fork. Every failure is an `Error`, after which the session still works.
class SYMFUSE_API Session {
 public:
  /// The device is "cpu", "cuda" or "opencl", perhaps with a number, as in "cuda:1". A kind of device that is not
  /// available is UNSUPPORTED, and a number that it lacks is INVALID_ARGUMENT.
  explicit Session(const Options& options = {}, std::string_view device = "cpu");
  /// Waits for all runs and their callbacks.
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// The kinds of device that are installed on this machine, best first. This starts no driver.
  static std::vector<std::string> available_devices();

  /// Reads a model's file, which may then change, and checks its operators and the options. Compiles nothing.
  void add_graph(uint32_t graph_id, const std::string& path, const Options& options = {});
  /// The same for the contents of such a file.
  void add_graph_from_bytes(uint32_t graph_id, std::string_view bytes, const Options& options = {});
  /// The same for either, with weights or sizes from the caller.
  void add_graph_from_source(uint32_t graph_id, const ModelSource& source, const Options& options = {});
  /// Waits for the graph's runs and their callbacks, and frees all that it holds.
  void remove_graph(uint32_t graph_id);

  /// Compiles the first execution point for the hints.
  void compile_graph(uint32_t graph_id);
  /// Compiles every execution point and nested graph that these inputs reach, running what lies before them.
  void compile_graph(uint32_t graph_id, const Inputs& inputs);
  /// Computes and packs the constants, once, after compiling from the hints if nothing is compiled yet.
  void load_graph(uint32_t graph_id);

  /// The three ways to run. A graph's first run fixes its run mode, and a run in another mode is UNSUPPORTED.
  /// An unknown id and a wrong mode are thrown at once; any other error of an asynchronous run goes to its callback.
  Outputs run_graph(uint32_t graph_id, const Inputs& inputs);
  void run_graph_async(uint32_t graph_id, Inputs inputs, RunCallback callback);
  void run_graph_with_stream_async(uint32_t graph_id, const Stream& stream, Inputs inputs, RunCallback callback);
  Stream create_stream();

  RunGraphMode get_run_graph_mode(uint32_t graph_id) const;
  void set_run_graph_mode(uint32_t graph_id, RunGraphMode mode);

  /// Runs that neither read nor fix the run mode.
  Outputs run(uint32_t graph_id, std::span<const Datum> inputs, const RunOptions& options = {});
  void run_async(uint32_t graph_id, Inputs inputs, RunCallback callback, RunOptions options = {});

  /// Make a compiled graph of static shapes keep its constants, or its intermediates, in the caller's buffer, which
  /// must outlive the graph. `Summary` gives the sizes; the alignment is 64 bytes. UNSUPPORTED unless `enable_autofuse`
  /// is false.
  void set_graph_const_memory_base(uint32_t graph_id, std::span<std::byte> buffer);
  void update_graph_feature_memory_base(uint32_t graph_id, std::span<std::byte> buffer);

  GraphInfo graph_info(uint32_t graph_id) const;
  /// Producers before consumers.
  std::vector<NodeInfo> graph_nodes(uint32_t graph_id) const;
  Summary summary(uint32_t graph_id) const;

  /// \cond
  /// For symfuse's own tests, and not part of the API: runs on the primitives' slow evaluator, with no kernel.
  Outputs internal_run_reference(uint32_t graph_id, std::span<const Datum> inputs);
  /// \endcond

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace symfuse
