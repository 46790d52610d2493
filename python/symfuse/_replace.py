"""Makes libraries that import `onnxruntime` get symfuse."""

import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

import symfuse
from symfuse._arrays import ONNX_NAME_BY_NAME, numpy_dtype
from symfuse._errors import Error, InvalidArgumentError

# The release whose interface symfuse follows. Libraries compare it with the oldest that they support.
_INTERFACE_VERSION = "1.24.0"
_OWN_NAMES = {"Error", "RunGraphMode", "Session", "Step", "Stream", "replace_onnxruntime"}
_EXCEPTIONS = ("Fail", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "NotImplemented", "RuntimeException")
_INNER_MODULES = ("capi._pybind_state", "capi.onnxruntime_pybind11_state", "capi.onnxruntime_inference_collection")


def replace() -> None:
    surface = {name: getattr(symfuse, name) for name in symfuse.__all__ if name not in _OWN_NAMES}
    if importlib.util.find_spec("onnxruntime") is None:
        _install_stand_in(surface)
    vars(importlib.import_module("onnxruntime")).update(surface)
    # Libraries catch the failures of sessions under these names.
    exceptions = {"InvalidArgument": InvalidArgumentError, **dict.fromkeys(_EXCEPTIONS, Error)}
    for name in _INNER_MODULES[:2]:
        vars(importlib.import_module(f"onnxruntime.{name}")).update(exceptions)
    vars(importlib.import_module(f"onnxruntime.{_INNER_MODULES[2]}")).update(
        {name: surface[name] for name in ("InferenceSession", "IOBinding", "OrtValue")}
    )


def _accept(*arguments: Any, **keywords: Any) -> None:
    """Accepted only: this has no meaning for symfuse."""


def _install_stand_in(surface: dict[str, Any]) -> None:
    package = _add_module("onnxruntime")
    vars(package).update(
        dict.fromkeys(("disable_telemetry_events", "enable_telemetry_events", "preload_dlls", "set_seed"), _accept),
        __version__=_INTERFACE_VERSION,
        get_version_string=lambda: _INTERFACE_VERSION,
    )
    _add_module("onnxruntime.capi")
    for name in _INNER_MODULES:
        vars(_add_module(f"onnxruntime.{name}")).update(surface)
    _add_module("onnxruntime.transformers")
    vars(_add_module("onnxruntime.transformers.io_binding_helper")).update(TypeHelper=_TypeHelper)
    sys.meta_path.append(_StandInMetadata())


def _add_module(name: str) -> types.ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


class _TypeHelper:
    """What Hugging Face Optimum uses of the class of this name. It takes types such as "tensor(float)"."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        for name, onnx_name in ONNX_NAME_BY_NAME.items():
            if ort_type == f"tensor({onnx_name})":
                return numpy_dtype(name).type
        raise InvalidArgumentError(f"'{ort_type}' is not the type of a tensor")

    @classmethod
    def ort_type_to_torch_type(cls, ort_type: str) -> Any:
        import torch

        return getattr(torch, np.dtype(cls.ort_type_to_numpy_type(ort_type)).name)


class _StandInDistribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        is_metadata = filename == "METADATA"
        return f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {_INTERFACE_VERSION}\n" if is_metadata else None

    def locate_file(self, path: Any) -> Any:
        raise FileNotFoundError(path)


class _StandInMetadata(importlib.metadata.DistributionFinder):
    """Answers `importlib.metadata.version("onnxruntime")`, by which some libraries tell whether it is installed."""

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        if getattr(context, "name", None) == "onnxruntime":
            yield _StandInDistribution()
