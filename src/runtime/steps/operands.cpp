#include "runtime/steps/operands.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "base/scalar.h"

namespace symfuse::runtime {

Tensor tensor_at(Operands operands, size_t k) {
  const Tensor* tensor = k < operands.size() ? std::get_if<Tensor>(&operands[k]) : nullptr;
  if (tensor == nullptr) fail(ErrorCode::InvalidArgument, "expected input {} to be a tensor", k);
  const size_t alignment = std::clamp<size_t>(element_size(tensor->dtype()), 1, alignof(double));
  return reinterpret_cast<uintptr_t>(tensor->data()) % alignment == 0 ? *tensor : Tensor::copy_of(tensor->view());
}

std::optional<Tensor> optional_tensor_at(Operands operands, size_t k) {
  if (k >= operands.size() || std::holds_alternative<std::monostate>(operands[k])) return std::nullopt;
  Tensor tensor = tensor_at(operands, k);
  return tensor.element_count() == 0 ? std::nullopt : std::optional(std::move(tensor));
}

int64_t integer_at(Operands operands, size_t k) {
  const Tensor tensor = tensor_at(operands, k);
  if (tensor.element_count() != 1 || !is_integer(tensor.dtype())) {
    fail(ErrorCode::InvalidArgument, "expected input {} to be one integer, but got {}{}", k, to_string(tensor.dtype()),
         shape_text(tensor.shape()));
  }
  return load_scalar(tensor.data(), 0, tensor.dtype());
}

AxisSplit split_at(const std::vector<int64_t>& shape, int64_t axis) {
  const std::span sizes(shape);
  return {checked_element_count(sizes.first(axis)), shape[axis], checked_element_count(sizes.subspan(axis + 1))};
}

std::vector<int64_t> with_size(std::vector<int64_t> shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    fail(ErrorCode::InvalidArgument, "the index {} is out of range for size {}", index, size);
  }
  return index < 0 ? index + size : index;
}

void copy_elements(const Tensor& to, int64_t to_start, const Tensor& from, int64_t from_start, int64_t count) {
  if (count == 0) return;
  if (to.dtype() == DType::String) {
    std::copy_n(&from.elements<std::string>()[from_start], count, &to.elements<std::string>()[to_start]);
    return;
  }
  const size_t size = element_size(to.dtype());
  std::memcpy(static_cast<char*>(to.data()) + to_start * size, static_cast<char*>(from.data()) + from_start * size,
              count * size);
}

Tensor take_slices(const Tensor& tensor, int64_t axis, std::span<const int64_t> positions, const RunContext& context) {
  const auto [outer, size, inner] = split_at(tensor.shape(), axis);
  Tensor result = context.allocate(tensor.dtype(), with_size(tensor.shape(), axis, std::ssize(positions)));
  int64_t written = 0;
  for (int64_t row = 0; written < result.element_count(); ++row) {
    for (size_t first = 0, last = 0; first < positions.size(); first = ++last) {
      while (last + 1 < positions.size() && positions[last + 1] == positions[last] + 1) ++last;
      const int64_t count = static_cast<int64_t>(last - first + 1) * inner;
      copy_elements(result, written, tensor, (row * size + positions[first]) * inner, count);
      written += count;
    }
  }
  return result;
}

Tensor vector_of(std::span<const int64_t> values, const RunContext& context) {
  Tensor result = context.allocate(DType::Int64, {std::ssize(values)});
  std::copy(values.begin(), values.end(), result.elements<int64_t>().begin());
  return result;
}

int threads_for(int64_t tasks, int64_t cost, const RunContext& context) {
  constexpr double kCostOfWaking = 16384;
  const double worth = static_cast<double>(tasks) * static_cast<double>(cost) / kCostOfWaking;
  const auto most = static_cast<double>(std::min<int64_t>(tasks, context.threads.thread_count()));
  return static_cast<int>(std::max(std::min(worth, most), 1.0));
}

}  // namespace symfuse::runtime
