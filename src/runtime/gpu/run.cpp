#include "runtime/gpu/run.h"

#include <utility>

#include "base/algorithm.h"
#include "base/dtype.h"
#include "base/error.h"

namespace symfuse::runtime::gpu {

Run::Run(Device& device, std::span<const Datum> feeds, bool allows_tf32)
    : device_(device), queue_(device.lease_queue()), allows_tf32_(allows_tf32) {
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
Run::~Run() {
  try {
    if (!device_.is_inherited()) wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the error that is under way says more
  }
}

Queue& Run::queue_for(const std::shared_ptr<const Launcher>& launcher) {
  if (busy_with_ != launcher) {
    wait();
    busy_with_ = launcher;
  }
  return *queue_;
}

void Run::retire(std::vector<std::shared_ptr<const void>> memory) {
  if (busy_with_) append(retired_, memory);
}

void Run::wait() {
  const auto launcher = std::exchange(busy_with_, nullptr);
  const auto memory = std::exchange(retired_, {});
  if (!launcher) return;
  if (!launcher->has_checks()) return queue_->finish();
  if (const FaultRecord fault = queue_->take_fault(); fault[0] != 0) launcher->fail_check(fault);
}

Buffer Run::upload(const void* host, size_t bytes) {
  const auto feed = feeds_.find({host, bytes});
  if (feed != feeds_.end() && feed->second) return feed->second;
  Buffer buffer = device_.allocate(bytes);
  if (bytes > 0) queue_->upload(buffer.get(), host, bytes);
  (feed != feeds_.end() ? feed_bytes_ : host_step_bytes_) += static_cast<int64_t>(bytes);
  if (feed != feeds_.end()) feed->second = buffer;
  return buffer;
}

void Run::move_to_host(Datum& datum, const RunContext& context) {
  auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr || tensor->placement() == Placement::Host) return;
  wait();
  Tensor copy = context.allocate(tensor->dtype(), tensor->shape());
  if (copy.byte_size() > 0) queue_->download(copy.data(), tensor->data(), copy.byte_size());
  host_step_bytes_ += static_cast<int64_t>(copy.byte_size());
  *tensor = std::move(copy);
}

void Run::deliver(std::span<Datum> outputs, const RunContext& context) {
  wait();
  const int64_t before = host_step_bytes_;
  for (Datum& output : outputs) {
    auto* tensor = std::get_if<Tensor>(&output);
    if (!fed_on_device_) {
      move_to_host(output, context);
    } else if (tensor != nullptr && tensor->placement() == Placement::Host && is_numeric(tensor->dtype())) {
      *tensor = copy_to_device(*tensor, device_.properties().placement);
    }
  }
  host_step_bytes_ = before;
}

}  // namespace symfuse::runtime::gpu
