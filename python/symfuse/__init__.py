"""A JIT compiler and runtime for ONNX models with dynamic shapes, with the Python interface of ONNX Runtime."""

from symfuse import _native
from symfuse._errors import Error
from symfuse._inference import InferenceSession, ModelMetadata, NodeArg
from symfuse._native import DeviceArray, Step, Stream
from symfuse._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from symfuse._providers import get_all_providers, get_available_providers, get_device
from symfuse._session import RunGraphMode, Session
from symfuse._values import IOBinding, OrtValue

__version__ = _native.version
__all__ = [
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunGraphMode",
    "RunOptions",
    "Session",
    "SessionOptions",
    "Step",
    "Stream",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def replace_onnxruntime() -> None:
    """From now on `import onnxruntime` gives symfuse's sessions, whether or not the real package is installed.

    Call it before importing the libraries that use ONNX Runtime: `from onnxruntime import InferenceSession` keeps
    what it got. Tools of an installed package, such as `onnxruntime.quantization`, can still be imported.
    """
    from symfuse._replace import replace  # It loads importlib.metadata, which is slow.

    replace()


def __getattr__(name: str) -> object:
    """`symfuse.loop` is imported on first use, so that running a model does not wait for it."""
    if name != "loop":
        raise AttributeError(f"module 'symfuse' has no attribute {name!r}")
    import importlib

    return importlib.import_module("symfuse.loop")
