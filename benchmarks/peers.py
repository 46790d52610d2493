"""Times one workload on several engines.

Each engine lives in a process of its own and is paused while another is timed. They take turns, round after round, so
that drift of the machine's speed falls on all alike.
"""

import contextlib
import copy
import importlib
import multiprocessing
import os
import re
import signal
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import engines, exports

ROUNDS = 5
SECONDS_PER_ROUND = 0.1
SECONDS_FOR_AN_ANSWER = 600


def median_seconds(call: engines.Call, duration: float = SECONDS_PER_ROUND) -> float:
    call()
    times: list[float] = []
    deadline = time.perf_counter() + duration
    while len(times) < 2 or time.perf_counter() < deadline:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def relative_error(outputs: Any, wanted: list[np.ndarray]) -> float:
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    pairs = [(np.asarray(got, np.float64), want) for got, want in zip(outputs, wanted, strict=True)]
    if any(got.shape != want.shape or not np.isfinite(got).all() for got, want in pairs):
        return float("inf")
    return max(float(np.sqrt(((got - want) ** 2).sum() / (want**2).sum())) for got, want in pairs)


def memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def serve(pipe: Connection, engine: str, name: str, folder: Path, threads: int, cache: str) -> None:
    """Reports the start-up; then times a round for each size asked for, and at last checks the answers."""
    os.environ.update(SYMFUSE_CACHE_DIR=f"{cache}/symfuse", TORCHINDUCTOR_CACHE_DIR=f"{cache}/inductor")
    os.environ.update(TORCHINDUCTOR_FREEZING="1", OMP_NUM_THREADS=str(threads))
    importlib.import_module(engines.PACKAGES[engine])
    module = exports.build(name) if engines.PACKAGES[engine] == "torch" else None
    runs = exports.load_runs(folder)
    memory, began = memory_mb("VmRSS"), time.perf_counter()
    bind = engines.start(engine, folder / "model.onnx", module, threads)
    calls = [bind(run.inputs) for run in runs]
    calls[0]()
    first = time.perf_counter() - began
    for call in calls:
        call()
    pipe.send({"first_result_s": first, "peak_mb": memory_mb("VmHWM") - memory, "sizes": [run.size for run in runs]})
    while (index := pipe.recv()) != "check":
        pipe.send(median_seconds(calls[index]))
    # A result must outlive later calls, except OpenVINO's, which is lent for speed.
    results = [copy.deepcopy(call()) if engine == "openvino" else call() for call in calls]
    pipe.send(max(relative_error(result, run.outputs) for result, run in zip(results, runs, strict=True)))


class Worker:
    """An engine's process, paused except while it answers."""

    def __init__(self, engine: str, *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self.engine, (self.pipe, other_end) = engine, context.Pipe()
        self.process = context.Process(target=serve, args=(other_end, engine, *arguments))
        self.process.start()
        other_end.close()

    def ask(self, request: object = None) -> Any:
        os.kill(self.process.pid, signal.SIGCONT)
        with contextlib.suppress(EOFError, OSError):
            if request is not None:
                self.pipe.send(request)
            if self.pipe.poll(SECONDS_FOR_AN_ANSWER):
                answer = self.pipe.recv()
                os.kill(self.process.pid, signal.SIGSTOP)
                return answer
        raise SystemExit(f"{self.engine} failed or hung; --engines can leave a peer out")

    def close(self) -> None:
        self.process.kill()
        self.process.join()


def measure(name: str, engine_names: list[str], threads: int) -> dict[str, dict[str, Any]]:
    folder = exports.folder_of(name)
    workers, results = {}, {}
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:

        def launch(engine: str) -> Worker:
            return stack.enter_context(contextlib.closing(Worker(engine, name, folder, threads, cache)))

        for engine in engine_names:
            workers[engine] = launch(engine)
            results[engine] = workers[engine].ask() | {"seconds": []}
            if engine in ("symfuse", "ort"):
                results[engine]["warm_result_s"] = launch(engine).ask()["first_result_s"]
        for index in range(len(results[engine_names[0]]["sizes"])):
            rounds = [{engine: worker.ask(index) for engine, worker in workers.items()} for _ in range(ROUNDS)]
            for engine in engine_names:
                results[engine]["seconds"].append(statistics.median(times[engine] for times in rounds))
        for engine in engine_names:
            results[engine]["error"] = workers[engine].ask("check")
    return results
