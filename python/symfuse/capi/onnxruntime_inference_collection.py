"""The same names as `onnxruntime_pybind11_state`, and ONNX Runtime's name for the base of its sessions."""

from symfuse import _surface
from symfuse.capi.onnxruntime_pybind11_state import *  # noqa: F403

Session = _surface.InferenceSession
