"""Profiles in Chrome's trace format."""

import json
import os
import threading
import time
from typing import Any

from symfuse import _native
from symfuse._errors import Error, error, warn

_MOST_EVENTS = 1_000_000


class Trace:
    """The steps of many runs, as chrome://tracing and Perfetto show them."""

    def __init__(self) -> None:
        self.start_time_ns = time.time_ns()
        self._origin_ns = time.monotonic_ns()  # The clock that steps are timed by.
        self._events: list[dict[str, Any]] = []

    def run(
        self,
        graph: _native.Graph,
        names: object,
        feed: object,
        control: _native.RunControl | None = None,
        buffers: tuple[Any, ...] = (),
    ) -> list[Any]:
        """Runs the graph, and records its steps."""
        begin_ns = time.monotonic_ns()
        outputs, steps = graph.profile(names, feed, control, buffers)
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


class TraceFile(Trace):
    """A session's trace, and the file that it goes to."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        seconds, nanoseconds = divmod(self.start_time_ns, 10**9)
        started = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(seconds))
        self._name = f"{prefix}_{started}_{nanoseconds // 1000:06}.json"
        self._path = os.path.abspath(self._name)
        self._process = os.getpid()
        self._is_written = False

    def write(self) -> str:
        """Gives the file's name."""
        try:
            with open(self._path, "w") as file:
                file.write(self.to_json())
        except OSError as cause:
            raise error("NOT_FOUND", f"cannot write the profile '{self._name}': {cause.strerror}") from None
        self._is_written = True
        return self._name if os.path.abspath(self._name) == self._path else self._path

    def close(self) -> None:
        """Writes it if nobody has. The child of a fork leaves that to its parent."""
        if self._is_written or self._process != os.getpid():
            return
        try:
            self.write()
        except Error as failure:
            warn(str(failure))
