"""The same names as `onnxruntime_pybind11_state`."""

from symfuse.capi.onnxruntime_pybind11_state import *  # noqa: F403
