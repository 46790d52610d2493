#include <algorithm>
#include <deque>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/log.h"
#include "runtime/gpu/cublas.h"
#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/cudnn.h"
#include "runtime/gpu/launch_model.h"

namespace symfuse::runtime::gpu {
namespace {

constexpr unsigned kStreamDefault = 0;  // ordered with the legacy default stream, as DLPack's producers expect
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kHostMemoryMapped = 2;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kCaptureActive = 1;

using Call = std::variant<KernelCall, GemmCall, ConvolutionCall>;

/// Whether a graph's node for the one can be made to do the other. What a library launches is its own secret.
bool can_become(const Call& recorded, const Call& wanted) {
  const auto* before = std::get_if<KernelCall>(&recorded);
  const auto* after = std::get_if<KernelCall>(&wanted);
  if (before == nullptr || after == nullptr) return recorded == wanted;
  return before->function == after->function && before->cluster_blocks == after->cluster_blocks;
}

std::vector<void*> parameters_of(KernelCall& call) {
  std::vector<void*> parameters;
  parameters.reserve(call.buffers.size() + call.numbers.size());
  for (void*& buffer : call.buffers) parameters.push_back(static_cast<void*>(&buffer));
  for (int64_t& number : call.numbers) parameters.push_back(&number);
  return parameters;
}

/// Calls are held back until something needs their results. A list that comes again is replayed as a graph.
class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(CudaShared& shared) : shared_(shared), api_(shared.api) {
    const InContext current(api_);
    api_.create_stream(&stream_, kStreamDefault);
    api_.create_stream(&recorder_, kStreamNonBlocking);
    api_.allocate_on_host(&fault_, sizeof(FaultRecord), kHostMemoryMapped);
    *static_cast<FaultRecord*>(fault_) = {};
  }

  /// Goes ahead of the calls that are held back, so that they stay one list.
  void upload(void* buffer, const void* host, size_t bytes) override {
    const InContext current(api_);
    api_.upload(buffer, host, bytes, stream_);
    api_.synchronize(stream_);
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
    if (!cublas_) cublas_ = std::make_unique<Cublas>(shared_);
    pending_.emplace_back(call);
  }
  std::optional<size_t> prepare(const ConvolutionCall& call) override {
    const InContext current(api_);
    if (!cudnn_) cudnn_ = std::make_unique<Cudnn>(*shared_.cudnn);
    return cudnn_->workspace_bytes(call);
  }
  void convolve(const ConvolutionCall& call) override { pending_.emplace_back(call); }

  /// In host memory, so that a run without a fault copies nothing.
  void* fault_buffer() override { return fault_; }
  FaultRecord take_fault() override {
    finish();
    return std::exchange(*static_cast<FaultRecord*>(fault_), {});
  }

 private:
  using Calls = std::vector<Call>;
  struct Recording {
    Calls calls;
    bool is_adjustable = false;
    std::shared_ptr<void> instance;  // null until they come a second time
    std::shared_ptr<void> graph;     // of an adjustable one, which owns the nodes
    std::vector<void*> nodes;        // by call; null for a library's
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
    std::vector<void*> parameters = parameters_of(call);
    const ClusterAttribute cluster{.dimensions = {static_cast<unsigned>(call.cluster_blocks), 1, 1}};
    const LaunchConfig config{{static_cast<unsigned>(call.blocks), 1, 1}, {kBlock, 1, 1}, 0, stream, &cluster,
                              call.cluster_blocks > 1 ? 1U : 0U};
    api_.launch(&config, call.function.get(), parameters.data(), nullptr);
  }
  void issue(const GemmCall& call, void* stream) const { cublas_->multiply(call, stream); }
  void issue(const ConvolutionCall& call, void* stream) const { cudnn_->convolve(call, stream); }
  void issue(Call& call, void* stream) const {
    std::visit([&](auto& each) { issue(each, stream); }, call);
  }

  void* last_captured_node() const {
    int status = 0;
    void* const* nodes = nullptr;
    size_t count = 0;
    api_.capture_info(recorder_, &status, nullptr, nullptr, &nodes, &count);
    if (status != kCaptureActive || count != 1) fail(ErrorCode::DeviceError, "the capture has ended");
    return nodes[0];
  }

  void record(Recording& recording) const {
    const std::shared_lock lock(shared_.captures);
    void* handle = nullptr;
    api_.begin_capture(recorder_, kCaptureModeRelaxed);
    try {
      for (Call& call : recording.calls) {
        issue(call, recorder_);
        if (!recording.is_adjustable) continue;
        recording.nodes.push_back(std::holds_alternative<KernelCall>(call) ? last_captured_node() : nullptr);
      }
    } catch (const Error&) {
      if (api_.end_capture.attempt(recorder_, &handle) == 0) api_.destroy_graph.attempt(handle);
      throw;
    }
    api_.end_capture(recorder_, &handle);
    const std::shared_ptr<void> graph(handle, [this](void* done) { api_.destroy_graph.attempt(done); });
    api_.instantiate(&handle, graph.get(), 0);
    recording.instance = {handle, [this](void* done) { api_.destroy_instance.attempt(done); }};
    if (recording.is_adjustable) recording.graph = graph;
  }

  /// Launches of the graph that are under way keep their arguments.
  void adjust(Recording& recording, Calls& calls) const {
    for (size_t k = 0; k < calls.size(); ++k) {
      if (calls[k] == recording.calls[k]) continue;
      auto& call = std::get<KernelCall>(calls[k]);
      std::vector<void*> parameters = parameters_of(call);
      const KernelNode node{
          call.function.get(), {static_cast<unsigned>(call.blocks), 1, 1}, {kBlock, 1, 1}, 0, parameters.data()};
      api_.update_node(recording.instance.get(), recording.nodes[k], &node);
      recording.calls[k] = call;
    }
  }

  /// Whether the recording now has a graph of these calls. Nothing has run either way.
  bool prepare_graph(Recording& recording, Calls& calls) {
    try {
      if (!recording.instance) {
        recording.calls = calls;
        record(recording);
      } else if (recording.is_adjustable) {
        adjust(recording, calls);
      }
      return true;
    } catch (const Error& error) {
      // If another thread synchronized the device, its call failed too, and would again.
      if (!shared_.has_lost_a_capture.exchange(true)) {
        warn(
            "launches are no longer replayed, since a CUDA graph failed, as it does when another thread synchronizes "
            "the device; cuda_graphs=false avoids that: {}",
            error.what());
      }
      return false;
    }
  }

  void start(Calls calls) {
    constexpr size_t kFewestInGraph = 4;
    constexpr size_t kMostRecordings = 16;
    const bool is_adjustable = replay_ == Replay::AnySize;
    const bool replays = replay_ != Replay::Never && calls.size() >= kFewestInGraph && !shared_.has_lost_a_capture;
    const auto seen = std::ranges::find_if(recordings_, [&](const Recording& each) {
      return replays && each.is_adjustable == is_adjustable &&
             (is_adjustable ? std::ranges::equal(each.calls, calls, can_become) : each.calls == calls);
    });
    if (seen != recordings_.end() && prepare_graph(*seen, calls)) {
      std::rotate(seen, seen + 1, recordings_.end());
      return api_.launch_graph(recordings_.back().instance.get(), stream_);
    }
    for (Call& call : calls) issue(call, stream_);
    if (!replays || seen != recordings_.end()) return;
    if (recordings_.size() == kMostRecordings) recordings_.pop_front();
    recordings_.push_back({std::move(calls), is_adjustable});
  }

  CudaShared& shared_;
  const CudaApi& api_;
  void* stream_ = nullptr;
  void* recorder_ = nullptr;  // capturing on `stream_` would block other users of the default stream
  void* fault_ = nullptr;
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Cudnn> cudnn_;
  Replay replay_ = Replay::Unchanged;
  Calls pending_;
  std::deque<Recording> recordings_;  // the last used at the end
};

}  // namespace

std::unique_ptr<Queue> make_cuda_queue(CudaShared& shared) { return std::make_unique<CudaQueue>(shared); }

}  // namespace symfuse::runtime::gpu
