#include "symfuse/tensor.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "base/error.h"
#include "base/memory.h"

namespace symfuse {

Tensor::Tensor(DType dtype, std::vector<int64_t> shape) : Tensor(dtype, std::move(shape), nullptr, nullptr) {
  if (dtype == DType::String) {
    auto strings = std::make_shared<std::vector<std::string>>(element_count_);
    data_ = strings->data();
    owner_ = std::move(strings);
    return;
  }
  auto buffer = allocate_buffer(byte_size());
  data_ = buffer.get();
  owner_ = std::move(buffer);
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<const void> owner,
               Location location)
    : dtype_(dtype),
      location_(location),
      shape_(std::move(shape)),
      element_count_(checked_element_count(shape_)),
      data_(data),
      owner_(std::move(owner)) {}

Tensor Tensor::copy_of(const TensorView& view) {
  if (view.placement != Placement::Host) fail(ErrorCode::InvalidArgument, "only a host tensor can be copied");
  Tensor copy(view.dtype, {view.shape.begin(), view.shape.end()});
  if (view.dtype == DType::String) {
    std::copy_n(static_cast<const std::string*>(view.data), copy.element_count(), copy.elements<std::string>().begin());
  } else if (copy.element_count() > 0) {
    std::memcpy(copy.data(), view.data, copy.byte_size());
  }
  return copy;
}

Tensor Tensor::borrow(const TensorView& view) {
  return {view.dtype,
          {view.shape.begin(), view.shape.end()},
          const_cast<void*>(view.data),
          nullptr,
          {view.placement, view.device_id}};
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  Tensor result(dtype_, std::move(shape), data_, owner_, location_);
  if (result.element_count() != element_count_) {
    fail(ErrorCode::InvalidArgument, "cannot reshape {} to {}", shape_text(shape_), shape_text(result.shape()));
  }
  return result;
}

}  // namespace symfuse
