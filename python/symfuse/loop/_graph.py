"""Building hint graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symfuse._errors import InvalidArgumentError, error
from symfuse._native import LoopExpr, LoopGraph
from symfuse.loop._arguments import dtype_name, integer, listed, refusal, text
from symfuse.loop._expr import Arithmetic, Axis, AxisLike, Expr, ExprLike, Size, as_expr, axis_id, axis_ids, native_expr
from symfuse.loop._nodes import GraphSched, Index, Node, Value, own

_LARGEST_SIZE = 1 << 58
_COMPARISONS = ("equal", "less", "less_equal")
_Layout = tuple[list[int], list[LoopExpr], list[LoopExpr]]


class HintGraph:
    """What a kernel computes. Each method that adds a node returns it.

    Types, axes and cycles are checked when the graph is verified, as it is before it is compiled.
    """

    def __init__(self, name: str = "") -> None:
        self._adopt(LoopGraph())
        self.name = name

    def _adopt(self, native: LoopGraph) -> None:
        self._native = native
        self._layouts: list[_Layout] | None = None
        self._counts = Counter(native.node(id)[0] for id in range(native.node_count()))

    @classmethod
    def _of(cls, native: LoopGraph) -> HintGraph:
        graph = cls.__new__(cls)
        graph._adopt(native)
        return graph

    def _edit(self) -> LoopGraph:
        self._layouts = None
        return self._native

    def _layout(self, id: int) -> _Layout:
        if self._layouts is None:
            self._layouts = self._native.layouts()
        return self._layouts[id]

    def _node(self, id: int) -> Node:
        return (Index if self._native.node(id)[0] == "index" else Node)(self, id)

    @property
    def name(self) -> str:
        return self._native.name

    @name.setter
    def name(self, name: str) -> None:
        self._native.name = text(name)

    @property
    def sched(self) -> GraphSched:
        return GraphSched(self, None)

    @property
    def sizes(self) -> list[Size]:
        return [Size(self._native, id) for id in range(self._native.size_count())]

    @property
    def axes(self) -> list[Axis]:
        return [Axis(self._native, id) for id in self._native.axis_ids()]

    @property
    def nodes(self) -> list[Node]:
        """In the order of their ids."""
        return [self._node(id) for id in range(self._native.node_count())]

    def verify(self) -> None:
        """Raises the error that compiling would, which names the node."""
        self._native.verify()

    def serialize(self) -> bytes:
        """A `symfuse.loop.File` of loop.proto."""
        return self._native.serialize()

    @classmethod
    def deserialize(cls, data: bytes | bytearray | memoryview) -> HintGraph:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise refusal("bytes", data)
        return cls._of(LoopGraph.deserialize(bytes(data)))

    def to_python(self) -> str:
        """A script that leaves an equal graph in the variable `graph`."""
        return self._native.to_python()

    def copy(self) -> HintGraph:
        return self._of(self._native.copy())

    __copy__ = copy

    def __reduce__(self) -> tuple[Callable[[bytes], HintGraph], tuple[bytes]]:
        return self.deserialize, (self.serialize(),)

    def __eq__(self, other: object) -> bool:
        return self._native.equals(other._native) if isinstance(other, HintGraph) else NotImplemented

    def __repr__(self) -> str:
        return f"<HintGraph {self.name!r} of {self._native.node_count()} nodes>"

    def create_size(self, name: str, *, low: int = 0, high: int = _LARGEST_SIZE) -> Size:
        """A number that each call gives by this name."""
        if integer(low) > integer(high):
            raise InvalidArgumentError(f"the size {name!r} has an empty range")
        return Size(self._native, self._edit().create_size(text(name), integer(low), integer(high)))

    def create_axis(
        self, name: str, size: ExprLike, *, id: int | None = None, kind: str = "original", source: Iterable[int] = ()
    ) -> Axis:
        """A loop of `size` steps. Ids need not be dense; `kind` and `source` belong to impl graphs."""
        id = None if id is None else integer(id, 32)
        created = self._edit().create_axis(text(name), self._expr(size), id, text(kind), self._axes(source))
        return Axis(self._native, created)

    def data(self, name: str, dtype: DTypeLike, *, constant: bool = False, index: int | None = None) -> Node:
        """An array that the caller passes in: the next one, unless `index` says which."""
        return self._add("data", name, dtype, [], index=self._position("data", index), constant=bool(constant))

    def output(
        self, name: str, store: Node, *stores: Node, index: int | None = None, initial: Node | int | None = None
    ) -> Node:
        """An array that the stores fill, and the call returns.

        With `initial`, a data node or its index, it starts as a copy of that array, and has its shape.
        """
        if isinstance(initial, Value):
            if own(self, initial).node.kind != "data":
                raise refusal("a data node", initial)
            initial = initial.node.attributes["index"]
        fields = {
            "index": self._position("output", index),
            "initial": None if initial is None else integer(initial, 32),
        }
        return self._add("output", name, None, [store, *stores], **fields)

    def workspace(
        self,
        name: str,
        *stores: Node,
        size: ExprLike,
        dtype: DTypeLike | None = None,
        buffer: int | None = None,
        scope: str = "global",
    ) -> Node:
        """A temporary array of `size` elements: with stores the side that is written, and without one that is read.

        The two sides share a `buffer` id, which is a new one by default. `reader` makes the second from the first.
        """
        if dtype is None and not stores:
            raise InvalidArgumentError(f"the workspace {name!r} has no stores, so it needs a dtype")
        if buffer is None:
            buffer = 1 + max((node.attributes["buffer"] for node in self.nodes if node.kind == "workspace"), default=-1)
        fields = {"buffer": integer(buffer, 32), "size": self._expr(size), "scope": text(scope)}
        return self._add("workspace", name, dtype, stores, **fields)

    def reader(self, workspace: Node, *, name: str | None = None) -> Node:
        """The workspace from which to load what was stored into this one."""
        written = own(self, workspace).node
        if written.kind != "workspace":
            raise refusal("a workspace", workspace)
        return self.workspace(written.name if name is None else name, dtype=written.dtype, **written.attributes)

    def load(
        self,
        array: Node,
        axis: Iterable[AxisLike] = (),
        strides: Iterable[ExprLike] | None = None,
        *,
        offset: ExprLike = 0,
        conditions: Iterable[ExprLike] = (),
        indices: Iterable[Value] = (),
        name: str = "",
    ) -> Node:
        """The element at `offset` plus each axis times its stride, or 0 where a condition is negative.

        Strides count elements, and are row-major by default. `indices` fixes the order of the index nodes that the
        expressions use; without it they are found.
        """
        address = self._address(f"the load {name!r}", self._axes(axis), strides, offset)
        inputs = [array, *listed(indices)]
        return self._add("load", name, None, inputs, offset=address, conditions=self._exprs(conditions))

    def store(
        self,
        value: Value,
        axis: Iterable[AxisLike] = (),
        strides: Iterable[ExprLike] | None = None,
        *,
        offset: ExprLike = 0,
        conditions: Iterable[ExprLike] = (),
        combine: str | None = None,
        ordered: Iterable[AxisLike] | None = None,
        indices: Iterable[Value] = (),
        name: str = "",
    ) -> Node:
        """Writes the value for every position of `axis`, addressed as in `load`. Pass it to `output` or `workspace`.

        It writes nothing where a condition is negative. With `combine`, such as "add", the element becomes that
        function of itself and the value. Positions that differ only in the `ordered` axes may reach one element, and
        do so in row-major order. By default a store that combines orders all its axes, and any other none.
        """
        axes = self._axes(axis)
        address = self._address(f"the store {name!r}", axes, strides, offset)
        fields = {
            "conditions": self._exprs(conditions),
            "ordered": self._axes(ordered) if ordered is not None else [] if combine is None else axes,
            "combine": None if combine is None else text(combine),
        }
        return self._add("store", name, None, [value, *listed(indices)], offset=address, axis=axes, **fields)

    def scalar(
        self,
        value: float | ExprLike,
        dtype: DTypeLike = "int64",
        *,
        bits: bool = False,
        indices: Iterable[Value] = (),
        name: str = "",
    ) -> Node:
        """A number, or an expression such as a size or a loop index, converted to `dtype`.

        With `bits` nothing is converted: for a floating-point type, the integer then holds the bits of a double.
        """
        dtype = dtype_name(dtype)
        if isinstance(value, Expr) and value.constant is not None:
            value = value.constant
        if isinstance(value, Arithmetic) and dtype != "int64" and not bits:
            return self.apply("cast", self.scalar(value, indices=indices), dtype=dtype, name=name)
        exact: Any = value if bits or isinstance(value, Arithmetic) else _literal(value, dtype)
        return self._add("scalar", name, dtype, listed(indices), value=self._expr(exact))

    def predicate(self, conditions: Iterable[ExprLike], *, indices: Iterable[Value] = (), name: str = "") -> Node:
        """True where no condition is negative."""
        return self._add("predicate", name, "bool", listed(indices), conditions=self._exprs(conditions))

    def index(
        self, value: Value, bound: ExprLike, *, where: Value | None = None, label: int = 0, name: str = ""
    ) -> Index:
        """Makes an int64 value safe to index with. A negative one counts from `bound`.

        One that is still outside [0, bound) fails the call, unless `where` is false there.
        """
        inputs = [value] if where is None else [value, where]
        return Index(
            self, self._add("index", name, "int64", inputs, bound=self._expr(bound), label=integer(label, 32)).id
        )

    def broadcast(self, value: Value, axis: Iterable[AxisLike], *, name: str = "") -> Node:
        """The value, with more axes. Operands broadcast without it, too."""
        return self._add("broadcast", name, None, [value], axis=self._axes(axis))

    def apply(self, function: str, *operands: Value | float, dtype: DTypeLike | None = None, name: str = "") -> Node:
        """An elementwise function. Plain numbers take the type of the other operands; "cast" needs a `dtype`."""
        values = operands[1:] if function == "select" else operands
        operand_type = next((own(self, value).dtype for value in values if isinstance(value, Value)), dtype)
        if operand_type is None or (dtype is None and function in ("cast", "bitcast")):
            raise InvalidArgumentError(f"the type of {function!r} does not follow from its operands; give a dtype")
        if dtype is None:
            dtype = "bool" if function in _COMPARISONS else operand_type
        inputs = [value if isinstance(value, Value) else self.scalar(value, operand_type) for value in operands]
        return self._add("compute", name, dtype, inputs, function=text(function))

    def reduce(self, reduction: str, value: Value, over: Iterable[AxisLike], *, name: str = "") -> Node:
        """One of "sum", "product", "min", "max", "all" and "any", or of these, which have two `outputs`.

        "argmin" and "argmax" give the extreme and its first position; "softmax" the maximum m and the sum of
        exp(x - m); "moments" the mean m and the sum of (x - m)².
        """
        return self._add("reduce", name, None, [value], reduction=text(reduction), over=self._axes(over))

    def contract(
        self,
        a: Value,
        b: Value,
        over: Iterable[AxisLike],
        *,
        name: str = "",
        may_quantize: bool = False,
        elements: tuple[str, str] | None = None,
        records: tuple[int, str | None, str | None] = (0, None, None),
        dtype: str | None = None,
    ) -> Node:
        """The sum of `a * b` over some axes.

        With `may_quantize`, `a` may be rounded to int8 in blocks where `b` is quantized weights.

        Only scheduled graphs have `elements`: the types that the words `a` and `b` hold, whose sum has `dtype`. There,
        `records` gives the steps in each record of quantized weights, and the types of its scales and zero points.
        """
        first, second = (None, None) if elements is None else map(text, elements)
        steps, scales, zero_points = records
        return self._add(
            "contraction",
            name,
            dtype,
            [a, b],
            over=self._axes(over),
            a_elements=first,
            b_elements=second,
            may_quantize=may_quantize,
            record_steps=steps,
            scales=scales,
            zero_points=zero_points,
        )

    def concat(self, values: Iterable[Value], axis: AxisLike, parts: Iterable[AxisLike], *, name: str = "") -> Node:
        """Lays `values[k]`, along its axis `parts[k]`, after those before it, along `axis`."""
        inputs = listed(values)
        if not inputs:
            raise InvalidArgumentError(f"the concat {name!r} has no values")
        return self._add("concat", name, None, inputs, axis=axis_id(self._native, axis), parts=self._axes(parts))

    def _add(self, kind: str, name: str, dtype: DTypeLike | None, inputs: Iterable[Value], **fields: object) -> Node:
        """Without a `dtype` the node takes that of its first input."""
        values = [own(self, value) for value in inputs]
        edges = [(value._id, value.output) for value in values]
        dtype = values[0].dtype if dtype is None else dtype_name(dtype)
        node = Node(self, self._edit().add_node(kind, text(name), dtype, edges, fields))
        self._counts[kind] += 1
        return node

    def _position(self, kind: str, index: int | None) -> int:
        return self._counts[kind] if index is None else integer(index, 32)

    def _expr(self, value: ExprLike) -> LoopExpr:
        return native_expr(self._native, value)

    def _exprs(self, values: Iterable[ExprLike]) -> list[LoopExpr]:
        return [self._expr(value) for value in listed(values)]

    def _axes(self, axes: Iterable[AxisLike]) -> list[int]:
        return axis_ids(self._native, axes)

    def _address(self, who: str, ids: list[int], strides: Iterable[ExprLike] | None, offset: ExprLike) -> LoopExpr:
        if unknown := set(ids).difference(self._native.axis_ids()):
            raise error("INVALID_GRAPH", f"{who}: unknown axis {min(unknown)}")
        axes = [Axis(self._native, id) for id in ids]
        address = as_expr(0)
        if strides is None:
            for axis in axes:
                address = address * axis.size + axis
            return self._expr(address + offset)
        steps = listed(strides)
        if len(steps) != len(axes):
            raise InvalidArgumentError(f"{who} has {len(axes)} axes and {len(steps)} strides")
        return self._expr(sum((axis * step for axis, step in zip(axes, steps, strict=True)), as_expr(offset)))


def _literal(value: Any, dtype: str) -> int:
    """A number as the loop IR holds it."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float):
        raise refusal("a number, a node or an expression", value)
    if "float" in dtype:
        return LoopExpr.float_bits(float(value), dtype)
    if value % 1 != 0 or (dtype == "uint64" and value < 0):
        raise refusal(f"a value of {dtype}", value)
    whole = int(value)
    return integer(whole - (1 << 64) if dtype == "uint64" and 1 << 63 <= whole < 1 << 64 else whole)
