"""Profiles in Chrome's trace format."""

import json
import os
import threading
import time
from typing import Any

from symfuse import _native

_MOST_EVENTS = 1_000_000


class Trace:
    """The steps of many runs, as chrome://tracing and Perfetto show them."""

    def __init__(self) -> None:
        self.start_time_ns = time.time_ns()
        self._origin_ns = time.monotonic_ns()  # The clock that steps are timed by.
        self._events: list[dict[str, Any]] = []

    def run(self, graph: _native.Graph, names: object, feed: object) -> list[Any]:
        """Runs the graph, and records its steps."""
        begin_ns = time.monotonic_ns()
        outputs, steps = graph.profile(names, feed)
        if len(self._events) < _MOST_EVENTS:
            self._add("Session", "model_run", begin_ns, time.monotonic_ns(), {})
            for step in steps:
                details = {"nodes": step.nodes, "schedule": step.schedule}
                self._add("Node", step.name, step.begin_ns, step.end_ns, details)
        return outputs

    def to_json(self) -> str:
        return json.dumps(self._events)

    def _add(self, category: str, name: str, begin_ns: int, end_ns: int, details: dict[str, Any]) -> None:
        self._events.append(
            {
                "cat": category,
                "name": name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "ts": (begin_ns - self._origin_ns) / 1000,
                "dur": (end_ns - begin_ns) / 1000,
                "args": details,
            }
        )
