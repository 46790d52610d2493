"""Compiling a hint graph, looking at its schedule, and calling it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from symfuse._arrays import Array
from symfuse._errors import InvalidArgumentError
from symfuse._native import LoopGraph, LoopKernel
from symfuse.loop._arguments import integer, listed, refusal, text
from symfuse.loop._graph import HintGraph

_NOT_FORCED = -1


@dataclass(frozen=True, eq=False)
class Group:
    """One parallel loop over tiles: `hint` is its part of the graph, and `impl` that part with tiles and buffers.

    Its data and outputs are, by index, the arrays in `inputs` and `outputs`: each a kind ("data", "output",
    "workspace" or packed "constant") and a position among the kernel's arrays of that kind.
    """

    hint: HintGraph
    impl: HintGraph
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class Case:
    """One way to compute the whole graph: groups that run one after the other."""

    index: int
    name: str
    groups: list[Group] = field(repr=False)


class Kernel:
    """A compiled hint graph, with all its cases. Later changes to the graph do not reach it."""

    def __init__(self, graph: HintGraph, options: Mapping[str, str] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise refusal("a dict of options", options)
        pairs = {text(key): text(value) for key, value in (options or {}).items()}
        self._native = LoopKernel.compile(_native_graph(graph), pairs)
        self._size_names = [size.name for size in graph.sizes]
        self._forced = _NOT_FORCED

    def __call__(self, /, *arrays: Any, **sizes: int) -> tuple[Array, ...]:
        """Takes arrays in the order of `data()`, each as flat memory, and gives them in that of `output()`."""
        return self.run(arrays, sizes)

    def run(self, arrays: Iterable[Any], sizes: Mapping[str, int] | Iterable[int]) -> tuple[Array, ...]:
        """A call whose sizes may also be a list, in the order of `graph.sizes`."""
        return tuple(self._native.call(listed(arrays), self._sizes(sizes), self._forced))

    @functools.cached_property
    def cases(self) -> list[Case]:
        return [
            Case(index, name, [Group(HintGraph._of(hint), HintGraph._of(impl), *rest) for hint, impl, *rest in groups])
            for index, (name, groups) in enumerate(self._native.cases())
        ]

    def force_case(self, case: Case | int | str | None) -> None:
        """Makes later calls use this case, given also by index or name. None leaves it to the cost model again."""
        matches = [each.index for each in self.cases if case in (each, each.index, each.name)]
        if case is not None and not matches:
            known = ", ".join(each.name for each in self.cases)
            raise InvalidArgumentError(f"the kernel has no case {case!r}; it has {known}")
        self._forced = matches[0] if matches else _NOT_FORCED

    def choose_case(self, /, **sizes: int) -> Case:
        """The case that a call with these sizes runs."""
        return self.cases[self._native.plan(self._sizes(sizes), self._forced)[0]]

    def describe(self, /, **sizes: int) -> str:
        """The case, tiles and threads of a call with these sizes, in words."""
        return self._native.plan(self._sizes(sizes), self._forced)[1]

    def code(self) -> str:
        """The assembly of all cases."""
        return self._native.code()

    def _sizes(self, sizes: Mapping[str, int] | Iterable[int]) -> list[int]:
        if not isinstance(sizes, Mapping):
            return [integer(size) for size in listed(sizes)]
        for name in sizes:
            if name not in self._size_names:
                raise InvalidArgumentError(f"the kernel has no size {name!r}; it has {self._size_names}")
        if len(sizes) < len(self._size_names):
            missing = [name for name in self._size_names if name not in sizes]
            needs = f"the size {missing[0]!r}" if missing else "its sizes as a list, since their names repeat"
            raise InvalidArgumentError(f"the kernel needs {needs}")
        return [integer(sizes[name], expected=f"an integer for the size {name!r}") for name in self._size_names]


def _native_graph(graph: HintGraph) -> LoopGraph:
    if not isinstance(graph, HintGraph):
        raise refusal("a HintGraph", graph)
    return graph._native


def compile(graph: HintGraph, options: Mapping[str, str] | None = None) -> Kernel:
    """Verifies and compiles the graph for the CPU. The options are those of a session."""
    return Kernel(graph, options)


def optimize(graph: HintGraph) -> HintGraph:
    """A copy as the scheduler first sees it: axis ids dense, and `graph.sched.axis` on each node that has loops."""
    return HintGraph._of(LoopKernel.optimize(_native_graph(graph)))
