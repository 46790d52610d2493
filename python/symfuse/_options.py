"""ONNX Runtime's option classes, and their translation into symfuse's options."""

import copy
import dataclasses
import enum
import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from symfuse import _native
from symfuse._arrays import Array
from symfuse._devices import OrtEpDevice
from symfuse._devices import OrtExecutionProviderDevicePolicy as Policy
from symfuse._environment import global_thread_count, whole_number
from symfuse._errors import InvalidArgumentError, WrongTypeError, error, warn
from symfuse._providers import Providers, get_available_providers
from symfuse._refused import ADAPTERS, refuse
from symfuse._values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def option_texts(options: Mapping[str, Any] | None) -> dict[str, str]:
    """Options as the core takes them. Values may also be bools, integers and paths."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InvalidArgumentError(f"expected the options as a dict, but got a {type(options).__name__}")
    return {str(key): _option_text(key, value) for key, value in options.items()}


def _option_text(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str) or hasattr(value, "__index__"):
        return str(value)
    raise InvalidArgumentError(f"option '{key}': expected text, a bool, an integer or a path, but got {value!r}")


def _config_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise error("NOT_FOUND", f"no config entry has the key '{key}'")
    return entries[key]


def _side_by_side(**lists: Iterable[Any]) -> Iterable[tuple[Any, ...]]:
    try:
        return list(zip(*lists.values(), strict=True))
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"expected the {' and '.join(lists)} as lists of one length") from None


def _file_contents(name: str, buffer: Any, length: int) -> Array:
    try:
        contents = np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError) as cause:
        raise InvalidArgumentError(f"expected the contents of '{name}' as a buffer: {cause}") from None
    if not 0 <= whole_number(length, f"the length of '{name}'") <= contents.size:
        raise InvalidArgumentError(f"the buffer for '{name}' has {contents.size} bytes, not {length}")
    return contents[:length]


@dataclasses.dataclass(eq=False)
class SessionOptions:
    """The options of an `InferenceSession`. symfuse's own are given through `add_session_config_entry`."""

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "symfuse_profile_"
    enable_cpu_mem_arena: bool = True  # No effect.
    enable_mem_pattern: bool = True  # No effect.
    enable_mem_reuse: bool = True  # No effect.
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL  # No effect.
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT  # No effect.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL  # No effect.
    inter_op_num_threads: int = 0  # No effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0  # No effect.
    logid: str = ""  # No effect.
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)
    # By the members of the C++ API's ModelSource.
    _given: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict, init=False, repr=False)
    _providers: list[tuple[str, Mapping[str, Any]]] = dataclasses.field(default_factory=list, init=False, repr=False)
    _libraries: list[str] = dataclasses.field(default_factory=list, init=False, repr=False)
    _prefers_gpu: bool = dataclasses.field(default=False, init=False, repr=False)
    _load_is_canceled: bool = dataclasses.field(default=False, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Sets one of symfuse's options, such as "ge.inputHintShape", or one of ONNX Runtime's."""
        self._entries.update(option_texts({key: value}))

    def get_session_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the inputs' dimensions of this name. A feed of another size is then refused."""
        self._given.setdefault("sizes_by_name", {})[str(name)] = whole_number(size, f"the size of '{name}'")

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The same for a denotation, such as "DATA_BATCH"."""
        sizes = self._given.setdefault("sizes_by_denotation", {})
        sizes[str(denotation)] = whole_number(size, f"the size of '{denotation}'")

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Replaces the initializer of this name, in a model that has one. A session copies the value when it opens."""
        self._add_weights("initializers", name, ort_value)

    def add_external_initializers(self, names: Iterable[str], ort_values: Iterable[OrtValue]) -> None:
        """The same for initializers that the model must have. Their external data files are not needed."""
        for name, value in _side_by_side(names=names, values=ort_values):
            self._add_weights("external_initializers", name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Iterable[str], buffers: Iterable[Any], lengths: Iterable[int]
    ) -> None:
        """Gives the contents of the model's external data files, by the locations that it names."""
        for name, buffer, length in _side_by_side(names=names, buffers=buffers, lengths=lengths):
            _file_contents(name, buffer, length)  # A view that was kept would stop the caller from closing an mmap.
            self._add_once("external_files", os.fsdecode(name), (buffer, length))

    def add_provider(self, provider_name: str, options: Mapping[str, Any]) -> None:
        """Asks for a provider, in a session that is given none."""
        self._providers.append((provider_name, options))

    def add_provider_for_devices(self, ep_devices: Iterable[OrtEpDevice], options: Mapping[str, Any]) -> None:
        for device in ep_devices:
            self.add_provider(device.ep_name, options)

    def set_provider_selection_policy(self, policy: Policy) -> None:
        """PREFER_GPU and MAX_PERFORMANCE take the best available provider, and the others the CPU's."""
        self._prefers_gpu = policy in (Policy.PREFER_GPU, Policy.MAX_PERFORMANCE)

    def has_providers(self) -> bool:
        return bool(self._providers) or self._prefers_gpu

    def set_load_cancellation_flag(self, value: bool) -> None:
        """While it is set, opening a session with these options fails."""
        self._load_is_canceled = bool(value)

    def register_custom_ops_library(self, path: str) -> None:
        """A model that uses the library's operators is refused, or falls back to ONNX Runtime."""
        self._libraries.append(path)

    def set_provider_selection_policy_delegate(self, delegate: Any) -> NoReturn:
        refuse("set_provider_selection_policy_delegate", "give the session a list of providers")

    def set_ep_context_data_read_func(self, *arguments: Any, **keywords: Any) -> None:
        """Accepted only: a model with EPContext nodes is refused when it is opened."""

    def clear_ep_context_data_read_func(self) -> None:
        """Accepted only, as setting one is."""

    def _add_weights(self, member: str, name: str, value: OrtValue) -> None:
        array = OrtValue._unwrap(value)
        if not isinstance(array, np.ndarray):
            raise WrongTypeError(f"expected the initializer '{name}' as an OrtValue, but got a {type(value).__name__}")
        self._add_once(member, str(name), array)

    def _add_once(self, member: str, name: str, value: Any) -> None:
        if name in self._given.setdefault(member, {}):
            raise InvalidArgumentError(f"a value for '{name}' has already been added")
        self._given[member][name] = value

    def _snapshot(self) -> "SessionOptions":
        """A copy that shares only the weights' memory."""
        arrays = [value for values in self._given.values() for value in values.values()]
        return copy.deepcopy(self, {id(array): array for array in arrays})

    def _model_parts(self) -> dict[str, dict[str, Any]]:
        files = self._given.get("external_files", {})
        return self._given | {"external_files": {name: _file_contents(name, *file) for name, file in files.items()}}

    def _default_providers(self) -> Providers:
        return self._providers or (get_available_providers() if self._prefers_gpu else [])

    def _core_options(self) -> dict[str, str]:
        if type(self) is SessionOptions:
            for name in sorted(vars(self).keys() - {field.name for field in dataclasses.fields(self)}):
                if not name.startswith("_"):
                    warn(f"SessionOptions has no attribute '{name}', so setting it has no effect")
        threads = self.intra_op_num_threads
        if not self.use_per_session_threads:
            threads = global_thread_count() or threads
        options: dict[str, Any] = {}
        if threads != 0:
            options["intra_op_num_threads"] = 0 if isinstance(threads, int) and threads < 0 else threads
        if self.optimized_model_filepath:
            options["session.optimized_model_filepath"] = self.optimized_model_filepath
        if self.use_deterministic_compute:
            options["autofuse_enable_pgo"] = False  # The winner of a timing decides the order of sums.
        return option_texts(options) | self._entries


class _ReadByTheCore:
    """A switch of `RunOptions` that lives in its native part."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: "RunOptions | None", owner: type) -> bool:
        return instance is not None and bool(getattr(instance._control, self._name))

    def __set__(self, instance: "RunOptions", value: bool) -> None:
        setattr(instance._control, self._name, bool(value))


@dataclasses.dataclass(eq=False)
class RunOptions:
    """The options of runs. Setting `terminate`, from any thread, stops those under way and refuses new ones."""

    terminate: _ReadByTheCore = _ReadByTheCore()
    log_severity_level: int = -1  # No effect.
    log_verbosity_level: int = 0  # No effect.
    logid: str = ""  # No effect.
    only_execute_path_to_fetches: _ReadByTheCore = _ReadByTheCore()

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accepted only: the entries tune ONNX Runtime's own memory and devices."""
        self._entries.update(option_texts({key: value}))

    def get_run_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        refuse("add_active_adapter", ADAPTERS)

    @functools.cached_property
    def _control(self) -> _native.RunControl:
        return _native.RunControl()

    def __getstate__(self) -> dict[str, Any]:
        switches = {name: getattr(self, name) for name in ("terminate", "only_execute_path_to_fetches")}
        return {name: value for name, value in vars(self).items() if name != "_control"} | switches

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)


def run_control(options: Any) -> _native.RunControl:
    """Also takes ONNX Runtime's own RunOptions, made before the replacement; those are read once."""
    own = options if isinstance(options, RunOptions) else RunOptions(getattr(options, "terminate", False))
    return own._control
