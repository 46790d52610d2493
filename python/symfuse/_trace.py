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

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._op_types: dict[str, str] = {}  # By node, of the main graph.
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
            self._add("Session", "model_run", begin_ns, time.monotonic_ns() + 1000, {})  # Past rounded steps.
            self._op_types = self._op_types or {node["name"]: node["op_type"] for node in graph.nodes()}
            for step in steps:
                operators = dict.fromkeys(self._op_types[node] for node in step.nodes if node in self._op_types)
                details = {"nodes": step.nodes, "schedule": step.schedule, "duration_ns": step.end_ns - step.begin_ns}
                details |= {"op_name": "+".join(operators) or step.name, "provider": self._provider}  # ONNX Runtime's.
                self._add("Node", step.name, step.begin_ns, step.end_ns, details)
        return outputs

    def to_json(self) -> str:
        return json.dumps(self._events)

    def _add(self, category: str, name: str, begin_ns: int, end_ns: int, details: dict[str, Any]) -> None:
        # ONNX Runtime's tools need whole microseconds, and divide by their sum.
        begin, end = ((time_ns - self._origin_ns) // 1000 for time_ns in (begin_ns, end_ns))
        self._events.append(
            {
                "cat": category,
                "name": name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "ts": begin,
                "dur": max(end - begin, 1),
                "args": details,
            }
        )


class TraceFile(Trace):
    """A session's trace, and the file that it goes to."""

    def __init__(self, prefix: str, provider: str) -> None:
        super().__init__(provider)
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
