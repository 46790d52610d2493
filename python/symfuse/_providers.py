"""ONNX Runtime's execution providers, as names for symfuse's devices."""

import contextlib
import functools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from symfuse import _native
from symfuse._errors import Error, InvalidArgumentError, warn

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]

_WARNING = 2
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
DEVICES = {CUDA: "cuda", "OpenCLExecutionProvider": "opencl", CPU: "cpu"}


def get_all_providers() -> list[str]:
    """Every provider that symfuse has a name for."""
    return list(DEVICES)


def get_available_providers() -> list[str]:
    """The providers that are installed, best first. An OpenCL driver for the CPU has to be asked for by name.

    This starts no driver, so a forked child can still use one.
    """
    prepare_device("cuda")
    devices = _native.available_devices()
    return [name for name, device in DEVICES.items() if device in devices[: devices.index("cpu") + 1]]


def get_device() -> str:
    """Gives "GPU" where CUDA is installed, and otherwise "CPU"."""
    return "GPU" if CUDA in get_available_providers() else "CPU"


def _refusal(provider: str, settings: dict[str, str]) -> str:
    """Why a provider cannot be used, or "" if it can. A device_id that its driver lacks is an error."""
    if provider not in DEVICES:
        return "symfuse has no such provider"
    device, _ = provider_settings(provider, {"device_id": settings.get("device_id", "")})
    try:
        prepare_device(device)
        _native.check_device(device)
    except Error as cause:
        if cause.code != "UNSUPPORTED":
            raise
        return str(cause)
    return ""


def prepare_device(device: str) -> None:
    """Call it before the core opens a device."""
    if device.partition(":")[0] == "cuda":
        import ctypes

        with contextlib.suppress(OSError):  # The core says what is missing.
            ctypes.CDLL("libcuda.so.1")
            load_nvrtc()


@functools.cache
def load_nvrtc() -> None:
    """Loads NVRTC from NVIDIA's wheel, if that is installed, since the system's loader does not look there."""
    import ctypes
    import glob

    for package in ("cu13", "cuda_nvrtc"):  # Versions 13 and 12. The core chooses by the driver and the card.
        for folder in sys.path:
            libraries = glob.escape(os.path.join(folder, "nvidia", package, "lib"))
            if found := glob.glob(f"{libraries}/libnvrtc-builtins.so.*") + glob.glob(f"{libraries}/libnvrtc.so.*"):
                for path in found:
                    ctypes.CDLL(path)
                break


def choose_provider(providers: Providers | None, options: ProviderOptions | None) -> dict[str, dict[str, str]]:
    """The first available provider, followed by the CPU's, each with its options."""
    requested = _requested(providers, options)
    chosen, passed_over = CPU, []
    for name, settings in requested.items():
        if name == CPU or not (reason := _refusal(name, settings)):
            chosen = name
            break
        passed_over.append(f"{name} ({reason})")
    if passed_over and _native.log_severity() <= _WARNING:
        warn(f"using {chosen}, since these providers are not available: {', '.join(passed_over)}")
    return {name: requested.get(name, {}) for name in (chosen, CPU)}


def provider_settings(provider: str, settings: dict[str, str]) -> tuple[str, dict[str, str]]:
    """The device, and symfuse's options, for a provider's."""
    if provider == CPU:
        return "cpu", {}
    device_id, options = _native.provider_settings(provider, settings)
    return f"{DEVICES[provider]}:{device_id}", options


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
