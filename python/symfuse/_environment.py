"""ONNX Runtime's functions that concern the whole process."""

import operator
from typing import Any

from symfuse import _native
from symfuse._errors import InvalidArgumentError, WrongTypeError
from symfuse._providers import get_available_providers

# The release whose interface symfuse follows. Libraries compare it with the oldest that they support.
INTERFACE_VERSION = "1.24.0"

_global_thread_count = 0


def whole_number(value: Any, what: str) -> int:
    if not hasattr(value, "__index__"):
        raise WrongTypeError(f"expected {what} as a whole number, but got {value!r}")
    if operator.index(value) not in range(-(2**63), 2**63):
        raise InvalidArgumentError(f"expected {what} to fit in 64 bits, but got {value!r}")
    return operator.index(value)


def set_seed(seed: int) -> None:
    """Makes the random operators of later sessions, and Dropout in all, repeat themselves. A node's own seed wins."""
    _native.set_random_seed(whole_number(seed, "the seed") % 2**64)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Sets the thread count of later sessions whose `use_per_session_threads` is off."""
    global _global_thread_count
    _global_thread_count = whole_number(intra_op_num_threads, "the thread count")


def global_thread_count() -> int:
    return _global_thread_count


def set_default_logger_severity(severity: int) -> None:
    """Drops messages below a severity: 0 is verbose, 1 info, 2 warning (the default), 3 error and 4 fatal."""
    if severity not in range(5):
        raise InvalidArgumentError(f"expected a severity from 0 to 4, but got {severity!r}")
    _native.set_log_severity(int(severity))


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted only: severity 0 logs everything."""


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface symfuse follows."""
    return INTERFACE_VERSION


def get_build_info() -> str:
    return f"symfuse {_native.version}, with the interface of ONNX Runtime {INTERFACE_VERSION}"


def print_debug_info() -> None:
    print(f"{get_build_info()}\nproviders: {', '.join(get_available_providers())}")


def has_collective_ops() -> bool:
    return False


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Accepted only: symfuse loads NVIDIA's libraries when it opens the device."""


def disable_telemetry_events() -> None:
    """Accepted only: symfuse has no telemetry."""


def enable_telemetry_events() -> None:
    """Accepted only: symfuse has no telemetry."""


def create_and_register_allocator(*description: Any) -> None:
    """Accepted only: each session plans its own memory."""


create_and_register_allocator_v2 = create_and_register_allocator
