"""`InferenceSession`: one model, with the interface of ONNX Runtime's class of that name."""

import copy
import dataclasses
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symfuse import _native
from symfuse._arrays import ONNX_NAME_BY_NAME
from symfuse._errors import InvalidArgumentError, error
from symfuse._options import RunOptions, SessionOptions
from symfuse._providers import DEVICES, ProviderOptions, Providers, choose_provider
from symfuse._session import Model, path_or_bytes
from symfuse._trace import Trace
from symfuse._values import IOBinding, OrtValue

Feed = Mapping[str, Any]
Names = Sequence[str] | None


@dataclasses.dataclass
class NodeArg:
    """An input or output as the model declares it. A dimension is a size, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(value: dict[str, Any]) -> NodeArg:
    text = f"tensor({ONNX_NAME_BY_NAME.get(value['dtype'], 'undefined')})"
    if value["sequence"]:
        text = f"seq({text})"
    if value["optional"]:
        text = f"optional({text})"
    return NodeArg(value["name"], text, [] if value["sequence"] else value["shape"] or [])


def _check_not_terminated(run_options: RunOptions | None) -> None:
    if getattr(run_options, "terminate", False):
        raise InvalidArgumentError("the run was not started, since RunOptions.terminate is set")


class InferenceSession:
    """Compiles an ONNX model, given by its path or bytes, when it is first run. It may be used from many threads."""

    __trace: Trace | None

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise InvalidArgumentError(f"expected symfuse.SessionOptions, but got {type(sess_options)}")
        self.__remember(path_or_bytes)
        self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        self.__open(choose_provider(providers, provider_options))

    def run(self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None) -> list[Any]:
        """Gives the named values, or all outputs for None. Any value of the main graph may be named."""
        if run_options is not None:
            _check_not_terminated(run_options)
        if trace := self.__trace:
            return trace.run(self._graph, output_names, input_feed)
        return self._graph.run(output_names, input_feed)

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. `error` is empty unless the run failed."""
        if not callable(callback):
            raise InvalidArgumentError(f"expected a function as the callback, but got a {type(callback).__name__}")
        _check_not_terminated(run_options)
        self._graph.run_async(
            output_names, input_feed, lambda outputs, failure: callback(outputs or [], user_data, str(failure or ""))
        )

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Feed, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        feed = {name: OrtValue._unwrap(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(value) for value in self.run(output_names, feed, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def compile(self, input_feed: Feed | None = None) -> None:
        """Does the first run's work ahead of it: for the hints, or for every execution point that a feed reaches."""
        self._graph.compile(input_feed)
        self._graph.load()

    def summary(self) -> dict[str, Any]:
        """What the compiler has done so far."""
        return self._graph.summary()

    def profile(self, input_feed: Feed) -> list[_native.Step]:
        """Runs once, and gives each step with its nodes, times, refused fusions and generated code."""
        return self._graph.profile(None, input_feed)[1]

    def end_profiling(self) -> str:
        """Writes the runs so far as a Chrome trace and gives the file's name, or "" without `enable_profiling`."""
        if self.__trace is None:
            return ""
        seconds, nanoseconds = divmod(self.__trace.start_time_ns, 10**9)
        started = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(seconds))
        path = f"{self._sess_options.profile_file_prefix}_{started}_{nanoseconds // 1000:06}.json"
        try:
            with open(path, "w") as file:
                file.write(self.__trace.to_json())
        except OSError as cause:
            raise error("NOT_FOUND", f"cannot write the profile '{path}': {cause.strerror}") from None
        self.__trace = None
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self.__trace.start_time_ns if self.__trace else 0

    def get_inputs(self) -> list[NodeArg]:
        return list(self.__inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self.__outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(value) for value in self._graph.info()["overridable_initializers"]]

    def get_modelmeta(self) -> ModelMetadata:
        info = self._graph.info()
        return ModelMetadata(**{field.name: info[field.name] for field in dataclasses.fields(ModelMetadata)})

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Opens the model again, on the first of these providers that is available."""
        self.__open(choose_provider(providers, provider_options))

    def enable_fallback(self) -> None:
        """Accepted only: a failed run is never tried again on another provider."""

    def disable_fallback(self) -> None:
        """Accepted only: a failed run is never tried again on another provider."""

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code does not travel; the disk cache makes up for that.
        return {**self.__dict__, "_graph": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__open(choose_provider(list(self._provider_options.items()), None))

    def _run_reference(self, input_feed: Feed) -> list[Any]:
        """For symfuse's own tests: all outputs from the primitives' slow evaluator, with no kernel."""
        return self._graph.run_reference(input_feed)

    def __remember(self, model: Model) -> None:
        source = path_or_bytes(model)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self.__source = os.path.join(os.getcwd(), source) if source and isinstance(source, str) else source

    def __open(self, providers: dict[str, dict[str, str]]) -> None:
        provider, settings = next(iter(providers.items()))
        session = _native.Session(self._sess_options._core_options(), DEVICES[provider])
        options = {"allow_tf32": settings["use_tf32"]} if "use_tf32" in settings else {}
        self._graph = _native.Graph(session, 0, self.__source, options)
        self._provider_options = providers
        info = self._graph.info()
        self.__inputs = [_node_arg(value) for value in info["inputs"]]
        self.__outputs = [_node_arg(value) for value in info["outputs"]]
        self.__trace = Trace() if self._sess_options.enable_profiling else None
