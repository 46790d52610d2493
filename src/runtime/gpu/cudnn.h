#pragma once

#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/nvrtc.h"

namespace symfuse::runtime::gpu {

/// Null, after a warning, if there is none that suits the driver and card as this compiler does.
std::shared_ptr<const CudnnApi> load_cudnn(const Nvrtc& nvrtc);

/// NVIDIA's convolutions, for one queue. Like its queue, it is never destroyed. The context must be current.
class Cudnn {
 public:
  explicit Cudnn(const CudnnApi& api);

  /// Nothing if it does not take the call.
  std::optional<size_t> workspace_bytes(const ConvolutionCall& call);
  void convolve(const ConvolutionCall& call, void* stream);

 private:
  struct Method {
    int algorithm = 0;
    size_t workspace_bytes = 0;
  };

  void describe(const ConvolutionCall& call);
  std::optional<Method> method_for(const ConvolutionCall& call);

  const CudnnApi& api_;
  void* handle_ = nullptr;
  void* input_ = nullptr;  // descriptors
  void* filters_ = nullptr;
  void* output_ = nullptr;
  void* windows_ = nullptr;
  std::map<std::pair<Convolution, bool>, std::optional<Method>> methods_;
};

}  // namespace symfuse::runtime::gpu
