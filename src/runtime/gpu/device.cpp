#include "runtime/gpu/device.h"

#include <dlfcn.h>

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/algorithm.h"
#include "base/dtype.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "base/system.h"
#include "runtime/destinations.h"
#include "runtime/gpu/drivers.h"

namespace symfuse::runtime::gpu {
namespace {

/// Up to one part in so many of the memory is kept in idle buffers.
constexpr size_t kIdleShare = 8;

/// Eight sizes to each doubling, so that buffers serve again when shapes change a little.
size_t size_class(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 256);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

/// Devices are never destroyed: at exit a driver may be gone before the last tensor is.
struct OpenDevices {
  std::mutex mutex;
  std::map<std::pair<Placement, int>, Device*> devices;
};

}  // namespace

void* try_library(std::initializer_list<std::string> files) {
  for (const std::string& file : files) {
    if (void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  return nullptr;
}

void* open_library(std::initializer_list<std::string> files, std::string_view what) {
  if (void* library = try_library(files)) return library;
  fail(ErrorCode::Unsupported, "{} could not be loaded from {}", what, *files.begin());
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail(ErrorCode::Unsupported, "the driver is too old: it lacks {}", name);
  return symbol;
}

void fail_in_driver(const char* function, int status, bool out_of_memory) {
  if (out_of_memory) fail(ErrorCode::OutOfMemory, "the device is out of memory ({} gave {})", function, status);
  fail(ErrorCode::DeviceError, "the device's driver failed: {} gave {}", function, status);
}

void check_device_id(int id, int count) {
  if (id >= 0 && id < count) return;
  fail(ErrorCode::InvalidArgument, "there is no device_id {}: the driver has {} device(s), counted from 0", id, count);
}

Device::Device(int id) : id_(id), generation_(fork_generation()) {}

bool Device::is_inherited() const { return fork_generation() != generation_; }

void Device::check_process() const {
  if (!is_inherited()) return;
  fail(ErrorCode::Unsupported, "the device '{}' was opened before this process was forked; spawn the process instead",
       name_of(properties_.placement));
}

void Device::trim(size_t most_idle_bytes) {
  const std::lock_guard lock(mutex_);
  while (idle_bytes_ > most_idle_bytes) {
    const auto [capacity, buffer] = idle_buffers_.extract(std::prev(idle_buffers_.end())).value();
    idle_bytes_ -= capacity;
    destroy_buffer(buffer);
  }
}

/// The lowest address, so that a repeated run gets the same buffers in whatever order they came back, and is replayed.
void* Device::take_idle(size_t capacity) {
  const std::lock_guard lock(mutex_);
  const auto idle = idle_buffers_.lower_bound({capacity, nullptr});
  if (idle == idle_buffers_.end() || idle->first != capacity) return nullptr;
  idle_bytes_ -= capacity;
  return idle_buffers_.extract(idle).value().second;
}

void Device::keep_until_idle(std::shared_ptr<const void> memory) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (!contains(lent_, memory)) lent_.push_back(std::move(memory));
}

/// An event would wait for less, but the other library may have destroyed its stream by the time it lets go.
bool Device::reclaim_lent_memory() {
  std::unique_lock lock(mutex_);
  const auto lent = std::exchange(lent_, {});
  lock.unlock();
  try {
    if (!lent.empty()) synchronize();
  } catch (const Error&) {
    for (const auto& memory : lent) keep_until_idle(memory);
    throw;
  }
  return !lent.empty();
}

Buffer Device::allocate(size_t bytes) {
  // Without spare room, a checker such as Oclgrind sees every stray access.
  const size_t capacity = guard_pages_enabled() ? std::max<size_t>(bytes, 1) : size_class(bytes);
  void* buffer = take_idle(capacity);
  if (buffer == nullptr && reclaim_lent_memory()) buffer = take_idle(capacity);
  if (buffer == nullptr) buffer = create_buffer(capacity);
  if (buffer == nullptr) {
    trim(0);
    buffer = create_buffer(capacity);
  }
  if (buffer == nullptr) fail(ErrorCode::OutOfMemory, "the device has no room for {} bytes", bytes);
  return {buffer, [this, capacity](void* done) {
            if (is_inherited()) return;
            {
              const std::lock_guard lock(mutex_);
              idle_buffers_.emplace(capacity, done);
              idle_bytes_ += capacity;
            }
            trim(properties_.memory_bytes / kIdleShare);
          }};
}

Buffer Device::constant(const std::shared_ptr<const void>& host, size_t bytes, Queue& queue,
                        const Matrices& to_transpose) {
  const std::lock_guard lock(constants_mutex_);
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<void>& known = constants_[{host.get(), bytes, to_transpose}];
  if (Buffer buffer = known.lock()) return buffer;
  // The copy keeps the original alive, since that one's address is its key.
  const auto both = std::make_shared<std::pair<Buffer, std::shared_ptr<const void>>>(allocate(bytes), host);
  if (to_transpose != Matrices()) {
    queue.upload(both->first.get(), transposed(host.get(), bytes, to_transpose).data(), bytes);
  } else if (bytes > 0) {
    queue.upload(both->first.get(), host.get(), bytes);
  }
  Buffer buffer(both, both->first.get());
  known = buffer;
  return buffer;
}

std::shared_ptr<Queue> Device::lease_queue() {
  check_process();
  std::unique_lock lock(mutex_);
  if (idle_queues_.empty()) idle_queues_.push_back(create_queue());
  Queue* queue = idle_queues_.back().release();
  idle_queues_.pop_back();
  lock.unlock();
  return {queue, [this](Queue* done) {
            const std::lock_guard returning(mutex_);
            idle_queues_.emplace_back(done);
          }};
}

std::string_view name_of(Placement placement) {
  constexpr std::array kNames = {"cpu", "cuda", "opencl"};
  return kNames.at(static_cast<size_t>(placement));
}

std::string name_of(Location location) {
  const std::string kind(name_of(location.placement));
  return location.device_id == 0 ? kind : format("{}:{}", kind, location.device_id);
}

Device& device_for(Location location) {
  ensure(location.placement != Placement::Host, "the host is no device");
  static auto* const open = new OpenDevices;
  const std::lock_guard lock(open->mutex);
  const std::pair key(location.placement, location.device_id);
  // A driver that the parent has started is of no use for its other devices either.
  for (const auto& [other, device] : open->devices) {
    if (other.first == location.placement) device->check_process();
  }
  if (const auto known = open->devices.find(key); known != open->devices.end()) return *known->second;
  try {
    auto device = (location.placement == Placement::Cuda ? open_cuda : open_opencl)(location.device_id);
    return *(open->devices[key] = device.release());
  } catch (const Error& error) {
    fail(error.code() == ErrorCode::InvalidArgument ? error.code() : ErrorCode::Unsupported,
         "the device '{}' is not available: {}", name_of(location), error.what());
  }
}

Tensor make_tensor(DType dtype, std::vector<int64_t> shape, Location location) {
  if (location.placement == Placement::Host) return {dtype, std::move(shape)};
  if (!is_numeric(dtype)) fail(ErrorCode::Unsupported, "a device cannot hold {}", to_string(dtype));
  const Buffer buffer = device_for(location).allocate(Tensor(dtype, shape, nullptr, nullptr).byte_size());
  return {dtype, std::move(shape), buffer.get(), buffer, location};
}

void copy_anywhere(const Tensor& from, const Tensor& to) {
  const size_t bytes = to.byte_size();
  if (bytes == 0 || is_same_buffer(from, to)) return;
  const auto is_on_host = [](const Tensor& tensor) { return tensor.placement() == Placement::Host; };
  for (const Tensor* tensor : {&from, &to}) {
    if (tensor->data() == nullptr) fail(ErrorCode::InvalidArgument, "a tensor has no memory");
    if (is_on_host(*tensor)) continue;
    with_context([] { return "a tensor"; }, [&] { device_for(tensor->location()).check_tensor(*tensor); });
  }
  if (is_on_host(from) && is_on_host(to)) {
    std::memmove(to.data(), from.data(), bytes);
  } else if (is_on_host(from)) {
    device_for(to.location()).lease_queue()->upload(to.data(), from.data(), bytes);
  } else if (is_on_host(to)) {
    device_for(from.location()).lease_queue()->download(to.data(), from.data(), bytes);
  } else if (from.location() != to.location() || overlaps(from, to)) {
    copy_anywhere(copy_to({}, from), to);
  } else {
    const auto queue = device_for(to.location()).lease_queue();
    queue->copy(to.data(), from.data(), bytes);
    queue->finish();
  }
}

Tensor copy_to(Location location, const Tensor& tensor) {
  Tensor copy = make_tensor(tensor.dtype(), tensor.shape(), location);
  copy_anywhere(tensor, copy);
  return copy;
}

}  // namespace symfuse::runtime::gpu
