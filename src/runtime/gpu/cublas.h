#pragma once

#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/nvrtc.h"

namespace symfuse::runtime::gpu {

/// Null, after a warning, if there is none that suits the driver and card as this compiler does.
std::shared_ptr<const CublasApi> load_cublas(const Nvrtc& nvrtc);

/// NVIDIA's matrix products, for one queue. Like its queue, it is never destroyed.
class Cublas {
 public:
  explicit Cublas(const CudaShared& cuda);
  /// The context must be current.
  void multiply(const GemmCall& call, void* stream);

 private:
  const CublasApi& blas_;
  void* handle_ = nullptr;
  void* workspace_ = nullptr;
  void* stream_ = nullptr;
};

}  // namespace symfuse::runtime::gpu
