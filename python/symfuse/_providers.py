"""ONNX Runtime's execution providers, as names for symfuse's devices."""

import contextlib
import functools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from symfuse import _native
from symfuse._errors import Error, InvalidArgumentError, error, warn

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]

_WARNING = 2
CPU = "CPUExecutionProvider"
DEVICES = {"CUDAExecutionProvider": "cuda", "OpenCLExecutionProvider": "opencl", CPU: "cpu"}

_REFUSED_UNLESS_ZERO = {
    "device_id": "symfuse uses the first device; with CUDA, choose it with CUDA_VISIBLE_DEVICES",
    "user_compute_stream": "a run waits for the stream of each DLPack input, and has finished when it returns",
}


def get_all_providers() -> list[str]:
    """Every provider that symfuse has a name for."""
    return list(DEVICES)


def get_available_providers() -> list[str]:
    """The providers that work on this machine, best first. An OpenCL driver for the CPU has to be asked for by name."""
    prepare_device("cuda")
    devices = _native.available_devices()
    return [name for name, device in DEVICES.items() if device in devices[: devices.index("cpu") + 1]]


def get_device() -> str:
    """Gives "GPU" where CUDA is available, and otherwise "CPU"."""
    return "CPU" if refusal("CUDAExecutionProvider") else "GPU"


def refusal(provider: str) -> str:
    """Why a provider cannot be used, or "" if it can. Opens no other provider's driver."""
    if provider not in DEVICES:
        return "symfuse has no such provider"
    try:
        prepare_device(DEVICES[provider])
        _native.check_device(DEVICES[provider])
    except Error as cause:
        return str(cause)
    return ""


def prepare_device(device: str) -> None:
    """Call it before the core opens a device."""
    if device == "cuda":
        import ctypes

        with contextlib.suppress(OSError):  # The core says what is missing.
            ctypes.CDLL("libcuda.so.1")
            load_nvrtc()


@functools.cache
def load_nvrtc() -> None:
    """Loads NVRTC from NVIDIA's wheel, if that is installed, since the system's loader does not look there."""
    import ctypes
    import glob

    for folder in sys.path:
        for package in ("cu13", "cuda_nvrtc"):
            libraries = glob.escape(os.path.join(folder, "nvidia", package, "lib"))
            if found := glob.glob(f"{libraries}/libnvrtc-builtins.so.*") + glob.glob(f"{libraries}/libnvrtc.so.*"):
                for path in found:
                    ctypes.CDLL(path)
                return


def choose_provider(providers: Providers | None, options: ProviderOptions | None) -> dict[str, dict[str, str]]:
    """The first available provider, followed by the CPU's, each with its options."""
    requested = _requested(providers, options)
    chosen = next((name for name in requested if name == CPU or not refusal(name)), None)
    names = list(requested)
    passed_over = names[: names.index(chosen)] if chosen else names
    if passed_over and _native.log_severity() <= _WARNING:
        reasons = ", ".join(f"{name} ({refusal(name)})" for name in passed_over)
        warn(f"using {chosen or CPU}, since these providers are not available: {reasons}")
    return {name: requested.get(name, {}) for name in (chosen or CPU, CPU)}


def provider_settings(provider: str, settings: Mapping[str, str]) -> dict[str, str]:
    """symfuse's options for a provider's. Those not named here tune ONNX Runtime's own kernels and memory."""
    if provider == CPU:
        return {}
    for key, instead in _REFUSED_UNLESS_ZERO.items():
        if settings.get(key, "").strip().lower() not in ("", "0", "false"):
            raise error("UNSUPPORTED", f"{provider}'s option {key}={settings[key]} is not supported: {instead}")
    if "gpu_mem_limit" in settings and _native.log_severity() <= _WARNING:
        warn(f"{provider}'s option gpu_mem_limit is not enforced")
    return {"allow_tf32": settings["use_tf32"]} if "use_tf32" in settings else {}


def _requested(providers: Providers | None, options: ProviderOptions | None) -> dict[str, dict[str, str]]:
    if providers is None:
        return {}
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise InvalidArgumentError(f"expected the providers as a list, but got {providers!r}")
    if options and (not isinstance(options, Sequence) or len(options) != len(providers)):
        raise InvalidArgumentError(f"expected provider_options as a list of {len(providers)}, but got {options!r}")
    requested: dict[str, dict[str, str]] = {}
    for index, provider in enumerate(providers):
        match (provider, options[index] if options else {}) if isinstance(provider, str) else provider:
            case (str(name), Mapping() | None as settings):
                requested.setdefault(name, {str(key): str(value) for key, value in (settings or {}).items()})
            case other:
                raise InvalidArgumentError(f"expected a provider's name and a dict of its options, but got {other!r}")
    return requested
