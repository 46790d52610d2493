#include "symfuse/device.h"

#include <utility>

#include "base/dtype.h"
#include "runtime/gpu/device.h"
#include "session/guarded.h"

namespace symfuse {

Tensor allocate_tensor(DType dtype, std::vector<int64_t> shape, Location location) {
  return guarded([&] { return runtime::gpu::make_tensor(dtype, std::move(shape), location); });
}

void copy_tensor(const Tensor& from, const Tensor& to) {
  if (!is_numeric(from.dtype()) || from.dtype() != to.dtype() || from.element_count() != to.element_count()) {
    fail(ErrorCode::InvalidArgument, "cannot copy {}{} to {}{}", to_string(from.dtype()), shape_text(from.shape()),
         to_string(to.dtype()), shape_text(to.shape()));
  }
  guarded([&] { runtime::gpu::copy_anywhere(from, to); });
}

void synchronize_device(Location location) {
  if (location.placement == Placement::Cuda) guarded([&] { runtime::gpu::device_for(location).synchronize(); });
}

}  // namespace symfuse
