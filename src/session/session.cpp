#include "symfuse/session.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/algorithm.h"
#include "base/error_stage.h"
#include "base/system.h"
#include "graph/onnx_reader.h"
#include "jit/device.h"
#include "jit/report.h"
#include "runtime/steps/signal.h"
#include "session/async_runs.h"
#include "session/guarded.h"
#include "session/onnxruntime_options.h"

namespace symfuse {
namespace {

/// Asynchronous runs that may be under way at once. One of them has the thread pool; the others run on one thread each.
constexpr int kMostAsyncRuns = 4;

/// As in ONNX Runtime, the seed belongs to the process.
std::atomic<uint64_t> random_seed = 0;
std::atomic<bool> has_random_seed = false;

/// Tells `symfuse exec` that the program it started has reached symfuse.
void leave_mark() {
  const char* path = std::getenv("SYMFUSE_EXEC_MARK");  // NOLINT(concurrency-mt-unsafe)
  if (path != nullptr) mkdir(path, S_IRWXU);
}

}  // namespace

struct Session::State {
  struct Entry {
    std::shared_ptr<AddedGraph> graph;
    std::atomic<int> calls = 0;  // that have found it and not yet returned
    uint64_t generation = fork_generation();

    /// Calls that a fork passed go on only in the parent. Needs the session's lock.
    void forget_calls_of_parent() {
      const uint64_t current = fork_generation();
      if (std::exchange(generation, current) != current) calls = 0;
    }
  };

  /// Calls `body(graph)`. Removing the graph waits until that returns.
  template <typename Body>
  decltype(auto) with_graph(uint32_t graph_id, const Body& body) {
    return guarded([&]() -> decltype(auto) {
      std::unique_lock lock(mutex);
      Entry& entry = *find(graph_id)->second;
      ++entry.calls;
      lock.unlock();
      const std::unique_ptr<Entry, void (*)(Entry*)> call(&entry, [](Entry* done) { --done->calls; });
      return body(entry.graph);
    });
  }

  std::map<uint32_t, std::unique_ptr<Entry>>::iterator find(uint32_t graph_id) {
    const auto found = graphs.find(graph_id);
    if (found == graphs.end()) fail(ErrorCode::NotFound, "the session has no graph with the id {}", graph_id);
    found->second->forget_calls_of_parent();
    return found;
  }

  /// Graphs with equal thread counts and affinities share a pool.
  std::shared_ptr<ThreadPool> pool_of(const GraphSettings& settings) {
    const std::lock_guard lock(mutex);
    std::weak_ptr<ThreadPool>& known = pools[{settings.thread_count, settings.thread_affinities}];
    auto pool = known.lock();
    if (!pool) known = pool = std::make_shared<ThreadPool>(settings.thread_count, settings.thread_affinities);
    return pool;
  }

  void add(uint32_t graph_id, const ModelSource& source, Options graph_options) {
    guarded([&] {
      graph_options.insert(options.begin(), options.end());
      const OpeningSettings opening = take_onnxruntime_options(graph_options, device);
      GraphSettings settings = resolve_options({}, graph_options);
      if (const InstructionSet wanted = settings.compile.target.instruction_set; !host_can_run(wanted)) {
        fail(ErrorCode::Unsupported, "the option 'instruction_set': this machine cannot run '{}'", to_string(wanted));
      }
      auto threads = pool_of(settings);
      graph::ModelFile file(source, opening.data_folder);
      auto entry = std::make_unique<Entry>();
      at_stage(ErrorStage::CheckingModel, [&] {
        const auto model = graph::read_model(file);
        if (has_random_seed) model->random_seed = random_seed;
        jit::Engine::Setup setup{model, std::move(settings), device, graph_id, threads->thread_count()};
        entry->graph = std::make_shared<AddedGraph>(std::move(setup), std::move(threads));
      });
      leave_mark();
      if (!opening.copy.path.empty()) graph::write_model(file, entry->graph->engine().model(), opening.copy);
      const std::lock_guard lock(mutex);
      if (!graphs.try_emplace(graph_id, std::move(entry)).second) {
        fail(ErrorCode::InvalidArgument, "the session already has a graph with the id {}", graph_id);
      }
    });
  }

  /// On the stream, if there is one. An unset mode neither reads nor fixes the graph's.
  void enqueue(Stream::State* stream, uint32_t graph_id, RunGraphMode mode, Inputs inputs, RunCallback callback,
               RunOptions run_options) {
    if (!callback) fail(ErrorCode::InvalidArgument, "an asynchronous run needs a callback");
    with_graph(graph_id, [&](const std::shared_ptr<AddedGraph>& graph) {
      if (mode != RunGraphMode::Unset) graph->claim_mode(mode);
      ++runs_added;
      AsyncRun run{graph, std::move(inputs), std::move(callback), std::move(run_options)};
      stream != nullptr ? stream->push(std::move(run)) : async_runs.push(graph.get(), std::move(run));
    });
  }

  std::vector<std::shared_ptr<Stream::State>> all_streams() {
    const ForkGuard guard;
    const std::lock_guard lock(mutex);
    return streams;
  }

  /// Waits for the asynchronous runs of one graph, or of all. A callback does not: it would wait for itself.
  void wait(const AddedGraph* graph) {
    if (TaskQueue::in_task_of(this)) return;
    async_runs.wait(graph);
    for (const auto& stream : all_streams()) stream->wait(graph);
  }

  Options options;
  std::string device;
  std::atomic<uint64_t> runs_added = 0;

  std::mutex mutex;  // for the three lists; held only to look at them or change them
  std::map<uint32_t, std::unique_ptr<Entry>> graphs;
  std::map<std::pair<int, std::vector<Processors>>, std::weak_ptr<ThreadPool>> pools;
  /// Kept here too, so that letting go of a stream never waits.
  std::vector<std::shared_ptr<Stream::State>> streams;
  TaskQueue async_runs{kMostAsyncRuns, this};
};

void set_random_seed(uint64_t seed) {
  random_seed = seed;
  has_random_seed = true;
  runtime::set_process_seed(seed);
}

Inputs::Inputs(const std::vector<TensorView>& views)
    : values_(mapped(views, [](const TensorView& view) { return Datum(Tensor::borrow(view)); })) {}

void Stream::synchronize() const {
  if (state_->runs_this_thread()) fail(ErrorCode::InvalidArgument, "a callback cannot wait for its own stream");
  state_->wait();
}

Session::Session(const Options& options, std::string_view device) : state_(std::make_unique<State>()) {
  guarded([&] { jit::find_device(device); });
  state_->options = options;
  state_->device = device;
}

Session::~Session() {
  // A callback may add further runs.
  for (uint64_t awaited = 0; awaited != state_->runs_added;) {
    awaited = state_->runs_added;
    state_->wait(nullptr);
  }
  const ForkGuard guard;
  state_->graphs.clear();
}

std::vector<std::string> Session::available_devices() { return guarded(jit::available_devices); }

void Session::add_graph(uint32_t graph_id, const std::string& path, const Options& options) {
  state_->add(graph_id, {.path = path}, options);
}

void Session::add_graph_from_bytes(uint32_t graph_id, std::string_view bytes, const Options& options) {
  state_->add(graph_id, {.bytes = bytes}, options);
}

void Session::add_graph_from_source(uint32_t graph_id, const ModelSource& source, const Options& options) {
  state_->add(graph_id, source, options);
}

void Session::remove_graph(uint32_t graph_id) {
  auto entry = guarded([&] {
    const std::lock_guard lock(state_->mutex);
    return std::move(state_->graphs.extract(state_->find(graph_id)).mapped());
  });
  while (entry->calls > 0) pause_briefly();
  state_->wait(entry->graph.get());
  guarded([&] { entry.reset(); });
}

void Session::compile_graph(uint32_t graph_id) {
  state_->with_graph(graph_id, [](const auto& graph) { graph->compile_first_point({}); });
}

void Session::compile_graph(uint32_t graph_id, const Inputs& inputs) {
  state_->with_graph(graph_id, [&](const auto& graph) { graph->compile(inputs.values()); });
}

void Session::load_graph(uint32_t graph_id) {
  state_->with_graph(graph_id, [](const auto& graph) { graph->load(); });
}

Outputs Session::run_graph(uint32_t graph_id, const Inputs& inputs) {
  return state_->with_graph(graph_id, [&](const auto& graph) {
    graph->claim_mode(RunGraphMode::Sync);
    return graph->run(inputs.values(), {});
  });
}

void Session::run_graph_async(uint32_t graph_id, Inputs inputs, RunCallback callback) {
  state_->enqueue(nullptr, graph_id, RunGraphMode::Async, std::move(inputs), std::move(callback), {});
}

void Session::run_graph_with_stream_async(uint32_t graph_id, const Stream& stream, Inputs inputs,
                                          RunCallback callback) {
  if (!contains(state_->all_streams(), stream.state_)) {
    fail(ErrorCode::InvalidArgument, "the stream belongs to another session");
  }
  state_->enqueue(stream.state_.get(), graph_id, RunGraphMode::Stream, std::move(inputs), std::move(callback), {});
}

Stream Session::create_stream() {
  return guarded([&] {
    const std::lock_guard lock(state_->mutex);
    std::erase_if(state_->streams, [](const auto& old) { return old.use_count() == 1 && old->is_idle(); });
    return Stream(state_->streams.emplace_back(std::make_shared<Stream::State>(state_.get())));
  });
}

RunGraphMode Session::get_run_graph_mode(uint32_t graph_id) const {
  return state_->with_graph(graph_id, [](const auto& graph) { return graph->mode(); });
}

void Session::set_run_graph_mode(uint32_t graph_id, RunGraphMode mode) {
  if (mode > RunGraphMode::Stream) fail(ErrorCode::InvalidArgument, "{} is no run mode", static_cast<int>(mode));
  state_->with_graph(graph_id, [&](const auto& graph) { graph->set_mode(mode); });
}

Outputs Session::run(uint32_t graph_id, std::span<const Datum> inputs, const RunOptions& options) {
  return state_->with_graph(graph_id, [&](const auto& graph) { return graph->run(inputs, options); });
}

void Session::run_async(uint32_t graph_id, Inputs inputs, RunCallback callback, RunOptions options) {
  state_->enqueue(nullptr, graph_id, RunGraphMode::Unset, std::move(inputs), std::move(callback), std::move(options));
}

void Session::set_graph_const_memory_base(uint32_t graph_id, std::span<std::byte> buffer) {
  state_->with_graph(graph_id, [&](const auto& graph) { graph->use_const_memory(buffer); });
}

void Session::update_graph_feature_memory_base(uint32_t graph_id, std::span<std::byte> buffer) {
  state_->with_graph(graph_id, [&](const auto& graph) { graph->use_feature_memory(buffer); });
}

GraphInfo Session::graph_info(uint32_t graph_id) const {
  return state_->with_graph(graph_id, [](const auto& graph) { return jit::describe_graph(graph->engine()); });
}

std::vector<NodeInfo> Session::graph_nodes(uint32_t graph_id) const {
  return state_->with_graph(graph_id, [](const auto& graph) { return jit::describe_nodes(graph->engine()); });
}

Summary Session::summary(uint32_t graph_id) const {
  return state_->with_graph(graph_id, [](const auto& graph) { return graph->summary(); });
}

Outputs Session::internal_run_reference(uint32_t graph_id, std::span<const Datum> inputs) {
  return state_->with_graph(graph_id, [&](const auto& graph) { return graph->run_reference(inputs); });
}

}  // namespace symfuse
