"""symfuse and its peers, each at its best, behind one interface."""

import ctypes
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

PACKAGES = {"symfuse": "symfuse", "ort": "onnxruntime", "openvino": "openvino", "inductor": "torch", "eager": "torch"}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

Call = Callable[[], Any]
Binder = Callable[[list[np.ndarray]], Call]


def open_session(engine: str, model: Path | str | bytes, threads: int) -> Any:
    runtime = importlib.import_module(PACKAGES[engine])
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feed_of(inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"x{k}": array for k, array in enumerate(inputs)}


def start_session(engine: str, model: Path, threads: int) -> Binder:
    session = open_session(engine, model, threads)

    def bind(inputs: list[np.ndarray]) -> Call:
        feed = feed_of(inputs)
        return lambda: session.run(None, feed)

    return bind


def start_openvino(model: Path, threads: int) -> Binder:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def start_torch(module: Any, threads: int, compiled: bool) -> Binder:
    import torch

    # As with the caching allocators that PyTorch's tuning guide advises: no page faults on each call.
    for parameter, value in (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1):
        ctypes.CDLL(None).mallopt(parameter, value)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    if compiled:
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            raise SystemExit("Inductor cannot build vector code in this installation, so it would be no fair peer")
        module = torch.compile(module, dynamic=True)

    def bind(inputs: list[np.ndarray]) -> Call:
        tensors = [torch.from_numpy(array) for array in inputs]
        return lambda: module(*tensors)

    return bind


def start(engine: str, model: Path, module: Any, threads: int) -> Binder:
    """Opens the engine; gives a function that binds inputs into a call without arguments."""
    if PACKAGES[engine] == "torch":
        return start_torch(module, threads, engine == "inductor")
    return start_openvino(model, threads) if engine == "openvino" else start_session(engine, model, threads)
