#include "session/bound_outputs.h"

#include <algorithm>

#include "base/algorithm.h"
#include "base/dtype.h"
#include "base/error_context.h"
#include "base/signature.h"
#include "runtime/gpu/device.h"

namespace symfuse {
namespace {

void check_memory(const Tensor& buffer, const runtime::Backend& backend) {
  if (buffer.data() == nullptr && buffer.element_count() > 0) fail(ErrorCode::InvalidArgument, "it has no memory");
  if (buffer.placement() == Placement::Host) return;
  if (buffer.location() != backend.location() || !is_numeric(buffer.dtype())) {
    fail(ErrorCode::InvalidArgument, "it is on a device where this graph cannot write it");
  }
  backend.check_tensor(buffer);
}

/// Whether the buffer shares memory with the input in any way but by being all of it.
bool overlaps_in_part(const Tensor& buffer, const Datum& input) {
  const auto* tensor = std::get_if<Tensor>(&input);
  return runtime::overlaps(buffer, input) && (tensor == nullptr || !runtime::is_same_buffer(buffer, *tensor));
}

bool has_aligned_elements(const Tensor& buffer) {
  const size_t alignment = std::min(element_size(buffer.dtype()), alignof(int64_t));
  return buffer.placement() != Placement::Host || reinterpret_cast<uintptr_t>(buffer.data()) % alignment == 0;
}

}  // namespace

BoundOutputs::BoundOutputs(std::span<const OutputBuffer> buffers, std::span<const std::string_view> names,
                           std::span<const Datum> inputs, const runtime::Backend& backend)
    : buffers_(buffers), all_(names.size()), direct_(names.size()) {
  if (buffers.size() > names.size()) {
    fail(ErrorCode::InvalidArgument, "expected at most {} output buffers, but got {}", names.size(), buffers.size());
  }
  for (size_t k = 0; k < buffers.size(); ++k) {
    const Tensor& buffer = buffers[k].tensor;
    if (const auto wanted = buffers[k].location; wanted && wanted != Location() && wanted != backend.location()) {
      fail(ErrorCode::InvalidArgument, "output '{}' is wanted on the device '{}', but the graph runs on '{}'", names[k],
           runtime::gpu::name_of(*wanted), runtime::gpu::name_of(backend.location()));
    }
    if (buffer.dtype() == DType::Undefined) continue;
    with_context([&] { return format("the buffer of output '{}'", names[k]); }, [&] { check_memory(buffer, backend); });
    const bool is_entangled = any_of(inputs, [&](const Datum& input) { return overlaps_in_part(buffer, input); });
    if (is_entangled && buffers[k].is_optional) continue;
    for (const runtime::Destination& other : std::span(all_).first(k)) {
      if (other.tensor == nullptr || !runtime::overlaps(buffer, *other.tensor)) continue;
      fail(ErrorCode::InvalidArgument, "the buffers of outputs '{}' and '{}' overlap", other.name, names[k]);
    }
    all_[k] = {&buffer, names[k], buffers[k].is_optional};
    if (!is_entangled && has_aligned_elements(buffer)) direct_[k] = all_[k];
    if (is_entangled) direct_[k] = {.name = names[k], .is_entangled = true};
  }
}

bool BoundOutputs::takes(size_t output, const Datum& value) const {
  if (all_.empty() || all_[output].tensor == nullptr) return false;
  const runtime::Destination& bound = all_[output];
  const auto* tensor = std::get_if<Tensor>(&value);
  if (bound.is_optional) {
    return tensor != nullptr && tensor->dtype() == bound.tensor->dtype() && tensor->shape() == bound.tensor->shape();
  }
  if (tensor == nullptr) {
    fail(ErrorCode::InvalidArgument, "output '{}' is {}, which no buffer can hold", bound.name, describe(value));
  }
  runtime::check_fit(bound, tensor->dtype(), tensor->shape());
  return true;
}

int64_t BoundOutputs::fill(Outputs& outputs, runtime::Run& run) const {
  int64_t copied = 0;
  for (size_t k = 0; k < all_.size(); ++k) {
    if (!takes(k, outputs[k])) continue;
    const Tensor& buffer = *all_[k].tensor;
    if (const Tensor& result = std::get<Tensor>(outputs[k]); !runtime::is_same_buffer(buffer, result)) {
      run.copy(buffer, result);
      copied += static_cast<int64_t>(buffer.byte_size());
    }
    outputs[k] = buffer;
  }
  return copied;
}

}  // namespace symfuse
