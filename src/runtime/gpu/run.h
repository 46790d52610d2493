#pragma once

#include <map>
#include <span>

#include "runtime/gpu/device.h"
#include "runtime/library.h"

namespace symfuse::runtime::gpu {

/// Whoever launches kernels, and knows what their checks stand for.
class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual bool has_checks() const = 0;
  [[noreturn]] virtual void fail_check(const FaultRecord& fault) const = 0;
};

/// What the executables of one run of a graph share: a queue, and the feeds that have been copied to the device.
/// Executables take tensors from either side, and leave each result on the side that made it.
/// They return without waiting for the device.
class Run {
 public:
  /// The feeds must not change while the run lasts.
  Run(Device& device, std::span<const Datum> feeds, bool allows_tf32);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  Device& device() const { return device_; }
  bool allows_tf32() const { return allows_tf32_; }

  /// The queue, for work that may still be under way after the launcher has returned.
  Queue& queue_for(const std::shared_ptr<const Launcher>& launcher);
  /// Keeps memory that such work may use until the device has caught up.
  void retire(std::vector<std::shared_ptr<const void>> memory);
  void flush() { queue_->flush(); }
  /// Lets the device catch up, and reports the first check that failed there.
  void wait();

  /// Of host memory. A feed is copied only once.
  Buffer upload(const void* host, size_t bytes);
  /// Replaces a tensor on the device by a copy on the host, and leaves any other value alone.
  void move_to_host(Datum& datum, const RunContext& context);
  /// Waits, and puts the caller's outputs where the feeds were: on the device if any of those was.
  void deliver(std::span<Datum> outputs, const RunContext& context);

  int64_t feed_bytes() const { return feed_bytes_; }
  /// All other copies, but for those of `deliver`.
  int64_t host_step_bytes() const { return host_step_bytes_; }

 private:
  Device& device_;
  std::shared_ptr<Queue> queue_;
  std::map<std::pair<const void*, size_t>, Buffer> feeds_;
  std::shared_ptr<const Launcher> busy_with_;
  std::vector<std::shared_ptr<const void>> retired_;
  bool allows_tf32_;
  bool fed_on_device_ = false;
  int64_t feed_bytes_ = 0;
  int64_t host_step_bytes_ = 0;
};

}  // namespace symfuse::runtime::gpu
