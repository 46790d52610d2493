"""Integer expressions over the sizes, axes and checked indices of one graph."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import SupportsIndex, TypeAlias

from symfuse._errors import InvalidArgumentError
from symfuse._native import LoopExpr, LoopGraph
from symfuse.loop._arguments import dtype_name, integer, listed, text


class Arithmetic:
    """Whatever can stand in an expression. Division rounds down, as in Python."""

    def _as_expr(self) -> Expr:
        raise NotImplementedError

    def __add__(self, other: ExprLike) -> Expr:
        return _combine("add", self, other)

    def __radd__(self, other: ExprLike) -> Expr:
        return _combine("add", other, self)

    def __sub__(self, other: ExprLike) -> Expr:
        return _combine("sub", self, other)

    def __rsub__(self, other: ExprLike) -> Expr:
        return _combine("sub", other, self)

    def __mul__(self, other: ExprLike) -> Expr:
        return _combine("mul", self, other)

    def __rmul__(self, other: ExprLike) -> Expr:
        return _combine("mul", other, self)

    def __floordiv__(self, other: ExprLike) -> Expr:
        return _combine("floor_div", self, other)

    def __rfloordiv__(self, other: ExprLike) -> Expr:
        return _combine("floor_div", other, self)

    def __mod__(self, other: ExprLike) -> Expr:
        return _combine("mod", self, other)

    def __rmod__(self, other: ExprLike) -> Expr:
        return _combine("mod", other, self)

    def __neg__(self) -> Expr:
        return _combine("sub", 0, self)


ExprLike: TypeAlias = Arithmetic | SupportsIndex


class Expr(Arithmetic):
    """An expression in canonical form. `==` compares forms, so `n + n == 2 * n`."""

    def __init__(self, native: LoopExpr, graph: LoopGraph | None) -> None:
        self._native = native
        self._graph = graph if native.constant() is None else None

    def _as_expr(self) -> Expr:
        return self

    @property
    def constant(self) -> int | None:
        """Its value, if it has no symbols."""
        return self._native.constant()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self._graph is other._graph and self._native.equals(other._native)
        return self.constant == other if isinstance(other, SupportsIndex) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._native.hash() if self.constant is None else self.constant)

    def __repr__(self) -> str:
        return self._native.text(self._graph)


class Size(Expr):
    """A size variable: an argument of the kernel, from `low` to `high`."""

    def __init__(self, graph: LoopGraph, id: int) -> None:
        symbol, self.name, self.low, self.high = graph.size(id)
        self.id = id
        super().__init__(symbol, graph)


class Axis(Expr):
    """A loop. In an expression it is the loop's index, from 0 to `size - 1`.

    In an impl graph its `kind` may be "outer", "inner" or "merged", and `source` has the ids of the axes it came from.
    """

    def __init__(self, graph: LoopGraph, id: int) -> None:
        symbol, self.name, size, self.kind, self.source = graph.axis(id)
        self.id = id
        self.size = Expr(size, graph)
        super().__init__(symbol, graph)


AxisLike: TypeAlias = Axis | int


def as_expr(value: ExprLike) -> Expr:
    if isinstance(value, Arithmetic):
        return value._as_expr()
    return Expr(LoopExpr(integer(value, expected="an integer, size, axis, index or expression")), None)


def _common_graph(exprs: list[Expr], graph: LoopGraph | None = None) -> LoopGraph | None:
    for expr in exprs:
        graph = graph or expr._graph
        if expr._graph not in (None, graph):
            raise InvalidArgumentError(f"`{expr}` belongs to another graph")
    return graph


def native_expr(graph: LoopGraph, value: ExprLike) -> LoopExpr:
    expr = as_expr(value)
    _common_graph([expr], graph)
    return expr._native


def axis_id(graph: LoopGraph, axis: AxisLike) -> int:
    if not isinstance(axis, Axis):
        return integer(axis, 32, "an axis or its id")
    _common_graph([axis], graph)
    return axis.id


def axis_ids(graph: LoopGraph, axes: Iterable[AxisLike]) -> list[int]:
    return [axis_id(graph, axis) for axis in listed(axes)]


def _combine(function: str, left: ExprLike, right: ExprLike) -> Expr:
    a, b = as_expr(left), as_expr(right)
    graph = _common_graph([a, b])
    return Expr(LoopExpr.combine(function, a._native, b._native), graph)


def min(first: ExprLike, *others: ExprLike) -> Expr:
    """The least of some expressions."""
    return functools.reduce(functools.partial(_combine, "min"), others, as_expr(first))


def max(first: ExprLike, *others: ExprLike) -> Expr:
    """The greatest of some expressions."""
    return functools.reduce(functools.partial(_combine, "max"), others, as_expr(first))


def atom(function: str, *operands: ExprLike, types: tuple[str, str] | None = None) -> Expr:
    """A function of expressions that is not simplified; scripts from `to_python` use it to stay exact.

    It is "floor_div", "mod", "min" or "max"; or, given the `types` of its operands and its result, any of `apply`'s.
    """
    exprs = [as_expr(operand) for operand in operands]
    graph = _common_graph(exprs)
    names = [dtype_name(dtype) for dtype in listed(types or ())]
    return Expr(LoopExpr.atom(text(function), [expr._native for expr in exprs], names), graph)
