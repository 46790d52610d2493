// The constants are those of cublas_api.h and library_types.h.
#include "runtime/gpu/cublas.h"

#include "base/error.h"
#include "base/log.h"
#include "runtime/gpu/nvrtc.h"

namespace symfuse::runtime::gpu {
namespace {

constexpr int kCompute32 = 68;
constexpr int kCompute64 = 70;
constexpr int kComputeTf32 = 77;
constexpr int kDefaultAlgorithm = -1;
constexpr size_t kWorkspaceBytes = size_t{32} << 20;

void* open_cublas() {
  const std::string folder = nvrtc_folder();
  return open_library({"libcublas.so.13", folder + "/libcublas.so.13", "libcublas.so.12", folder + "/libcublas.so.12",
                       folder + "/../../cublas/lib/libcublas.so.12"},
                      "cuBLAS, which symfuse[cuda] installs,");
}

struct CublasApi {
  Driver blas{open_cublas(), [](int status) { return status == 3; }};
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

const std::optional<CublasApi>& api() {
  static const auto loaded = []() -> std::optional<CublasApi> {
    try {
      return CublasApi();
    } catch (const Error& error) {
      warn("matrix products will use slower kernels: {}", error.what());
      return std::nullopt;
    }
  }();
  return loaded;
}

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

bool Cublas::is_available() { return api().has_value(); }

Cublas::Cublas(const CudaApi& cuda) {
  const InContext current(cuda);
  cuda.allocate(&workspace_, kWorkspaceBytes);
  try {
    api().value().create(&handle_);
  } catch (const Error&) {
    cuda.free.attempt(workspace_);
    throw;
  }
}

void Cublas::multiply(const GemmCall& call, void* stream) {
  const CublasApi& blas = api().value();
  if (stream != stream_) {
    blas.set_stream(handle_, stream_ = stream);
    // A new stream resets the workspace, and without one a recorded call would allocate.
    blas.set_workspace(handle_, workspace_, kWorkspaceBytes);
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
    return blas.multiply(handle_, a.operation, b.operation, m, n, k, one, a.data, a.type, a.leading, b.data, b.type,
                         b.leading, &kZero, c.data, c.type, c.leading, arithmetic, kDefaultAlgorithm);
  }
  blas.multiply_batch(handle_, a.operation, b.operation, m, n, k, one, a.data, a.type, a.leading, a.stride, b.data,
                      b.type, b.leading, b.stride, &kZero, c.data, c.type, c.leading, c.stride,
                      static_cast<int>(gemm.batch), arithmetic, kDefaultAlgorithm);
}

}  // namespace symfuse::runtime::gpu
