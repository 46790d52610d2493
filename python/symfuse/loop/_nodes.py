"""Views of the nodes of a graph, their outputs and their schedules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from symfuse._errors import InvalidArgumentError
from symfuse._native import LoopExpr
from symfuse.loop._arguments import listed, refusal, text
from symfuse.loop._expr import Arithmetic, AxisLike, Expr, axis_id, axis_ids

if TYPE_CHECKING:
    from symfuse.loop._graph import HintGraph


class _Sched:
    __slots__ = ("_graph", "_node")

    def __init__(self, graph: HintGraph, node: int | None) -> None:
        self._graph = graph
        self._node = node

    def _read(self) -> tuple[list[int], int, str]:
        return self._graph._native.sched(self._node)

    def _write(self, axis: list[int], loop_axis: int, condition: str) -> None:
        self._graph._edit().set_sched(self._node, axis, loop_axis, condition)

    @property
    def axis(self) -> list[int]:
        """The ids of the loops, outermost first. Assign a list of axes or ids; the list that is read is a copy."""
        return self._read()[0]

    @axis.setter
    def axis(self, axes: Iterable[AxisLike]) -> None:
        self._write(axis_ids(self._graph._native, axes), *self._read()[1:])

    @property
    def loop_axis(self) -> int:
        """The id of an axis, or -1 for none."""
        return self._read()[1]

    @loop_axis.setter
    def loop_axis(self, axis: AxisLike) -> None:
        axes, _, condition = self._read()
        self._write(axes, axis_id(self._graph._native, axis), condition)


class GraphSched(_Sched):
    """The loops of a whole graph. Optimizing copies a non-empty `axis` to every node that has loops."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"GraphSched(axis={self.axis}, loop_axis={self.loop_axis})"


class NodeSched(_Sched):
    """The loops of one node."""

    __slots__ = ()

    @property
    def exec_condition(self) -> str:
        """When it is computed: "always", "hoisted" out of the innermost loop, or "on_tile_change"."""
        return self._read()[2]

    @exec_condition.setter
    def exec_condition(self, condition: str) -> None:
        self._write(*self._read()[:2], text(condition))

    def __repr__(self) -> str:
        return f"NodeSched(axis={self.axis}, loop_axis={self.loop_axis}, exec_condition={self.exec_condition!r})"


class Value:
    """One output of a node."""

    __slots__ = ("_graph", "_id", "_output")

    def __init__(self, graph: HintGraph, node: int, output: int = 0) -> None:
        self._graph = graph
        self._id = node
        self._output = output

    @property
    def node(self) -> Node:
        return self._graph._node(self._id)

    @property
    def output(self) -> int:
        """Its position among the outputs of its node."""
        return self._output

    @property
    def dtype(self) -> str:
        return self._graph._native.node(self._id)[2][self._output]

    @property
    def axes(self) -> list[int]:
        """The ids of the axes that it varies along, outermost first."""
        return list(self._graph._layout(self._id)[0])

    @property
    def repeats(self) -> list[Expr]:
        """The size of each of its axes."""
        return [Expr(size, self._graph._native) for size in self._graph._layout(self._id)[1]]

    @property
    def strides(self) -> list[Expr]:
        """Of a load or store that is linear in its axes, the strides in its array; of anything else, dense ones."""
        return [Expr(stride, self._graph._native) for stride in self._graph._layout(self._id)[2]]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value):
            return NotImplemented
        return self._graph is other._graph and (self._id, self._output) == (other._id, other._output)

    def __hash__(self) -> int:
        return hash((self._id, self._output))

    def __repr__(self) -> str:
        return f"{self.node!r}.outputs[{self._output}]"


class Node(Value):
    """A node. As an input of another, it stands for its first output."""

    __slots__ = ()

    @property
    def id(self) -> int:
        return self._id

    @property
    def kind(self) -> str:
        """Such as "load", "compute" or "reduce"."""
        return self._graph._native.node(self._id)[0]

    @property
    def name(self) -> str:
        """A label, which may repeat or be empty."""
        return self._graph._native.node(self._id)[1]

    @name.setter
    def name(self, name: str) -> None:
        self._graph._edit().rename(self._id, text(name))

    @property
    def attributes(self) -> dict[str, Any]:
        """The fields that loop.proto gives its kind, with axes as ids."""

        def wrap(value: Any) -> Any:
            if isinstance(value, list):
                return [wrap(item) for item in value]
            return Expr(value, self._graph._native) if isinstance(value, LoopExpr) else value

        return {name: wrap(value) for name, value in self._graph._native.fields(self._id).items()}

    @property
    def inputs(self) -> list[Value]:
        return [Value(self._graph, *edge) for edge in self._graph._native.node(self._id)[3]]

    @property
    def outputs(self) -> list[Value]:
        return [Value(self._graph, self._id, k) for k in range(len(self._graph._native.node(self._id)[2]))]

    @property
    def control_inputs(self) -> list[Node]:
        """Nodes that must run first although no data flows from them. Assign a list; the one that is read is a copy."""
        return [self._graph._node(id) for id in self._graph._native.node(self._id)[4]]

    @control_inputs.setter
    def control_inputs(self, nodes: Iterable[Node]) -> None:
        self._graph._edit().set_control_inputs(self._id, [own(self._graph, node)._id for node in listed(nodes)])

    @property
    def sched(self) -> NodeSched:
        return NodeSched(self._graph, self._id)

    def __repr__(self) -> str:
        return f"<node {self._id} {self.name!r} ({self.kind}, {self.dtype})>"


class Index(Node, Arithmetic):
    """A checked index. It can stand in the offset and conditions of a load, in a predicate and in a scalar."""

    def _as_expr(self) -> Expr:
        return Expr(self._graph._native.index_symbol(self._id), self._graph._native)


def own(graph: HintGraph, value: object) -> Value:
    """The value, once it is known to be a node of this graph or an output of one."""
    if not isinstance(value, Value):
        raise refusal("a node or one of its outputs", value)
    if value._graph is not graph:
        raise InvalidArgumentError(f"{value!r} belongs to another graph")
    return value
