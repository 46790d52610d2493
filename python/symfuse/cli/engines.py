"""Opens and times sessions for the commands."""

import argparse
import importlib.util
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symfuse import InferenceSession, SessionOptions, Step
from symfuse._arrays import Array, is_float
from symfuse._errors import error

CACHE_OPTION = "ge.graph_compiler_cache_dir"


def given_options(arguments: argparse.Namespace) -> dict[str, str]:
    return dict(arguments.option) | ({} if arguments.cache_dir is None else {CACHE_OPTION: arguments.cache_dir})


def open_session(arguments: argparse.Namespace, model: bytes | None = None, **more: str) -> InferenceSession:
    """Opens the command's model, or the one given, with the command's options and then `more`."""
    options = SessionOptions(intra_op_num_threads=arguments.threads)
    for key, value in (given_options(arguments) | more).items():
        options.add_session_config_entry(key, value)
    providers = [arguments.provider] if "provider" in arguments else None
    return InferenceSession(model or arguments.model, options, providers)


def has_onnxruntime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def open_onnxruntime(arguments: argparse.Namespace, model: bytes | None = None) -> Callable[..., list[Any]]:
    """Gives the `run` of an ONNX Runtime session, with its failures as symfuse's."""
    import onnxruntime

    if onnxruntime.InferenceSession.__module__.partition(".")[0] == "symfuse":
        raise error(
            "UNSUPPORTED", "symfuse has replaced ONNX Runtime in this process, so there is none to compare with"
        )

    def guarded(function: Callable[..., Any], *values: Any) -> Any:
        try:
            return function(*values)
        except Exception as cause:  # Its exceptions have no base of their own.
            raise error("UNSUPPORTED", f"ONNX Runtime failed: {' '.join(str(cause).split())}") from None

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 4
    folder = os.path.dirname(os.path.abspath(arguments.model))
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    session = guarded(onnxruntime.InferenceSession, model or arguments.model, options, ["CPUExecutionProvider"])
    return lambda names, feed: guarded(session.run, names, feed)


def latencies(run: Callable[[], object], seconds: float, least_runs: int = 3) -> list[float]:
    """The seconds that each call took, after one call to warm up."""
    run()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (begin := time.perf_counter()) < deadline or len(times) < least_runs:
        run()
        times.append(time.perf_counter() - begin)
    return times


def step_times(session: InferenceSession, feed: Mapping[str, Any]) -> list[tuple[Step, float, int]]:
    """Each step once, in order, with its median seconds in a run and its calls in a run: a loop's steps repeat."""
    steps: dict[tuple[str, ...], tuple[Step, list[float], list[int]]] = {}

    def profile() -> None:
        spans: dict[tuple[str, ...], list[int]] = {}
        for step in session.profile(feed):
            key = (step.name, *step.nodes)
            steps.setdefault(key, (step, [], []))
            spans.setdefault(key, []).append(step.end_ns - step.begin_ns)
        for key, nanoseconds in spans.items():
            steps[key][1].append(sum(nanoseconds) / 1e9)
            steps[key][2].append(len(nanoseconds))

    latencies(profile, 0.2, least_runs=2)
    return [(step, statistics.median(seconds), calls[-1]) for step, seconds, calls in steps.values()]


def describe(array: Array) -> str:
    return f"{'string' if array.dtype.kind in 'OU' else array.dtype.name}{list(array.shape)}"


def relative_error(got: Array, want: Array) -> float:
    """The norm of the difference over that of `want`. Anything but floats, and NaN and infinity, must match."""
    if got.shape != want.shape:
        return float("inf")
    if not is_float(want.dtype.name):
        return 0.0 if np.array_equal(got, want) else float("inf")
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    got, want = got.astype(wide), want.astype(wide)
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return float("inf")
    # Scaling first keeps the squares in range.
    scale = max(np.abs(want[finite]).max(initial=0), np.abs(got[finite]).max(initial=0), 1e-300)
    got, want = got[finite] / scale, want[finite] / scale
    return float(np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), 1e-30))
