#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/settings.h"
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

/// What a graph's options ask of its runs.
struct RunSettings {
  bool allows_tf32 = false;
  Replay replay = Replay::Unchanged;
};

/// Work that the device does in order. One thread uses a queue at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  /// These two return when the host's memory is free again, or filled.
  virtual void upload(void* buffer, const void* host, size_t bytes) = 0;
  virtual void download(void* host, void* buffer, size_t bytes) = 0;
  virtual void copy(void* to, void* from, size_t bytes) = 0;
  virtual void launch(KernelCall call) = 0;
  /// Only on a device that `has_library`.
  virtual void multiply(const GemmCall& call) = 0;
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
    bool is_processor = false;
    bool has_double = true;
    size_t most_parameters = 0;
    size_t memory_bytes = 0;
    int cluster_blocks = 1;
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
  /// Refuses a caller's tensor that kernels could not read.
  virtual void check_tensor(const Tensor& tensor) = 0;

  /// From a pool. Let go of a buffer only once no queue has work left on it.
  Buffer allocate(size_t bytes);
  /// A copy of host memory that never changes. It is made once for all who ask while any of them holds it.
  Buffer constant(const std::shared_ptr<const void>& host, size_t bytes, Queue& queue);
  /// An idle queue, which goes back when it is let go.
  std::shared_ptr<Queue> lease_queue();

  /// Drivers do not survive a fork.
  bool is_inherited() const;
  void check_process() const;

 protected:
  explicit Device(int id);
  /// Null if there is no room.
  virtual void* create_buffer(size_t bytes) = 0;
  virtual void destroy_buffer(void* buffer) = 0;
  virtual std::unique_ptr<Queue> create_queue() = 0;

  Properties properties_;

 private:
  void trim(size_t most_idle_bytes);

  const int id_;
  const uint64_t generation_;
  std::mutex mutex_;
  std::multimap<size_t, void*> idle_buffers_;
  size_t idle_bytes_ = 0;
  std::vector<std::unique_ptr<Queue>> idle_queues_;
  std::mutex constants_mutex_;
  std::map<std::pair<const void*, size_t>, std::weak_ptr<void>> constants_;
};

/// Opens the device at the first call. If there is none of its kind, the UNSUPPORTED error says why.
Device& device_for(Location location);
std::string_view name_of(Placement placement);
/// With the id, unless that is 0.
std::string name_of(Location location);

/// Copies between the host and a tensor's device, outside any run.
Tensor copy_to_device(const Tensor& tensor, Location location);
Tensor copy_to_host(const Tensor& tensor);

}  // namespace symfuse::runtime::gpu
