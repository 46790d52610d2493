"""Single operators beside ONNX Runtime, on one thread. One that is far behind would spoil any model that has it."""

import time
from typing import Any

import numpy as np

from benchmarks import engines, formulas
from benchmarks.operator_trials import FAMILIES

ROUNDS = 3
SECONDS_PER_ROUND = 0.015
ERROR_LIMIT = 1e-2  # room for float16, and for ONNX Runtime's rounding down of resized bytes


def least_seconds(session: Any, feed: dict[str, np.ndarray]) -> float:
    """Of processor time, which other programs hardly disturb."""
    times: list[float] = []
    while sum(times) < SECONDS_PER_ROUND:
        began = time.thread_time()
        session.run(None, feed)
        times.append(time.thread_time() - began)
    return min(times)


def measure_trial(formula: formulas.Formula) -> dict[str, Any]:
    model, feed = formulas.build(formula)
    sessions = {engine: engines.open_session(engine, model, 1) for engine in ("symfuse", "ort")}
    got, want = (session.run(None, feed)[0].astype(np.float64) for session in sessions.values())
    rounds = [{engine: least_seconds(session, feed) for engine, session in sessions.items()} for _ in range(ROUNDS)]
    is_right = got.shape == want.shape and np.linalg.norm(got - want) <= ERROR_LIMIT * np.linalg.norm(want)
    return {engine: min(times[engine] for times in rounds) for engine in sessions} | {"is_right": bool(is_right)}


def measure(family: str) -> dict[str, dict[str, Any]]:
    return {name: measure_trial(formula) for name, formula in FAMILIES[family]()}
