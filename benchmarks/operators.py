"""Single operators beside ONNX Runtime, on one thread. One that is far behind would spoil any model that has it."""

import time
from typing import Any

import numpy as np

from benchmarks import engines, formulas
from benchmarks.operator_trials import FAMILIES

ROUNDS = 3
SECONDS_PER_ROUND = 0.015
ERROR_LIMIT = 1e-2  # room for float16


def least_seconds(session: Any, feed: dict[str, np.ndarray]) -> float:
    """Of processor time, which other programs hardly disturb."""
    times: list[float] = []
    while sum(times) < SECONDS_PER_ROUND:
        began = time.thread_time()
        session.run(None, feed)
        times.append(time.thread_time() - began)
    return min(times)


def agrees(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape:
        return False
    error = got.astype(np.float64) - want
    if want.dtype == np.uint8:  # ONNX Runtime rounds resized bytes down.
        return bool(np.abs(error).max() <= 1)
    return bool(np.linalg.norm(error) <= ERROR_LIMIT * np.linalg.norm(want.astype(np.float64)))


def measure_trial(formula: formulas.Formula) -> dict[str, Any]:
    model, feed = formulas.build(formula)
    sessions = {engine: engines.open_session(engine, model, 1) for engine in ("symfuse", "ort")}
    got, want = (session.run(None, feed)[0] for session in sessions.values())
    rounds = [{engine: least_seconds(session, feed) for engine, session in sessions.items()} for _ in range(ROUNDS)]
    return {engine: min(times[engine] for times in rounds) for engine in sessions} | {"is_right": agrees(got, want)}


def measure(family: str) -> dict[str, dict[str, Any]]:
    return {name: measure_trial(formula) for name, formula in FAMILIES[family]()}
