"""The graph session: many graphs by id, with blocking, asynchronous and stream runs."""

import enum
import functools
import operator
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from symfuse import _native
from symfuse._errors import InvalidArgumentError, WrongTypeError, error
from symfuse._options import option_texts
from symfuse._providers import prepare_device

Model = str | bytes | bytearray | memoryview | os.PathLike[str]
Inputs = Sequence[Any] | Mapping[str, Any]


class RunGraphMode(enum.IntEnum):
    UNSET = 0
    SYNC = 1
    ASYNC = 2
    STREAM = 3


def path_or_bytes(model: Model) -> str | bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, str | os.PathLike):
        raise WrongTypeError(f"expected a model's path or its bytes, but got a {type(model).__name__}")
    path = os.fsdecode(model)
    if "\0" in path:
        raise InvalidArgumentError("a model's path cannot hold a null character")
    return path


def _checked_id(graph_id: int) -> int:
    if not hasattr(graph_id, "__index__") or operator.index(graph_id) not in range(2**32):
        raise InvalidArgumentError(f"expected a graph id from 0 to {2**32 - 1}, but got {graph_id!r}")
    return operator.index(graph_id)


def _running_future() -> Future[list[Any]]:
    future: Future[list[Any]] = Future()
    future.set_running_or_notify_cancel()  # A queued run cannot be cancelled.
    return future


def _settle(future: Future[list[Any]], outputs: list[Any] | None, failure: BaseException | None) -> None:
    if outputs is None:
        future.set_exception(failure)
    else:
        future.set_result(outputs)


class Session:
    """Holds ONNX graphs by id, compiles them when needed, and runs them. It may be used from many threads.

    Inputs are a list in the model's order, or a dict by name. Those of an asynchronous run are not copied, so leave
    them unchanged until it is over.
    """

    def __init__(self, options: Mapping[str, Any] | None = None, device: str = "cpu") -> None:
        prepare_device(str(device))
        self._session = _native.Session(option_texts(options), str(device))
        self._graphs: dict[int, _native.Graph] = {}

    def add_graph(self, graph_id: int, model: Model, options: Mapping[str, Any] | None = None) -> None:
        """Reads a model from a path or bytes, and checks its operators and the options. Compiles nothing."""
        graph_id = _checked_id(graph_id)
        self._graphs[graph_id] = _native.Graph(self._session, graph_id, path_or_bytes(model), option_texts(options), {})

    def remove_graph(self, graph_id: int) -> None:
        """Waits for the graph's runs, and frees all that it holds."""
        graph = self._graph(graph_id)
        self._graphs.pop(graph_id, None)
        graph.remove()

    def compile_graph(self, graph_id: int, inputs: Inputs | None = None) -> None:
        """Compiles the first execution point for the hints, or every point that the given inputs reach."""
        self._graph(graph_id).compile(inputs)

    def load_graph(self, graph_id: int) -> None:
        """Computes and packs the constants, after compiling if nothing is compiled yet."""
        self._graph(graph_id).load()

    def run_graph(self, graph_id: int, inputs: Inputs) -> list[Any]:
        return self._graph(graph_id).run_graph(inputs)

    def run_graph_async(self, graph_id: int, inputs: Inputs) -> Future[list[Any]]:
        future = _running_future()
        self._graph(graph_id).run_graph_async(inputs, functools.partial(_settle, future))
        return future

    def create_stream(self) -> _native.Stream:
        return self._session.create_stream()

    def run_graph_with_stream_async(self, graph_id: int, stream: _native.Stream, inputs: Inputs) -> Future[list[Any]]:
        """Queues a run behind the stream's earlier ones."""
        if not isinstance(stream, _native.Stream):
            raise InvalidArgumentError(f"expected a stream from create_stream(), but got a {type(stream).__name__}")
        future = _running_future()
        self._graph(graph_id).run_graph_on_stream(stream, inputs, functools.partial(_settle, future))
        return future

    def get_run_graph_mode(self, graph_id: int) -> RunGraphMode:
        """A graph's first run fixes its mode, and a run in another mode is UNSUPPORTED."""
        return RunGraphMode(self._graph(graph_id).get_mode())

    def set_run_graph_mode(self, graph_id: int, mode: RunGraphMode) -> None:
        if mode not in list(RunGraphMode):
            raise InvalidArgumentError(f"expected a RunGraphMode, but got {mode!r}")
        self._graph(graph_id).set_mode(int(mode))

    def set_graph_const_memory_base(self, graph_id: int, buffer: Any) -> None:
        """Keeps a compiled static graph's constants in a writable, 64-byte aligned buffer. Needs AutoFuse off."""
        self._graph(graph_id).set_const_memory(buffer)

    def update_graph_feature_memory_base(self, graph_id: int, buffer: Any) -> None:
        """The same for its intermediates."""
        self._graph(graph_id).set_feature_memory(buffer)

    def summary(self, graph_id: int) -> dict[str, Any]:
        """What the compiler has done for the graph so far."""
        return self._graph(graph_id).summary()

    def _graph(self, graph_id: int) -> _native.Graph:
        graph = self._graphs.get(_checked_id(graph_id))
        if graph is None:
            raise error("NOT_FOUND", f"the session has no graph with the id {graph_id}")
        return graph
