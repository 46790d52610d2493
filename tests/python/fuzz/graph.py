"""A random graph under construction. It knows each value in each of a few runs, and a size is a tuple over the runs."""

import dataclasses
import math
import random

import numpy as np
import onnx
from onnx import helper

from fuzz import bounded
from helpers import make_model

OPSET = 23
FLOAT, HALF = np.dtype(np.float32), np.dtype(np.float16)
RARE_TYPES = [np.dtype(name) for name in ("f2", "f4", "f8", "i4", "i4", "i8", "i1", "u1", "?")]

# Sizes, and the most elements in a value. The larger ones reach whole tiles and several threads.
SCALES = [
    ([1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9], 4_000),
    ([1, 2, 3, 4, 5, 7, 8, 13, 15, 16, 17, 24, 31, 32, 33, 48], 20_000),
    ([1, 2, 3, 6, 12, 16, 29, 32, 37, 63, 64, 65, 67, 96, 128, 131], 80_000),
    ([1, 2, 3, 8, 32, 49, 64, 127, 128, 256, 257, 384, 521, 1024, 1543, 4099], 400_000),
]
# The last run of a few graphs has one such size, for reductions in chunks and outputs that bypass the cache.
LONG_SIZES, MOST_LONG_ELEMENTS = [8200, 20_011, 65_536, 300_007, 1_200_001], 5_000_000


class Unsuitable(Exception):
    """The rule does not apply here."""


def need(condition):
    if not condition:
        raise Unsuitable


def is_fixed(size):
    return len(set(size)) == 1


@dataclasses.dataclass(eq=False)
class Value:
    name: str
    runs: list[bounded.Bounded]
    node: onnx.NodeProto | None = None
    operands: tuple["Value", ...] = ()
    is_constant: bool = False
    declared: list[int | None] | None = None  # the shape to declare if it is an input

    @property
    def dtype(self):
        return self.runs[0].dtype

    @property
    def kind(self):
        return self.dtype.kind

    @property
    def shape(self):
        return list(zip(*(run.shape for run in self.runs), strict=True))

    @property
    def rank(self):
        return len(self.runs[0].shape)


class Graph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self._numbers = np.random.default_rng(seed)
        self._sizes, self.most_elements = self.random.choices(SCALES, [8, 8, 3, 1])[0]
        self.run_count = 4
        self._symbols = [self._symbol() for _ in range(4)]
        if self.chance(0.04):
            self._symbols[:2] = [(*self._symbols[0][:-1], self.random.choice(LONG_SIZES))] * 2
            self.most_elements = MOST_LONG_ELEMENTS
        self._has_specials = self.chance(0.05)
        self.float_type = HALF if self.chance(0.12) else FLOAT
        self.types = [self.float_type] * 16 + RARE_TYPES
        self._names = 0
        self.values = []  # those that rules may build on

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *options):
        return self.random.choice(options)

    def fixed(self, size):
        return (size,) * self.run_count

    def _symbol(self):
        # An empty first run would specialize the graph before it is compiled in general.
        return tuple(
            0 if self.chance(0.06 if run else 0.01) else self.random.choice(self._sizes)
            for run in range(self.run_count)
        )

    def fixed_size(self):
        return self.fixed(self.random.choice(self._sizes))

    def size(self):
        return self.random.choice(self._symbols) if self.chance(0.55) else self.fixed_size()

    def axis(self, x):
        need(x.rank > 0)
        return x.rank - 1 if self.chance(0.3) else self.random.randrange(x.rank)

    def axes(self, x):
        need(x.rank > 0)
        return tuple(sorted({self.axis(x) for _ in range(self.choose(1, 1, 2, 3))}))

    def pick(self, kinds="fiub"):
        """Mostly the newest value, so that chains form, and at times an older one, so that they fork."""
        suitable = [value for value in self.values if value.kind in kinds]
        need(suitable)
        return suitable[-1] if self.chance(0.7) else self.random.choice(suitable)

    def check_size(self, shape):
        need(len(shape) <= 6 and all(math.prod(sizes) <= self.most_elements for sizes in zip(*shape, strict=True)))

    def _value(self, runs, **properties):
        self._names += 1
        value = Value(f"v{self._names}", runs, **properties)
        self.check_size(value.shape)
        value.declared = [size[0] if is_fixed(size) else None for size in value.shape]
        return value

    def _data(self, shape, dtype):
        if dtype.kind != "f":
            return self._numbers.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape)
        # Few digits keep sums and products exact, so that comparisons of them can be checked.
        data = np.array(self._numbers.integers(-64, 65, shape) / 32)
        if self._has_specials and data.size > 4:
            data.flat[self._numbers.integers(data.size)] = self.choose(np.nan, np.inf, -np.inf)
        return data

    def specials(self, shape):
        return self._numbers.choice([np.nan, np.inf, -np.inf], shape)

    def holed_image(self, shape):
        """With a patch of zeros through all channels, and at times a few NaNs and infinities."""
        data = self._data(shape, FLOAT)
        top, left = (self.random.randrange(size) for size in shape[2:])
        data[..., top : top + self.choose(3, 5, 9), left : left + self.choose(3, 5, 9)] = 0
        if data.size and self.chance(0.4):
            data.flat[self._numbers.integers(data.size, size=2)] = self.specials(2)
        return data

    def constant(self, data, dtype=np.int64):
        return self._value([bounded.exact(data, dtype)] * self.run_count, is_constant=True)

    def fed(self, arrays, dtype=np.int64):
        return self._value([bounded.exact(array, dtype) for array in arrays])

    def source(self, shape, dtype, constant=0.5, data=None):
        """A new input, or with the given chance a weight if its shape allows."""
        self.check_size(shape)
        shapes = [tuple(size[run] for size in shape) for run in range(self.run_count)]
        data = data or (lambda sizes, _run: self._data(sizes, np.dtype(dtype)))
        if all(map(is_fixed, shape)) and self.chance(constant):
            return self.constant(data(shapes[0], None), dtype)
        return self.fed([data(sizes, run) for run, sizes in enumerate(shapes)], dtype)

    def indices(self, shape, bound):
        need(min(bound) > 0)

        def data(sizes, run):
            limit = min(bound) if run is None else bound[run]
            return self._numbers.integers(-limit, limit, sizes)

        return self.source(shape, self.choose(np.int64, np.int64, np.int32), data=data)

    def partner(self, shape, dtype, broadcast=True):
        """An old or new value of this shape, or of one that broadcasts to it."""

        def fits(sizes):
            pairs = zip(sizes[::-1], shape[::-1], strict=False)
            return len(sizes) <= len(shape) and all(size in (other, self.fixed(1)) for size, other in pairs)

        old = [x for x in self.values if x.dtype == dtype and (fits(x.shape) if broadcast else x.shape == shape)]
        if old and self.chance(0.5):
            return self.random.choice(old)
        if broadcast and self.chance(0.6):
            shape = [self.choose(size, size, self.fixed(1)) for size in shape[self.random.randint(0, len(shape)) :]]
        return self.source(shape, dtype)

    def add_several(self, op_type, operands, reference, **attributes):
        """`reference` takes the operands of one run, and gives a list of results."""
        results = [reference(*run) for run in zip(*(operand.runs for operand in operands), strict=True)]
        values = [self._value(list(runs), operands=tuple(operands)) for runs in zip(*results, strict=True)]
        names = [value.name for value in values]
        node = helper.make_node(op_type, [operand.name for operand in operands], names, names[0], **attributes)
        for value in values:
            value.node = node
        return values

    def add(self, op_type, operands, reference, **attributes):
        return self.add_several(op_type, operands, lambda *run: [reference(*run)], **attributes)[0]

    def size_of(self, x, axis):
        return self.add("Shape", [x], lambda x: bounded.exact([x.shape[axis]], np.int64), start=axis, end=axis + 1)

    def size_list(self, shape):
        """The sizes as an int64 vector: a constant, an input, or shape arithmetic as exporters write it."""
        if all(map(is_fixed, shape)) and self.chance(0.9):
            return self.constant([size[0] for size in shape])
        known = {size: (x, axis) for x in self.values for axis, size in enumerate(x.shape)}
        if not shape or self.chance(0.1) or not all(is_fixed(size) or size in known for size in shape):
            return self.fed([[size[run] for size in shape] for run in range(self.run_count)])
        parts = [self.constant([size[0]]) if is_fixed(size) else self.size_of(*known[size]) for size in shape]
        return self.add("Concat", parts, lambda *run: bounded.move(lambda *each: np.concatenate(each), *run), axis=0)


@dataclasses.dataclass(frozen=True)
class Case:
    """The part of a graph between `outputs` and its inputs or `cuts`, in some of its runs."""

    outputs: tuple[Value, ...]
    runs: tuple[int, ...]
    cuts: tuple[Value, ...] = ()

    def values(self):
        """Operands before their users."""
        order = {}

        def visit(value):
            if value not in order:
                for operand in () if value in self.cuts else value.operands:
                    visit(operand)
                order[value] = None

        for output in self.outputs:
            visit(output)
        return list(order)

    def computed(self):
        return [value for value in self.values() if value.node and value not in self.cuts]

    def _inputs(self):
        return [value for value in self.values() if value in self.cuts or not (value.node or value.is_constant)]

    def feeds(self):
        return [{value.name: value.runs[run].value for value in self._inputs()} for run in self.runs]

    def model(self):
        nodes = list({value.node.name: value.node for value in self.computed()}.values())
        constants = {value.name: value.runs[0].value for value in self.values() if value.is_constant}
        model = make_model(nodes, self.feeds()[0], [output.name for output in self.outputs], constants, OPSET)
        for declaration, value in zip(model.graph.input, self._inputs(), strict=True):
            for dimension, size in zip(declaration.type.tensor_type.shape.dim, value.declared, strict=True):
                if size is not None:
                    dimension.dim_value = size
        return model

    def smaller_cases(self):
        replace = dataclasses.replace
        for value in self.computed():
            if (value,) != self.outputs:
                yield replace(self, outputs=(value,))
        for name in ("outputs", "runs"):
            items = getattr(self, name)
            for dropped in items if len(items) > 1 else ():
                yield replace(self, **{name: tuple(item for item in items if item != dropped)})
        for value in reversed(self.computed()):
            if value not in self.outputs and len(value.node.output) == 1:
                yield replace(self, cuts=(*self.cuts, value))

    def __str__(self):
        def describe(value):
            sizes = [[size[run] for run in self.runs] for size in value.shape]
            text = ", ".join(
                str(size[0]) if fixed else "|".join(map(str, size)) + "?"
                for size, fixed in zip(sizes, map(is_fixed, value.shape), strict=True)
            )
            return f"{value.name}: {value.dtype}[{text}]"

        def origin(value):
            arrays = [value.runs[run].value for run in self.runs[: 1 if value.is_constant else None]]
            contents = " ".join(str(array.tolist()) for array in arrays) if all(x.size <= 6 for x in arrays) else ""
            if value.node is None or value in self.cuts:
                return f"{'constant' if value.is_constant else 'input'} {contents}"
            attributes = [f"{each.name}={helper.get_attribute_value(each)}" for each in value.node.attribute]
            return f"{value.node.op_type}({', '.join([*value.node.input, *attributes])})"

        lines = [f"{describe(value)} = {origin(value)}" for value in self.values()]
        return "\n".join([*lines, "outputs: " + ", ".join(output.name for output in self.outputs)])
