"""The loop IR: write a kernel by hand, or look into one that the compiler made. See docs/loop-ir.md."""

from symfuse.loop._expr import Axis, Expr, Size, atom, max, min
from symfuse.loop._graph import HintGraph
from symfuse.loop._kernel import Case, Group, Kernel, compile, optimize
from symfuse.loop._nodes import GraphSched, Index, Node, NodeSched, Value

__all__ = [
    "Axis",
    "Case",
    "Expr",
    "GraphSched",
    "Group",
    "HintGraph",
    "Index",
    "Kernel",
    "Node",
    "NodeSched",
    "Size",
    "Value",
    "atom",
    "compile",
    "max",
    "min",
    "optimize",
]
