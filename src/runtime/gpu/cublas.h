#pragma once

#include "runtime/gpu/cuda_api.h"

namespace symfuse::runtime::gpu {

/// NVIDIA's matrix products, for one queue. Like its queue, it is never destroyed.
class Cublas {
 public:
  /// Loads the library at the first call, and warns if it is missing.
  static bool is_available();

  explicit Cublas(const CudaApi& cuda);
  /// The context must be current.
  void multiply(const GemmCall& call, void* stream);

 private:
  void* handle_ = nullptr;
  void* workspace_ = nullptr;
  void* stream_ = nullptr;
};

}  // namespace symfuse::runtime::gpu
