#include <algorithm>
#include <deque>
#include <utility>
#include <variant>

#include "base/error.h"
#include "runtime/gpu/cublas.h"
#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/launch_model.h"

namespace symfuse::runtime::gpu {
namespace {

constexpr unsigned kStreamDefault = 0;  // ordered with the legacy default stream, as DLPack's producers expect
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kHostMemoryMapped = 2;
constexpr int kCaptureModeRelaxed = 2;

/// Calls are held back until something needs their results. A list that comes again, with the very same buffers and
/// sizes, is replayed as a graph.
class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(const CudaApi& api) : api_(api) {
    const InContext current(api_);
    api_.create_stream(&stream_, kStreamDefault);
    api_.create_stream(&recorder_, kStreamNonBlocking);
    api_.allocate_on_host(&fault_, sizeof(FaultRecord), kHostMemoryMapped);
    *static_cast<FaultRecord*>(fault_) = {};
  }

  void upload(void* buffer, const void* host, size_t bytes) override {
    in_order([&] { api_.upload(buffer, host, bytes, stream_); });
    finish();
  }
  void download(void* host, void* buffer, size_t bytes) override {
    in_order([&] { api_.download(host, buffer, bytes, stream_); });
    finish();
  }
  void copy(void* to, void* from, size_t bytes) override {
    in_order([&] { api_.copy(to, from, bytes, stream_); });
  }
  void finish() override {
    in_order([&] { api_.synchronize(stream_); });
  }

  void set_replay(Replay replay) override { replay_ = replay; }
  void flush() override {
    in_order([] {});
  }

  void launch(KernelCall call) override { pending_.emplace_back(std::move(call)); }
  void multiply(const GemmCall& call) override {
    if (!library_) library_ = std::make_unique<Cublas>(api_);
    pending_.emplace_back(call);
  }

  /// In host memory, so that a run without a fault copies nothing.
  void* fault_buffer() override { return fault_; }
  FaultRecord take_fault() override {
    finish();
    return std::exchange(*static_cast<FaultRecord*>(fault_), {});
  }

 private:
  using Calls = std::vector<std::variant<KernelCall, GemmCall>>;
  struct Recording {
    Calls calls;
    std::shared_ptr<void> graph;  // null until they come a second time
  };

  template <typename Action>
  void in_order(const Action& action) {
    const InContext current(api_);
    try {
      start(std::exchange(pending_, {}));
    } catch (const Error&) {
      // The caller will let go of the buffers of the calls that did start, and will not ask for their faults.
      api_.synchronize.attempt(stream_);
      *static_cast<FaultRecord*>(fault_) = {};
      throw;
    }
    action();
  }

  void issue(KernelCall& call, void* stream) const {
    std::vector<void*> parameters;
    parameters.reserve(call.buffers.size() + call.numbers.size());
    for (void*& buffer : call.buffers) parameters.push_back(static_cast<void*>(&buffer));
    for (int64_t& number : call.numbers) parameters.push_back(&number);
    const ClusterAttribute cluster{.dimensions = {static_cast<unsigned>(call.cluster_blocks), 1, 1}};
    const LaunchConfig config{{static_cast<unsigned>(call.blocks), 1, 1}, {kBlock, 1, 1}, 0, stream, &cluster,
                              call.cluster_blocks > 1 ? 1U : 0U};
    api_.launch(&config, call.function.get(), parameters.data(), nullptr);
  }
  void issue(const GemmCall& call, void* stream) const { library_->multiply(call, stream); }
  void issue_all(Calls& calls, void* stream) const {
    for (auto& call : calls) std::visit([&](auto& each) { issue(each, stream); }, call);
  }

  std::shared_ptr<void> record(Calls& calls) const {
    void* graph = nullptr;
    api_.begin_capture(recorder_, kCaptureModeRelaxed);
    try {
      issue_all(calls, recorder_);
    } catch (const Error&) {
      if (api_.end_capture.attempt(recorder_, &graph) == 0) api_.destroy_graph.attempt(graph);
      throw;
    }
    api_.end_capture(recorder_, &graph);
    const std::shared_ptr<void> captured(graph, [this](void* done) { api_.destroy_graph.attempt(done); });
    void* instance = nullptr;
    api_.instantiate(&instance, graph, 0);
    return {instance, [this](void* done) { api_.destroy_instance.attempt(done); }};
  }

  void start(Calls calls) {
    constexpr size_t kFewestInGraph = 4;
    constexpr size_t kMostRecordings = 16;
    if (replay_ == Replay::Never || calls.size() < kFewestInGraph) return issue_all(calls, stream_);
    const auto seen = std::ranges::find(recordings_, calls, &Recording::calls);
    if (seen != recordings_.end()) {
      if (!seen->graph) seen->graph = record(calls);
      return api_.launch_graph(seen->graph.get(), stream_);
    }
    issue_all(calls, stream_);
    if (recordings_.size() == kMostRecordings) recordings_.pop_front();
    recordings_.push_back({std::move(calls), nullptr});
  }

  const CudaApi& api_;
  void* stream_ = nullptr;
  void* recorder_ = nullptr;  // capturing on `stream_` would block other users of the default stream
  void* fault_ = nullptr;
  std::unique_ptr<Cublas> library_;
  Replay replay_ = Replay::Unchanged;
  Calls pending_;
  std::deque<Recording> recordings_;
};

}  // namespace

std::unique_ptr<Queue> make_cuda_queue(const CudaApi& api) { return std::make_unique<CudaQueue>(api); }

}  // namespace symfuse::runtime::gpu
