#include "runtime/destinations.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::runtime {

bool overlaps(const Tensor& a, const Tensor& b) {
  if (a.location() != b.location()) return false;
  const auto start = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
  const bool is_first = start(a) <= start(b);
  const Tensor& first = is_first ? a : b;
  const Tensor& second = is_first ? b : a;
  // An OpenCL buffer is a handle, and has no address.
  const size_t reach = a.placement() == Placement::OpenCL ? std::min<size_t>(first.byte_size(), 1) : first.byte_size();
  return start(second) - start(first) < reach && second.element_count() > 0;
}

bool overlaps(const Tensor& tensor, const Datum& value) {
  if (const auto* other = std::get_if<Tensor>(&value)) return overlaps(tensor, *other);
  const auto* sequence = std::get_if<Sequence>(&value);
  return sequence != nullptr && any_of(*sequence, [&](const Tensor& other) { return overlaps(tensor, other); });
}

bool is_same_buffer(const Tensor& a, const Tensor& b) {
  return a.location() == b.location() && a.data() == b.data() && a.byte_size() == b.byte_size();
}

void check_fit(const Destination& destination, DType dtype, std::span<const int64_t> shape) {
  const Tensor& tensor = *destination.tensor;
  if (tensor.dtype() == dtype && std::ranges::equal(tensor.shape(), shape)) return;
  fail(ErrorCode::InvalidArgument, "output '{}' is {} with shape {}, but its buffer is {} with shape {}",
       destination.name, to_string(dtype), shape_text(shape), to_string(tensor.dtype()), shape_text(tensor.shape()));
}

void copy_on_host(const Tensor& to, const void* from) {
  if (to.dtype() == DType::String) {
    std::copy_n(static_cast<const std::string*>(from), to.element_count(), to.elements<std::string>().begin());
  } else if (to.element_count() > 0) {
    std::memcpy(to.data(), from, to.byte_size());
  }
}

void start_update(void* update, const void* initial, size_t bytes, ThreadPool& threads) {
  constexpr size_t kTaskBytes = size_t{1} << 18;
  if (update == initial || bytes == 0) return;
  const auto copy = [=](int64_t begin, int64_t end, int /*worker*/) {
    const size_t from = begin * kTaskBytes;
    const size_t length = std::min(end * kTaskBytes, bytes) - from;
    std::memcpy(static_cast<char*>(update) + from, static_cast<const char*>(initial) + from, length);
  };
  const int64_t tasks = ceil_div(static_cast<int64_t>(bytes), kTaskBytes);
  const auto count = static_cast<int>(std::min<size_t>(threads.thread_count(), bytes / kTaskBytes));
  count < 2 ? copy(0, tasks, 0) : threads.for_each(tasks, count, copy);
}

}  // namespace symfuse::runtime
