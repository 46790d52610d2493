#pragma once

#include <vector>

#include "symfuse/export.h"
#include "symfuse/tensor.h"

/// Tensors on a GPU, outside any run. Every failure is an `Error`.
namespace symfuse {

/// Numeric elements are left uninitialized, and a device holds no others.
SYMFUSE_API Tensor allocate_tensor(DType dtype, std::vector<int64_t> shape, Location location);

/// Between numeric tensors of one type and element count, wherever each lies. It is done when it returns.
SYMFUSE_API void copy_tensor(const Tensor& from, const Tensor& to);

/// Waits for all that the process has given a CUDA device, on any stream. Elsewhere there is nothing to wait for.
SYMFUSE_API void synchronize_device(Location location);

}  // namespace symfuse
