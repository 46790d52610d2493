"""`InferenceSession`: one model, with the interface of ONNX Runtime's class of that name."""

import copy
import dataclasses
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from symfuse import _native
from symfuse._binding import IOBinding
from symfuse._declarations import ModelMetadata, NodeArg, node_arg
from symfuse._devices import HOST_MEMORY, OrtDevice, OrtEpDevice, OrtMemoryInfo, ep_device, kind_of
from symfuse._errors import InvalidArgumentError, ModelLoadCanceled, WrongTypeError, least_severity
from symfuse._options import RunOptions, SessionOptions, run_control
from symfuse._providers import ProviderOptions, Providers, choose_provider, provider_settings
from symfuse._refused import refuse
from symfuse._session import Model, path_or_bytes
from symfuse._trace import TraceFile
from symfuse._values import OrtValue, OrtValueVector

Feed = Mapping[str, Any]
Names = Sequence[str] | None


class _ResultOf:
    """An attribute of `capi`'s sessions that gives what a method does. Unlike a property, a subclass may set it."""

    def __init__(self, method: str) -> None:
        self._method = method

    def __get__(self, session: object, owner: type) -> Any:
        return self if session is None else getattr(session, self._method)()


class InferenceSession:
    """Compiles an ONNX model, given by its path or bytes, when it is first run. It may be used from many threads."""

    __trace: TraceFile | None
    __original: "InferenceSession | None" = None

    inputs_meta = _ResultOf("get_inputs")
    outputs_meta = _ResultOf("get_outputs")
    overridable_initializers = _ResultOf("get_overridable_initializers")
    model_meta = _ResultOf("get_modelmeta")
    session_options = _ResultOf("get_session_options")
    input_meminfos = _ResultOf("get_input_memory_infos")
    output_meminfos = _ResultOf("get_output_memory_infos")
    input_epdevices = _ResultOf("get_input_epdevices")

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise WrongTypeError(f"expected symfuse.SessionOptions, but got {type(sess_options)}")
        self.__remember(path_or_bytes)
        options = sess_options or SessionOptions()
        self._sess_options = options._snapshot()
        if not options._load_is_canceled:
            self.__open(providers, provider_options)
        if options._load_is_canceled:  # Another thread may have set it meanwhile.
            raise ModelLoadCanceled("the model was not opened, since the load cancellation flag is set")
        reads_config = kwargs.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL"))
        if reads_config in (1, "1") and "ort_config" in self.get_modelmeta().custom_metadata_map:
            refuse("read_config_from_model", "put the settings of the model's 'ort_config' in SessionOptions")

    def run(self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None) -> list[Any]:
        """Gives the named values, or all outputs for None. Any value of the main graph may be named."""
        if output_names is None and run_options is None and input_feed is not None and not self.__trace:
            return self._graph.run_for_all(input_feed)
        control = None if run_options is None else run_control(run_options)
        if trace := self.__trace:
            return trace.run(self._graph, output_names, input_feed, control)
        return self._graph.run(output_names, input_feed, control)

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
        self._graph.run_async(
            output_names,
            input_feed,
            run_control(run_options),
            lambda outputs, failure: callback(outputs or [], user_data, str(failure or "")),
        )

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Feed, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        feed = {name: OrtValue._unwrap(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(value) for value in self.run(output_names, feed, run_options)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Writes into the values of `fetches`, or fills it if it is empty."""
        if len(feeds) != len(feed_names) or len(fetches) not in (0, len(fetch_names)):
            raise InvalidArgumentError("expected one value for each name")
        binding = self.io_binding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name in fetch_names:
            binding.bind_output(name)
        for name, device in zip(fetch_names, fetch_devices, strict=False):
            binding.bind_output(name, kind_of(device), device.device_id())
        for name, value in zip(fetch_names, fetches, strict=False):
            binding.bind_ortvalue_output(name, value)
        self.run_with_iobinding(binding, run_options)
        fetches[:] = binding.get_outputs()

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)

    def create_ortvalue_from_shape_and_onnx_type(
        self, shape: Sequence[int], element_type: int, device: OrtDevice
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_onnx_type(shape, element_type, device)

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
        return self._graph.profile(None, input_feed, None)[1]

    def end_profiling(self) -> str:
        """Writes the runs so far as a Chrome trace and gives the file's name, or "" without `enable_profiling`.

        If it is never called, the file is written when the session or the program ends.
        """
        if self.__trace is None:
            return ""
        path = self.__trace.write()
        self.__trace = None
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self.__profiling_start_time_ns

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [node_arg(value) for value in self._graph.info()["overridable_initializers"]]

    def get_modelmeta(self) -> ModelMetadata:
        info = self._graph.info()
        return ModelMetadata(**{field.name: info[field.name] for field in dataclasses.fields(ModelMetadata)})

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._outputs_meta)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [ep_device(self.get_providers()[0]) for _ in self._inputs_meta]

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Opens the model's path or bytes again, on the first of these providers that is available."""
        self.__open(providers, provider_options)

    def enable_fallback(self) -> None:
        """Accepted only: a failed run is never tried again on another provider."""

    def disable_fallback(self) -> None:
        """Accepted only: a failed run is never tried again on another provider."""

    def get_provider_graph_assignment_info(self) -> NoReturn:
        refuse("get_provider_graph_assignment_info", "one provider runs the whole model; see summary()")

    def get_tuning_results(self) -> list[Any]:
        """Always empty: what `autofuse_enable_pgo` finds goes to the disk cache."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            refuse("set_tuning_results", "the results are for ONNX Runtime's kernels")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Accepted only: they set the power modes of providers that symfuse lacks."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Accepted only: symfuse keeps and drops its CUDA graphs by itself."""

    def is_webgpu_graph_capture_enabled(self) -> bool:
        return False

    def webgpu_context_id(self) -> NoReturn:
        refuse("webgpu_context_id", "symfuse has no WebGPU provider")

    def initialize_session(self, *arguments: Any) -> NoReturn:
        refuse("initialize_session", "an InferenceSession opens its model when it is made")

    def __copy__(self) -> "InferenceSession":
        """Shares the open model, whose file may have changed since."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone.__original = self  # The profile ends with it.
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> "InferenceSession":
        clone = memo[id(self)] = self.__copy__()
        memo.update({id(part): part for part in (self._graph, self._sess_options, self.__trace, self.__original)})
        vars(clone).update(copy.deepcopy(vars(self), memo))
        clone.__original = self
        return clone

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code does not travel; the disk cache makes up for that.
        return {**self.__dict__, "_graph": None, "_InferenceSession__original": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__open(list(self._provider_options.items()), None)

    def _run_into(self, names: Names, feed: Feed, options: RunOptions | None, buffers: tuple[Any, ...]) -> list[Any]:
        if trace := self.__trace:
            return trace.run(self._graph, names, feed, run_control(options), buffers)
        return self._graph.run_into(names, feed, run_control(options), buffers)

    def _run_reference(self, input_feed: Feed) -> list[Any]:
        """For symfuse's own tests: all outputs from the primitives' slow evaluator, with no kernel."""
        return self._graph.run_reference(input_feed)

    def _open_graph(self, source: str | bytes, provider: str, settings: dict[str, str]) -> _native.Graph:
        options = self._sess_options
        device, graph_options = provider_settings(provider, settings)
        session = _native.Session(options._core_options(), device)
        return _native.Graph(session, 0, source, graph_options, options._model_parts())

    def __remember(self, model: Model) -> None:
        source = path_or_bytes(model)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self.__source = os.path.join(os.getcwd(), source) if source and isinstance(source, str) else source

    def __open(self, providers: Providers | None, provider_options: ProviderOptions | None) -> None:
        options = self._sess_options
        with least_severity(options.log_severity_level):
            chosen = choose_provider(providers or options._default_providers(), provider_options)
            provider, settings = next(iter(chosen.items()))
            self._graph = self._open_graph(self.__source, provider, settings)
        self._provider_options = chosen
        self._providers = list(chosen)
        info = self._graph.info()
        self._inputs_meta = [node_arg(value) for value in info["inputs"]]
        self._outputs_meta = [node_arg(value) for value in info["outputs"]]
        self.__trace = TraceFile(options.profile_file_prefix, provider) if options.enable_profiling else None
        self.__profiling_start_time_ns = self.__trace.start_time_ns if self.__trace else 0
        if self.__trace:
            weakref.finalize(self, self.__trace.close)
