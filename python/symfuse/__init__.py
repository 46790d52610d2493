"""A JIT compiler and runtime for ONNX models with dynamic shapes, with the Python interface of ONNX Runtime."""

from typing import Any

from symfuse import _arrays, _errors, _native, _providers, _refused, _surface, _values
from symfuse._errors import Error
from symfuse._native import DeviceArray, Step, Stream
from symfuse._session import RunGraphMode, Session
from symfuse._stand_in_paths import onnxruntime_library
from symfuse._surface import *  # noqa: F403

__version__ = _native.version
__all__ = ["DeviceArray", "Error", "RunGraphMode", "Session", "Step", "Stream"]
__all__ += ["onnxruntime_library", "replace_onnxruntime"]
__all__ += _surface.__all__

_native.set_hooks(
    OrtValue=_values.OrtValue,
    coerce=_arrays.coerce,
    error=_errors.error,
    flat_items=_arrays.flat_items,
    numpy_dtype=_arrays.numpy_dtype,
    prepare_device=_providers.prepare_device,
    warn=_errors.warn,
)


def replace_onnxruntime(*, fallback: bool = False) -> None:
    """From now on `import onnxruntime` gives symfuse's sessions, here and in the processes that this one starts.

    Call it before importing the libraries that use ONNX Runtime: `from onnxruntime import InferenceSession` keeps
    what it got. The real package need not be installed; if it is, tools such as `onnxruntime.quantization` still work.
    With `fallback`, a model that symfuse refuses runs on the real package, with a warning that gives the cause.
    Libraries that use the C API, such as onnxruntime-genai, get symfuse too, but have no fallback.
    """
    from symfuse._replace import replace  # It loads importlib.metadata, which is slow.

    replace(fallback)


def __getattr__(name: str) -> Any:
    """Subpackages are imported on first use, so that running a model does not wait for them."""
    if name in _refused.REFUSED:
        return _refused.REFUSED[name]
    if name not in ("capi", "loop"):
        raise AttributeError(f"module 'symfuse' has no attribute {name!r}")
    import importlib

    return importlib.import_module(f"symfuse.{name}")
