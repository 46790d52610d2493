// The constants are those of cublas_api.h and library_types.h.
#include "runtime/gpu/cublas.h"

#include "base/error.h"
#include "base/log.h"

namespace symfuse::runtime::gpu {

struct CublasApi {
  explicit CublasApi(void* library) : blas{library, [](int status) { return status == 3; }} {}

  Driver blas;
  DriverCall<void**> create{blas, "cublasCreate_v2"};
  DriverCall<void*, void*> set_stream{blas, "cublasSetStream_v2"};
  DriverCall<void*, void*, size_t> set_workspace{blas, "cublasSetWorkspace_v2"};
  DriverCall<void*, int, int, int, int, int, const void*, void*, int, int, void*, int, int, const void*, void*, int,
             int, int, int>
      multiply{blas, "cublasGemmEx"};
  DriverCall<void*, int, int, int, int, int, const void*, void*, int, int, int64_t, void*, int, int, int64_t,
             const void*, void*, int, int, int64_t, int, int, int>
      multiply_batch{blas, "cublasGemmStridedBatchedEx"};
};

namespace {

constexpr int kCompute32 = 68;
constexpr int kCompute64 = 70;
constexpr int kComputeTf32 = 77;
constexpr int kDefaultAlgorithm = -1;
constexpr size_t kWorkspaceBytes = size_t{32} << 20;

struct Operand {
  Operand(const Gemm::Matrix& matrix, void* buffer)
      : data(static_cast<std::byte*>(buffer) + matrix.start * static_cast<int64_t>(element_size(matrix.dtype))),
        type(type_code(matrix.dtype)),
        operation(matrix.transposed ? 1 : 0),
        leading(static_cast<int>(matrix.leading)),
        stride(matrix.batch_stride) {}

  static int type_code(DType type) {
    switch (type) {
      case DType::Float64: return 1;
      case DType::Float16: return 2;
      case DType::BFloat16: return 14;
      default: return 0;
    }
  }

  void* data;
  int type;
  int operation;
  int leading;
  int64_t stride;
};

}  // namespace

std::shared_ptr<const CublasApi> load_cublas(const Nvrtc& nvrtc) {
  const std::string folder = nvrtc.folder();
  for (int major = nvrtc.major_version(); major >= Nvrtc::kOldestMajor; --major) {
    const std::string file = format("libcublas.so.{}", major);
    void* library = try_library({file, format("{}/{}", folder, file), format("{}/../../cublas/lib/{}", folder, file)});
    if (library != nullptr) return std::make_shared<CublasApi>(library);
  }
  warn("matrix products will use slower kernels: cuBLAS could not be loaded from libcublas.so.{}",
       nvrtc.major_version());
  return nullptr;
}

Cublas::Cublas(const CudaShared& cuda) : blas_(*cuda.cublas) {
  const InContext current(cuda.api);
  cuda.api.allocate(&workspace_, kWorkspaceBytes);
  try {
    blas_.create(&handle_);
  } catch (const Error&) {
    cuda.api.free.attempt(workspace_);
    throw;
  }
}

void Cublas::multiply(const GemmCall& call, void* stream) {
  if (stream != stream_) {
    stream_ = nullptr;
    blas_.set_stream(handle_, stream);
    // A new stream resets the workspace, and without one a recorded call would allocate.
    blas_.set_workspace(handle_, workspace_, kWorkspaceBytes);
    stream_ = stream;
  }
  const Gemm& gemm = call.gemm;
  const Operand a(gemm.a, call.buffers[0]);
  const Operand b(gemm.b, call.buffers[1]);
  const Operand c(gemm.c, call.buffers[2]);
  const bool is_wide = gemm.c.dtype == DType::Float64;
  const bool rounds = call.allows_tf32 && gemm.a.dtype == DType::Float32;
  const int arithmetic = is_wide ? kCompute64 : rounds ? kComputeTf32 : kCompute32;
  constexpr double kWideOne = 1;
  constexpr float kOne = 1;
  constexpr double kZero = 0;  // in both types
  const void* one = is_wide ? static_cast<const void*>(&kWideOne) : &kOne;
  const auto m = static_cast<int>(gemm.m);
  const auto n = static_cast<int>(gemm.n);
  const auto k = static_cast<int>(gemm.k);
  if (gemm.batch == 1) {
    return blas_.multiply(handle_, a.operation, b.operation, m, n, k, one, a.data, a.type, a.leading, b.data, b.type,
                          b.leading, &kZero, c.data, c.type, c.leading, arithmetic, kDefaultAlgorithm);
  }
  blas_.multiply_batch(handle_, a.operation, b.operation, m, n, k, one, a.data, a.type, a.leading, a.stride, b.data,
                       b.type, b.leading, b.stride, &kZero, c.data, c.type, c.leading, c.stride,
                       static_cast<int>(gemm.batch), arithmetic, kDefaultAlgorithm);
}

}  // namespace symfuse::runtime::gpu
