// The constants are those of cuDNN 9's headers.
#include "runtime/gpu/cudnn.h"

#include "base/error.h"
#include "base/log.h"

namespace symfuse::runtime::gpu {

struct CudnnApi {
  explicit CudnnApi(void* library) : dnn{library, [](int status) { return status == 4003 || status == 4004; }} {}

  Driver dnn;
  DriverCall<void**> create{dnn, "cudnnCreate"};
  DriverCall<void*, void*> set_stream{dnn, "cudnnSetStream"};
  DriverCall<void**> create_tensor{dnn, "cudnnCreateTensorDescriptor"};
  DriverCall<void**> create_filters{dnn, "cudnnCreateFilterDescriptor"};
  DriverCall<void**> create_windows{dnn, "cudnnCreateConvolutionDescriptor"};
  DriverCall<void*, int, int, int, int, int, int> set_tensor{dnn, "cudnnSetTensor4dDescriptor"};
  DriverCall<void*, int, int, int, int, int, int> set_filters{dnn, "cudnnSetFilter4dDescriptor"};
  DriverCall<void*, int, int, int, int, int, int, int, int> set_windows{dnn, "cudnnSetConvolution2dDescriptor"};
  DriverCall<void*, int> set_groups{dnn, "cudnnSetConvolutionGroupCount"};
  DriverCall<void*, int> set_arithmetic{dnn, "cudnnSetConvolutionMathType"};
  DriverCall<void*, void*, void*, void*, void*, int, size_t*> workspace_size{dnn,
                                                                             "cudnnGetConvolutionForwardWorkspaceSize"};
  DriverCall<void*, const void*, void*, void*, void*, void*, void*, int, void*, size_t, const void*, void*, void*>
      convolve{dnn, "cudnnConvolutionForward"};
};

namespace {

constexpr int kCrossCorrelation = 1;
constexpr int kTensorCoreArithmetic = 1;
constexpr int kPlainArithmetic = 3;
/// The implicit products, with and without a table of indices. Winograd's and Fourier's transforms round otherwise.
constexpr std::array kAlgorithms = {1, 0};

int cudnn_type(DType type) {
  switch (type) {
    case DType::Float64: return 1;
    case DType::Float16: return 2;
    case DType::BFloat16: return 9;
    default: return 0;
  }
}

int cudnn_layout(bool is_channels_last) { return is_channels_last ? 1 : 0; }

}  // namespace

std::shared_ptr<const CudnnApi> load_cudnn(const Nvrtc& nvrtc) {
  try {
    void* library = open_library({"libcudnn.so.9", nvrtc.folder() + "/../../cudnn/lib/libcudnn.so.9"}, "cuDNN");
    const size_t major = reinterpret_cast<size_t (*)()>(find_symbol(library, "cudnnGetCudartVersion"))() / 1000;
    if (static_cast<int>(major) > nvrtc.major_version()) {
      fail(ErrorCode::Unsupported, "cuDNN is built for CUDA {}, and this device uses {}", major, nvrtc.major_version());
    }
    return std::make_shared<CudnnApi>(library);
  } catch (const Error& error) {
    warn("convolutions will use slower kernels: {}", error.what());
    return nullptr;
  }
}

Cudnn::Cudnn(const CudnnApi& api) : api_(api) {
  api_.create(&handle_);
  api_.create_tensor(&input_);
  api_.create_filters(&filters_);
  api_.create_tensor(&output_);
  api_.create_windows(&windows_);
}

void Cudnn::describe(const ConvolutionCall& call) {
  const Convolution& shape = call.convolution;
  const auto& [down, across] = shape.axes;
  const int type = cudnn_type(shape.dtype);
  api_.set_tensor(input_, cudnn_layout(shape.input_is_channels_last), type, shape.batch, shape.groups * shape.channels,
                  down.input, across.input);
  api_.set_filters(filters_, type, cudnn_layout(shape.filters_are_channels_last), shape.groups * shape.filters,
                   shape.channels, down.taps, across.taps);
  api_.set_tensor(output_, cudnn_layout(shape.output_is_channels_last), type, shape.batch, shape.groups * shape.filters,
                  down.output, across.output);
  api_.set_windows(windows_, down.pad, across.pad, down.stride, across.stride, down.dilation, across.dilation,
                   kCrossCorrelation, shape.dtype == DType::Float64 ? type : cudnn_type(DType::Float32));
  api_.set_groups(windows_, shape.groups);
  // Any other arithmetic lets it round float32 to TF32.
  const bool is_exact = element_size(shape.dtype) > 2 && !call.allows_tf32;
  api_.set_arithmetic(windows_, is_exact ? kPlainArithmetic : kTensorCoreArithmetic);
}

std::optional<Cudnn::Method> Cudnn::method_for(const ConvolutionCall& call) {
  constexpr size_t kMostMethods = 4096;
  const std::pair key(call.convolution, call.allows_tf32);
  if (const auto known = methods_.find(key); known != methods_.end()) return known->second;
  if (methods_.size() == kMostMethods) methods_.clear();
  describe(call);
  for (const int algorithm : kAlgorithms) {
    size_t bytes = 0;
    if (api_.workspace_size.attempt(handle_, input_, filters_, windows_, output_, algorithm, &bytes) == 0) {
      return methods_[key] = Method{algorithm, bytes};
    }
  }
  return methods_[key];
}

std::optional<size_t> Cudnn::workspace_bytes(const ConvolutionCall& call) {
  const auto method = method_for(call);
  return method ? std::optional(method->workspace_bytes) : std::nullopt;
}

void Cudnn::convolve(const ConvolutionCall& call, void* stream) {
  static constexpr double kWideOne = 1;
  static constexpr float kOne = 1;
  static constexpr double kZero = 0;  // in both types
  const Method method = method_for(call).value();
  describe(call);
  api_.set_stream(handle_, stream);
  api_.convolve(handle_, call.convolution.dtype == DType::Float64 ? static_cast<const void*>(&kWideOne) : &kOne, input_,
                call.buffers[0], filters_, call.buffers[1], windows_, method.algorithm, call.workspace,
                method.workspace_bytes, &kZero, output_, call.buffers[2]);
}

}  // namespace symfuse::runtime::gpu
