"""Makes libraries that import `onnxruntime` get symfuse."""

import ctypes
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from symfuse import _fallback, _surface, capi
from symfuse import _stand_in_paths as paths
from symfuse._arrays import ONNX_NAME_BY_NAME, numpy_dtype
from symfuse._environment import INTERFACE_VERSION
from symfuse._errors import Error, InvalidArgumentError, warn
from symfuse._refused import INNER_REFUSED, REFUSED

# These concern the real package itself, or its tools need them, so it keeps its own.
_KEPT = ("disable_telemetry_events", "enable_telemetry_events", "get_version_string", "preload_dlls", *INNER_REFUSED)


def replace(fallback: bool) -> None:
    sys.path[:] = paths.without_ours(sys.path)
    if importlib.util.find_spec("onnxruntime") is None:
        _install_stand_in()
    package = importlib.import_module("onnxruntime")
    _fallback.remember_real_package(package)
    session = _fallback.InferenceSession if fallback else _surface.InferenceSession
    _update(package, {name: getattr(_surface, name) for name in _surface.__all__} | REFUSED)
    _update(package, {"InferenceSession": session})
    for name in capi.__all__:
        _update(_replace_inner_module(name), {"InferenceSession": session})
    if paths.has_c_api():
        _replace_library(package)
    # `multiprocessing` hands its children this process's path, and other children make theirs from the variables.
    sys.path.insert(0, paths.FOR_CHILDREN)
    os.environ.update(paths.child_variables(os.environ, fallback))


def _replace_library(package: types.ModuleType) -> None:
    """For the extension modules that use the C API."""
    with open("/proc/self/maps", errors="replace") as maps:
        loaded = paths.without_ours(re.findall(r"/.*/libonnxruntime\.so.*", maps.read()))
    if loaded:
        warn(f"'{loaded[0]}' is loaded already, so what uses it stays on ONNX Runtime; replace it before any import")
    # A library that is loaded satisfies every later need of its name.
    for library in paths.LIBRARIES:
        ctypes.CDLL(library)
    # onnxruntime-genai takes the library from the first of these. Imports go by `__path__`, which stays.
    if spec := package.__spec__:
        spec.submodule_search_locations = [paths.PACKAGE, *package.__path__]


def _update(module: types.ModuleType, names: dict[str, Any]) -> None:
    vars(module).update({name: value for name, value in names.items() if name not in _KEPT or name not in vars(module)})


def _replace_inner_module(name: str) -> types.ModuleType:
    """A copy takes its place, since the real classes, which a program may still hold, go on using the original."""
    original = importlib.import_module(f"onnxruntime.capi.{name}")
    ours = {key: value for key, value in vars(getattr(capi, name)).items() if not key.startswith("_")}
    _update(
        original, {key: value for key, value in ours.items() if isinstance(value, type) and issubclass(value, Error)}
    )
    module = _add_module(f"onnxruntime.capi.{name}")
    vars(module).update(vars(original))
    _update(module, ours)
    return module


def _backend_member(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(importlib.import_module("symfuse.backend"), "run_model" if name == "run" else name)


def _install_stand_in() -> None:
    versions = dict.fromkeys(("__version__", "version"), INTERFACE_VERSION)
    vars(_add_module("onnxruntime")).update(versions, package_name="onnxruntime", cuda_version="")
    _add_module("onnxruntime.capi")
    for name in capi.__all__:
        _add_module(f"onnxruntime.capi.{name}")
    vars(_add_module("onnxruntime.backend")).update(__getattr__=_backend_member)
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
        return f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {INTERFACE_VERSION}\n" if is_metadata else None

    def locate_file(self, path: Any) -> Any:
        raise FileNotFoundError(path)


class _StandInMetadata(importlib.metadata.DistributionFinder):
    """Answers `importlib.metadata.version("onnxruntime")`, by which some libraries tell whether it is installed."""

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        if getattr(context, "name", None) == "onnxruntime":
            yield _StandInDistribution()
