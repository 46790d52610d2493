#pragma once

#include <map>
#include <span>

#include "runtime/gpu/device.h"
#include "runtime/library.h"

namespace symfuse::runtime::gpu {

/// What the executables of one run of a graph share: a queue, and the feeds that have been copied to the device.
/// Executables take tensors from either side, and leave each result on the side that made it.
class Run {
 public:
  /// The feeds must not change while the run lasts.
  Run(Device& device, std::span<const Datum> feeds);

  Device& device() const { return device_; }
  Queue& queue() const { return *queue_; }

  /// Of host memory. A feed is copied only once.
  Buffer upload(const void* host, size_t bytes);
  /// Replaces a tensor on the device by a copy on the host, and leaves any other value alone.
  void move_to_host(Datum& datum, const RunContext& context);
  /// Puts the caller's outputs where the feeds were: on the device if any of those was.
  void deliver(std::span<Datum> outputs, const RunContext& context);

  int64_t feed_bytes() const { return feed_bytes_; }
  /// All other copies, but for those of `deliver`.
  int64_t host_step_bytes() const { return host_step_bytes_; }

 private:
  Device& device_;
  std::shared_ptr<Queue> queue_;
  std::map<std::pair<const void*, size_t>, Buffer> feeds_;
  bool fed_on_device_ = false;
  int64_t feed_bytes_ = 0;
  int64_t host_step_bytes_ = 0;
};

}  // namespace symfuse::runtime::gpu
