#include "runtime/gpu/run.h"

#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "runtime/destinations.h"
#include "runtime/errors.h"

namespace symfuse::runtime::gpu {

DeviceRun::DeviceRun(Device& device, std::span<const Datum> feeds, RunSettings settings)
    : device_(device), queue_(device.lease_queue()), allows_tf32_(settings.allows_tf32) {
  queue_->set_replay(settings.replay);
  for (const Datum& feed : feeds) {
    const auto* tensor = std::get_if<Tensor>(&feed);
    if (tensor == nullptr) continue;
    if (tensor->placement() == Placement::Host) {
      feeds_.try_emplace({tensor->data(), tensor->byte_size()});
    } else {
      fed_on_device_ = true;
    }
  }
}

/// After an error too, no buffer may go back to the pool while a kernel still uses it.
DeviceRun::~DeviceRun() {
  try {
    if (!device_.is_inherited()) wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the error that is under way says more
  }
}

Queue& DeviceRun::queue_for(const std::shared_ptr<const Module>& module) {
  if (busy_with_ != module) {
    wait();
    busy_with_ = module;
  }
  return *queue_;
}

void DeviceRun::retire(std::shared_ptr<const void> memory) {
  if (busy_with_ && memory) retired_.push_back(std::move(memory));
}

void DeviceRun::wait() {
  const auto module = std::exchange(busy_with_, nullptr);
  const auto memory = std::exchange(retired_, {});
  if (!module) return;
  if (module->checks.empty()) return queue_->finish();
  if (const FaultRecord fault = queue_->take_fault(); fault[0] != 0)
    fail_check(*module, 0, {fault[0] - 1, fault[1], fault[2]});
}

Buffer DeviceRun::upload(const void* host, size_t bytes) {
  const auto feed = feeds_.find({host, bytes});
  if (feed != feeds_.end() && feed->second) return feed->second;
  Buffer buffer = device_.allocate(bytes);
  if (bytes > 0) queue_->upload(buffer.get(), host, bytes);
  (feed != feeds_.end() ? traffic_.feed_bytes : traffic_.host_step_bytes) += static_cast<int64_t>(bytes);
  if (feed != feeds_.end()) feed->second = buffer;
  return buffer;
}

void DeviceRun::move_to_host(Datum& datum, const RunContext& context) {
  auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr || tensor->placement() == Placement::Host) return;
  wait();
  Tensor copy = context.allocate(tensor->dtype(), tensor->shape());
  if (copy.byte_size() > 0) queue_->download(copy.data(), tensor->data(), copy.byte_size());
  traffic_.host_step_bytes += static_cast<int64_t>(copy.byte_size());
  *tensor = std::move(copy);
}

void DeviceRun::copy(const Tensor& to, const Tensor& from) {
  wait();
  if (to.element_count() == 0) return;
  if (from.placement() == Placement::Host) {
    if (to.placement() == Placement::Host) return copy_on_host(to, from.data());
    queue_->upload(to.data(), from.data(), to.byte_size());
  } else if (to.placement() == Placement::Host) {
    queue_->download(to.data(), from.data(), to.byte_size());
  } else {
    queue_->copy(to.data(), from.data(), to.byte_size());
  }
  queue_->finish();
}

void DeviceRun::deliver(Datum& output, std::optional<Location> wanted, const RunContext& context) {
  const Traffic before = traffic_;
  auto* tensor = std::get_if<Tensor>(&output);
  if (wanted ? wanted->placement == Placement::Host : !fed_on_device_) {
    move_to_host(output, context);
  } else if (tensor != nullptr && tensor->placement() == Placement::Host && is_numeric(tensor->dtype())) {
    *tensor = copy_to(device_.location(), *tensor);
  }
  traffic_ = before;
}

}  // namespace symfuse::runtime::gpu
