"""Sessions that hand a model which symfuse refuses to the real ONNX Runtime."""

import dataclasses
import importlib.util
import re
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, cast

import numpy as np

from symfuse import _inference, _native
from symfuse._arrays import ONNX_NAME_BY_NAME
from symfuse._declarations import ModelMetadata
from symfuse._errors import Error, InvalidArgumentError, RunError, least_severity, warn
from symfuse._options import SessionOptions
from symfuse._refused import refuse
from symfuse._values import OrtValue

_REFUSALS = ("UNSUPPORTED", "INVALID_GRAPH")
_NAME_BY_ONNX_NAME = {onnx_name: name for name, onnx_name in ONNX_NAME_BY_NAME.items()}
# The package's names as they were before the replacement. Empty if it is not installed.
_real = types.SimpleNamespace()


def remember_real_package(package: types.ModuleType) -> None:
    if not issubclass(getattr(package, "InferenceSession", InferenceSession), _inference.InferenceSession):
        vars(_real).update(vars(package))


def _real_options(options: SessionOptions, keep: list[Any]) -> Any:
    """`keep` gets what must outlive the session."""
    real = _real.SessionOptions()
    for field in dataclasses.fields(SessionOptions):
        if not field.name.startswith("_") and (value := getattr(options, field.name)) != field.default:
            kind = type(getattr(real, field.name))
            setattr(real, field.name, kind(int(value)) if isinstance(field.default, int) else kind(value))
    for key, value in options._entries.items():
        real.add_session_config_entry(key, value)
    for path in options._libraries:
        real.register_custom_ops_library(path)
    parts = options._model_parts()
    for name, size in parts.get("sizes_by_name", {}).items():
        real.add_free_dimension_override_by_name(name, size)
    for denotation, size in parts.get("sizes_by_denotation", {}).items():
        real.add_free_dimension_override_by_denotation(denotation, size)

    def wrapped(array: Any) -> Any:
        keep.append(_real.OrtValue.ortvalue_from_numpy(np.array(array, order="C")))
        return keep[-1]

    for name, array in parts.get("initializers", {}).items():
        real.add_initializer(name, wrapped(array))
    for name, array in parts.get("external_initializers", {}).items():
        real.add_external_initializers([name], [wrapped(array)])
    for name, contents in parts["external_files"].items():
        real.add_external_initializers_from_files_in_memory([name], [contents], [contents.size])
    return real


def _declared(argument: Any) -> dict[str, Any]:
    """What the extension module would say of an input or output."""
    key, element = re.search(r"map\((\w+),", argument.type), re.search(r"tensor\((\w+)\)", argument.type)
    return {
        "name": argument.name,
        "dtype": element and _NAME_BY_ONNX_NAME.get(element[1]),
        "map_key": key and _NAME_BY_ONNX_NAME.get(key[1]),
        "sequence": "seq(" in argument.type,
        "optional": "optional(" in argument.type,
        "shape": argument.shape,
    }


class _RealGraph:
    """A session of ONNX Runtime, with the methods of the extension module's Graph."""

    def __init__(self, source: str | bytes, options: SessionOptions, provider: str, settings: dict[str, str]) -> None:
        self._kept: list[Any] = []
        providers = [(provider, settings)] if provider in _real.get_available_providers() else ["CPUExecutionProvider"]
        self._session = _real.InferenceSession(source, _real_options(options, self._kept), providers)

    def info(self) -> dict[str, Any]:
        session, metadata = self._session, self._session.get_modelmeta()
        return {field.name: getattr(metadata, field.name) for field in dataclasses.fields(ModelMetadata)} | {
            "inputs": [_declared(each) for each in session.get_inputs()],
            "outputs": [_declared(each) for each in session.get_outputs()],
            "overridable_initializers": [_declared(each) for each in session.get_overridable_initializers()],
        }

    def run(self, names: Any, feed: Any, control: _native.RunControl | None) -> list[Any]:
        if control is not None and control.terminate:
            raise RunError("the run was stopped, since the terminate flag is set")
        if not isinstance(feed, Mapping):
            feed = dict(zip((each.name for each in self._session.get_inputs()), feed, strict=False))
        try:
            return list(self._session.run(names, {name: OrtValue._unwrap(value) for name, value in feed.items()}))
        except Error:
            raise
        except Exception as cause:  # Its classes share no other base.
            raise RunError(f"ONNX Runtime failed: {cause}") from cause

    def run_for_all(self, feed: Any) -> list[Any]:
        return self.run(None, feed, None)

    def run_into(self, names: Any, feed: Any, control: Any, buffers: tuple[Any, ...]) -> list[Any]:
        results = self.run(names, feed, control)
        for k, (target, device) in enumerate(buffers):
            if device not in (None, "cpu") or isinstance(target, _native.DeviceArray):
                raise InvalidArgumentError(f"output '{names[k]}' cannot be on a device: the model runs on ONNX Runtime")
            if target is None:
                continue
            if (target.dtype, target.shape) == (getattr(results[k], "dtype", None), np.shape(results[k])):
                target[...] = results[k]
                results[k] = target
            elif device is None:
                raise InvalidArgumentError(f"output '{names[k]}' does not have the type and shape of its buffer")
        return results

    def profile(self, names: Any, feed: Any, control: Any, buffers: tuple[Any, ...] = ()) -> tuple[Any, list[Any]]:
        return self.run_into(names, feed, control, buffers), []

    def run_async(self, names: Any, feed: Any, control: Any, callback: Callable[[Any, Any], object]) -> None:
        def work() -> None:
            try:
                outputs = self.run(names, feed, control)
            except Error as failure:
                callback(None, failure)
            else:
                callback(outputs, None)

        threading.Thread(target=work).start()

    def compile(self, feed: Any) -> None:
        """ONNX Runtime has done its work when it opened the model."""

    def load(self) -> None:
        """Likewise."""

    def summary(self) -> NoReturn:
        refuse("summary", "this model runs on ONNX Runtime")


class _GraphWithFallback:
    """symfuse's graph until that refuses the model, which for a subgraph or an open rank it does only in a run."""

    def __init__(self, open_ours: Callable[[], _native.Graph], open_real: Callable[[], Any], severity: int) -> None:
        self._open_real, self._severity = open_real, severity
        self._lock = threading.Lock()
        self._graph: Any = None
        try:
            self._graph = open_ours()
        except Error as refusal:
            self._fall_back(refusal)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            graph = self._graph
            try:
                return getattr(graph, name)(*arguments)
            except Error as refusal:
                if isinstance(graph, _RealGraph):
                    raise
                self._fall_back(refusal)
            return getattr(self._graph, name)(*arguments)

        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, call)
        return call

    def _fall_back(self, refusal: Error) -> None:
        if refusal.code not in _REFUSALS:
            raise refusal
        if not vars(_real):
            refusal.args = (f"{refusal}; there is no fallback, since ONNX Runtime is not installed",)
            raise refusal
        with self._lock:
            if isinstance(self._graph, _RealGraph):
                return
            try:
                self._graph = self._open_real()
            except Exception as cause:
                refusal.args = (f"{refusal}; ONNX Runtime refuses it too: {cause}",)
                raise refusal from None
        with least_severity(self._severity):
            warn(f"this model runs on ONNX Runtime, since symfuse refuses it: {refusal}")


class InferenceSession(_inference.InferenceSession):
    """Runs a model on symfuse, or on ONNX Runtime if symfuse refuses it."""

    def _open_graph(self, source: str | bytes, provider: str, settings: dict[str, str]) -> _native.Graph:
        options, open_ours = self._sess_options, super()._open_graph
        graph = _GraphWithFallback(
            lambda: open_ours(source, provider, settings),
            lambda: _RealGraph(source, options, provider, settings),
            options.log_severity_level,
        )
        return cast(_native.Graph, graph)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The process that unpickles it may not have replaced the package."""
        if not vars(_real) and importlib.util.find_spec("onnxruntime"):
            remember_real_package(importlib.import_module("onnxruntime"))
        super().__setstate__(state)
