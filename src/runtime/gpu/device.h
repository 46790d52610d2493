#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/settings.h"
#include "runtime/gpu/convolution.h"
#include "runtime/gpu/gemm.h"
#include "symfuse/tensor.h"

namespace symfuse::runtime::gpu {

/// A cl_mem or a CUDA address. Either way it is opaque, so a buffer cannot be divided.
using Buffer = std::shared_ptr<void>;
/// A kernel, which keeps its program loaded.
using Function = std::shared_ptr<void>;

/// One more than the number of the first check that failed, or 0; the index; and its bound.
using FaultRecord = std::array<int64_t, 3>;

struct KernelCall {
  Function function;
  int64_t blocks = 0;
  int cluster_blocks = 1;
  std::vector<void*> buffers;  // the first parameters
  std::vector<int64_t> numbers;
  bool operator==(const KernelCall&) const = default;
};

struct GemmCall {
  Gemm gemm;
  std::array<void*, 3> buffers{};  // of A, B and C
  bool allows_tf32 = false;
  bool operator==(const GemmCall&) const = default;
};

struct ConvolutionCall {
  Convolution convolution;
  std::array<void*, 3> buffers{};  // of the input, the filters and the output
  bool allows_tf32 = false;
  void* workspace = nullptr;
  bool operator==(const ConvolutionCall&) const = default;
};

/// What a graph's options ask of its runs.
struct RunSettings {
  bool allows_tf32 = false;
  Replay replay = Replay::Unchanged;
};

/// Work that the device does in order. One thread uses a queue at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  /// These two return when they are done. No unfinished work may use the buffer of an upload.
  virtual void upload(void* buffer, const void* host, size_t bytes) = 0;
  virtual void download(void* host, void* buffer, size_t bytes) = 0;
  virtual void copy(void* to, void* from, size_t bytes) = 0;
  virtual void launch(KernelCall call) = 0;
  /// Only on a device that `has_library`.
  virtual void multiply(const GemmCall& call) = 0;
  /// The bytes of workspace that the device's library needs for the call, or nothing if it does not take it.
  virtual std::optional<size_t> prepare(const ConvolutionCall& /*call*/) { return std::nullopt; }
  /// Only for a call that it takes.
  virtual void convolve(const ConvolutionCall& /*call*/) {}
  /// For the launches to come, if the device can replay any.
  virtual void set_replay(Replay /*replay*/) {}
  /// Lets the device start on all the work so far.
  virtual void flush() = 0;
  virtual void finish() = 0;

  /// The buffer where kernels leave a FaultRecord.
  virtual void* fault_buffer() = 0;
  /// Finishes, and gives the record, which is then clear again.
  virtual FaultRecord take_fault() = 0;
};

/// A GPU. It is opened once and serves the whole process, so that sessions can pass each other tensors. Thread-safe.
class Device {
 public:
  struct Properties {
    Placement placement = Placement::Host;
    std::string identity;  // all that compiled code depends on
    bool has_double = true;
    size_t most_parameters = 0;
    size_t memory_bytes = 0;
    int cluster_blocks = 1;
    std::string inexact;  // how its float32 arithmetic falls short of the CPU's, if it does
  };
  struct Built {
    std::vector<Function> functions;
    std::string binary;  // to keep for next time; empty if there is nothing new to keep
    bool from_binary = false;
  };

  virtual ~Device() = default;
  const Properties& properties() const { return properties_; }
  Location location() const { return {properties_.placement, id_}; }

  /// Loads the binary if there is one that the driver takes, and otherwise compiles the source.
  virtual Built build(const std::string& source, const std::optional<std::string>& binary,
                      std::span<const std::string> names) = 0;
  /// Whether it has a library of matrix products, which this loads.
  virtual bool has_library() = 0;
  /// The same for convolutions.
  virtual bool has_convolutions() { return false; }
  /// Waits for the work of other libraries too, if they can share the device's memory.
  virtual void synchronize() {}
  /// Refuses a caller's tensor that kernels could not read.
  virtual void check_tensor(const Tensor& tensor) = 0;

  /// From a pool. Let go of a buffer only once no queue has work left on it.
  Buffer allocate(size_t bytes);
  /// Keeps memory that another library's stream may still use out of the pool, until the device has been waited for.
  void keep_until_idle(std::shared_ptr<const void> memory);
  /// A copy of host memory that never changes. It is made once for all who ask while any of them holds it.
  Buffer constant(const std::shared_ptr<const void>& host, size_t bytes, Queue& queue,
                  const Matrices& to_transpose = {});
  /// An idle queue, which goes back when it is let go.
  std::shared_ptr<Queue> lease_queue();

  /// Drivers do not survive a fork.
  bool is_inherited() const;
  void check_process() const;

 protected:
  explicit Device(int id);
  /// Null if there is no room. Any other failure is an error.
  virtual void* create_buffer(size_t bytes) = 0;
  virtual void destroy_buffer(void* buffer) = 0;
  virtual std::unique_ptr<Queue> create_queue() = 0;

  Properties properties_;

 private:
  void trim(size_t most_idle_bytes);
  void* take_idle(size_t capacity);
  /// Whether there was any.
  bool reclaim_lent_memory();

  const int id_;
  const uint64_t generation_;
  std::mutex mutex_;
  std::set<std::pair<size_t, void*>> idle_buffers_;  // by capacity
  size_t idle_bytes_ = 0;
  std::vector<std::shared_ptr<const void>> lent_;
  std::vector<std::unique_ptr<Queue>> idle_queues_;
  std::mutex constants_mutex_;
  std::map<std::tuple<const void*, size_t, Matrices>, std::weak_ptr<void>> constants_;
};

/// Opens the device at the first call. If there is none of its kind, the UNSUPPORTED error says why.
Device& device_for(Location location);
std::string_view name_of(Placement placement);
/// With the id, unless that is 0.
std::string name_of(Location location);

/// What kind of device seems to be installed. Finding out starts no driver, which would be lost to a forked child.
enum class Installed : uint8_t { Nothing, Processor, Gpu };
Installed find_installed(Placement placement);

/// These work outside any run, on the host and on any device.
Tensor make_tensor(DType dtype, std::vector<int64_t> shape, Location location);
void copy_anywhere(const Tensor& from, const Tensor& to);
Tensor copy_to(Location location, const Tensor& tensor);

}  // namespace symfuse::runtime::gpu
