"""ONNX Runtime's option classes, and their translation into symfuse's options."""

import dataclasses
import enum
import os
from collections.abc import Mapping
from typing import Any, NoReturn

from symfuse import _native
from symfuse._errors import InvalidArgumentError, error

# Config entries that tune ONNX Runtime's own machinery.
_FOREIGN_PREFIXES = ("session.", "optimization.", "ep.", "mlas.", "memory.")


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


@dataclasses.dataclass(eq=False)
class SessionOptions:
    """The options of an `InferenceSession`. symfuse's own are given through `add_session_config_entry`."""

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "symfuse_profile_"

    # These have no meaning here, and are only accepted.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Sets one of symfuse's options, such as "ge.inputHintShape"."""
        self._entries.update(option_texts({key: value}))

    def get_session_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Accepted only: one compilation serves every size."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Accepted only: one compilation serves every size."""

    def register_custom_ops_library(self, path: str) -> None:
        """Accepted only: a model that uses the library's operators is refused when it is opened."""

    def add_initializer(self, *arguments: Any) -> NoReturn:
        """Refused, since ignoring it would change the results."""
        raise error("UNSUPPORTED", "symfuse takes weights from the model's files alone, not from SessionOptions")

    add_external_initializers = add_initializer
    add_external_initializers_from_files_in_memory = add_initializer

    def _core_options(self) -> dict[str, str]:
        options = {key: value for key, value in self._entries.items() if not key.startswith(_FOREIGN_PREFIXES)}
        if self.intra_op_num_threads != 0:
            options = option_texts({"intra_op_num_threads": self.intra_op_num_threads}) | options
        return options


@dataclasses.dataclass(eq=False)
class RunOptions:
    """The options of one run. While `terminate` is set, no run starts; the rest are only accepted."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries.update(option_texts({key: value}))

    def get_run_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)


def set_default_logger_severity(severity: int) -> None:
    """Drops messages below a severity: 0 is verbose, 1 info, 2 warning (the default), 3 error and 4 fatal."""
    if severity not in range(5):
        raise InvalidArgumentError(f"expected a severity from 0 to 4, but got {severity!r}")
    _native.set_log_severity(int(severity))


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted only: severity 0 logs everything."""
