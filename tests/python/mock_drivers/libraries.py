"""NVRTC, cuBLAS and cuDNN. The last two compute with NumPy from the descriptions that they get."""

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from mock_drivers.stubs import at, put, serve, text_at


class Nvrtc:
    """A binary is its source, after a line with the compiler's version and the architecture."""

    def __init__(self, cuda, major, architectures):
        self.cuda, self.major, self.architectures = cuda, major, architectures
        self.flags = []  # of the last compilation
        serve(f"libnvrtc.so.{major}", self, "nvrtc")

    def nvrtcVersion(self, major, minor):
        put(major, self.major, np.int32)
        put(minor, 0, np.int32)

    def nvrtcGetNumSupportedArchs(self, count):
        put(count, len(self.architectures), np.int32)

    def nvrtcGetSupportedArchs(self, architectures):
        put(architectures, self.architectures, np.int32)

    def nvrtcCreateProgram(self, program, source):
        self.cuda.new_handle(program, bytearray(text_at(source).encode() + b"\0"))

    def nvrtcDestroyProgram(self):
        pass

    def nvrtcCompileProgram(self, program, count: int, flags):
        self.flags = [text_at(int(flag)) for flag in at(flags, count)]
        (architecture,) = [int(flag.split("=sm_")[1]) for flag in self.flags if "=sm_" in flag]
        assert architecture in self.architectures
        self.cuda[program][:0] = f"{self.major} {architecture}\n".encode()

    def nvrtcGetCUBINSize(self, program, size):
        put(size, len(self.cuda[program]))

    def nvrtcGetCUBIN(self, program, binary):
        put(binary, np.frombuffer(self.cuda[program], np.uint8), np.uint8)

    nvrtcGetProgramLogSize = nvrtcGetProgramLog = nvrtcDestroyProgram


def strided(cuda, address, dtype, shape, strides):
    size = np.dtype(dtype).itemsize
    reach = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)) + 1
    memory = cuda.memory(address, reach * size).view(f"u{size}")
    return as_strided(memory, shape, [stride * size for stride in strides]).view(dtype)


def check_factors(alpha, beta, dtype):
    assert [at(address, 1, np.float64 if dtype is np.float64 else np.float32)[0] for address in (alpha, beta)] == [1, 0]


class Cublas:
    TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}  # noqa: RUF012
    FLOAT32, FLOAT64, TF32 = 68, 70, 77

    def __init__(self, cuda, major):
        self.cuda, self.major = cuda, major
        self.products = []  # for each: the operands' type, the arithmetic, and the addresses of the operands
        serve(f"libcublas.so.{major}", self, "cublas")

    def cublasCreate_v2(self, handle):
        assert self.major <= self.cuda.version // 1000
        self.cuda.new_handle(handle, {"device": self.cuda.device})

    def cublasSetStream_v2(self, handle, stream):
        self.cuda[handle].update(stream=stream, has_workspace=False)

    def cublasSetWorkspace_v2(self, handle, workspace, size):
        self.cuda[handle]["has_workspace"] = self.cuda.memory(workspace, size).size > 0

    # fmt: off
    def cublasGemmEx(self, handle, flip_a: int, flip_b: int, m: int, n: int, k: int, alpha, a, a_type: int, lda: int,
                     b, b_type: int, ldb: int, beta, c, c_type: int, ldc: int, arithmetic: int):
        return self.cublasGemmStridedBatchedEx(handle, flip_a, flip_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type,
                                               ldb, 0, beta, c, c_type, ldc, 0, 1, arithmetic)

    def cublasGemmStridedBatchedEx(self, handle, flip_a: int, flip_b: int, m: int, n: int, k: int, alpha,
                                   a, a_type: int, lda: int, a_step, b, b_type: int, ldb: int, b_step, beta,
                                   c, c_type: int, ldc: int, c_step, batch: int, arithmetic: int):
    # fmt: on
        operands, result = self.TYPES[a_type], self.TYPES[c_type]
        assert (self.cuda[handle]["device"], self.cuda[handle]["has_workspace"]) == (self.cuda.device, True)
        assert a_type == b_type
        assert result is (np.float64 if operands is np.float64 else np.float32)
        assert (arithmetic == self.FLOAT64) == (operands is np.float64)
        check_factors(alpha, beta, result)
        self.products.append((np.dtype(operands).name, arithmetic, a, b))

        def matrix(address, dtype, rows, columns, leading, step, flip):
            assert leading >= (columns if flip else rows)
            strides = (step, leading, 1) if flip else (step, 1, leading)
            return strided(self.cuda, address, dtype, (batch, rows, columns), strides)

        def multiply():
            left = matrix(a, operands, m, k, lda, a_step, flip_a).astype(np.float64)
            right = matrix(b, operands, k, n, ldb, b_step, flip_b).astype(np.float64)
            matrix(c, result, m, n, ldc, c_step, False)[...] = left @ right

        return self.cuda.enqueue(self.cuda[handle]["stream"], multiply)


class Cudnn:
    TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 9: ml_dtypes.bfloat16}  # noqa: RUF012
    NOT_SUPPORTED = 3000
    WORKSPACE_BYTES = 1000

    def __init__(self, cuda):
        self.cuda = cuda
        self.cuda_version = 12000
        self.algorithms = [0, 1]  # those that it supports
        self.convolutions = []  # for each, its descriptors
        serve("libcudnn.so.9", self, "cudnn")

    def cudnnGetCudartVersion(self):
        return self.cuda_version

    def cudnnCreate(self, handle):
        self.cuda.new_handle(handle, {"device": self.cuda.device})

    cudnnCreateTensorDescriptor = cudnnCreateFilterDescriptor = cudnnCreateConvolutionDescriptor = cudnnCreate

    def cudnnSetStream(self, handle, stream):
        self.cuda[handle]["stream"] = stream

    def cudnnSetTensor4dDescriptor(self, tensor, layout: int, dtype: int, n: int, c: int, h: int, w: int):
        assert min(n, c, h, w) > 0
        self.cuda[tensor].update(layout=("NCHW", "NHWC")[layout], dtype=self.TYPES[dtype], shape=(n, c, h, w))

    def cudnnSetFilter4dDescriptor(self, tensor, dtype: int, layout: int, k: int, c: int, h: int, w: int):
        self.cudnnSetTensor4dDescriptor(tensor, layout, dtype, k, c, h, w)

    def cudnnSetConvolution2dDescriptor(
        self, handle, pad_h: int, pad_w: int, u: int, v: int, gap_h: int, gap_w: int, mode: int, sums: int
    ):
        assert min(pad_h, pad_w, u - 1, v - 1, gap_h - 1, gap_w - 1) >= 0
        assert mode == 1  # cross-correlation
        self.cuda[handle].update(pads=(pad_h, pad_w), strides=(u, v), gaps=(gap_h, gap_w), sums=self.TYPES[sums])

    def cudnnSetConvolutionGroupCount(self, handle, groups: int):
        self.cuda[handle]["groups"] = groups

    def cudnnSetConvolutionMathType(self, handle, math: int):
        self.cuda[handle]["math"] = ("default", "tensor", "converting", "fma")[math]

    def cudnnGetConvolutionForwardWorkspaceSize(self, handle, x, w, how, y, algorithm: int, size):
        x, w, how, y = (self.cuda[each] for each in (x, w, how, y))
        assert x["dtype"] is w["dtype"] is y["dtype"]
        assert how["sums"] is (np.float64 if x["dtype"] is np.float64 else np.float32)
        assert w["layout"] == "NCHW" or x["layout"] == "NHWC"
        return put(size, self.WORKSPACE_BYTES * algorithm) if algorithm in self.algorithms else self.NOT_SUPPORTED

    def cudnnConvolutionForward(
        self, handle, alpha, x, x_data, w, w_data, how, algorithm: int, workspace, size, beta, y, y_data
    ):
        x, w, how, y = (dict(self.cuda[each]) for each in (x, w, how, y))
        assert algorithm in self.algorithms
        assert size >= self.WORKSPACE_BYTES * algorithm
        assert x_data % 16 == w_data % 16 == y_data % 16 == 0
        check_factors(alpha, beta, x["dtype"])
        self.convolutions.append({"x": x, "w": w, "y": y} | how)

        def array(tensor, address):
            _, c, height, width = tensor["shape"]
            inner = (1, width * c, c) if tensor["layout"] == "NHWC" else (height * width, width, 1)
            return strided(self.cuda, address, tensor["dtype"], tensor["shape"], (c * height * width, *inner))

        def convolve():
            if size:
                self.cuda.memory(workspace, size)[:] = 0xFF
            (u, v), (gap_h, gap_w), groups = how["strides"], how["gaps"], how["groups"]
            k, c, r, s = w["shape"]
            padded = np.pad(array(x, x_data).astype(np.float64), [(0, 0), (0, 0), *((p, p) for p in how["pads"])])
            windows = sliding_window_view(padded, ((r - 1) * gap_h + 1, (s - 1) * gap_w + 1), (2, 3))
            windows = windows[:, :, ::u, ::v, ::gap_h, ::gap_w]
            assert (len(windows), k, *windows.shape[2:4]) == y["shape"]
            windows = windows.reshape(len(windows), groups, c, *windows.shape[2:])
            filters = array(w, w_data).astype(np.float64).reshape(groups, -1, c, r, s)
            sums = np.einsum("ngchwrs,gkcrs->ngkhw", windows, filters, optimize=True)
            array(y, y_data)[...] = sums.reshape(y["shape"])

        return self.cuda.enqueue(self.cuda[handle]["stream"], convolve)
