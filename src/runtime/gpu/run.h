#pragma once

#include <map>
#include <span>

#include "runtime/backend.h"
#include "runtime/gpu/device.h"

namespace symfuse::runtime::gpu {

/// A queue, and the feeds that have been copied to the device.
class DeviceRun final : public Run {
 public:
  DeviceRun(Device& device, std::span<const Datum> feeds, RunSettings settings);
  DeviceRun(const DeviceRun&) = delete;
  DeviceRun& operator=(const DeviceRun&) = delete;
  ~DeviceRun() override;

  bool allows_tf32() const { return allows_tf32_; }

  /// The queue, for work of this module that may still be under way after it has returned.
  Queue& queue_for(const std::shared_ptr<const Module>& module);
  /// Keeps memory that such work may use until the device has caught up.
  void retire(std::shared_ptr<const void> memory);
  /// Of host memory. A feed is copied only once.
  Buffer upload(const void* host, size_t bytes);

  void flush() override { queue_->flush(); }
  void wait() override;
  void move_to_host(Datum& datum, const RunContext& context) override;
  void copy(const Tensor& to, const Tensor& from) override;
  void deliver(Datum& output, std::optional<Location> wanted, const RunContext& context) override;
  Traffic traffic() const override { return traffic_; }

 private:
  Device& device_;
  std::shared_ptr<Queue> queue_;
  std::map<std::pair<const void*, size_t>, Buffer> feeds_;
  std::shared_ptr<const Module> busy_with_;
  std::vector<std::shared_ptr<const void>> retired_;
  bool allows_tf32_;
  bool fed_on_device_ = false;
  Traffic traffic_;
};

}  // namespace symfuse::runtime::gpu
