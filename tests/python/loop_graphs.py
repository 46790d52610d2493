"""Random hint graphs, and a NumPy interpreter of hint graphs to judge kernels by."""

import functools
import math
import random

import numpy as np

from symfuse import loop

FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "less": np.less,
    "select": np.where,
}


def matrix_graph(name="test"):
    """A graph with the sizes n and m, the axes i and j over them, and the load of an n by m array."""
    graph = loop.HintGraph(name)
    n, m = graph.create_size("n"), graph.create_size("m")
    i, j = graph.create_axis("i", n), graph.create_axis("j", m)
    return graph, i, j, graph.load(graph.data("x", "float32"), axis=[i, j], strides=[m, 1])


def emit(graph, value, *axes, name="y"):
    return graph.output(name, graph.store(value, axis=axes))


def rebuilt(script):
    variables = {}
    exec(script, variables)
    return variables["graph"]


def evaluate(expr, **values):
    """An expression whose symbols all have names that Python allows."""
    return eval(repr(expr), {"min": np.minimum, "max": np.maximum}, values)


class Interpreter:
    """Every value is an array with one dimension for each axis of the graph, of length 1 where it does not vary."""

    def __init__(self, graph, arrays, sizes):
        self.arrays, self.symbols, self.values, self.buffers = arrays, dict(sizes), {}, {}
        self.dimension = {axis.id: k for k, axis in enumerate(graph.axes)}
        self.extent = {axis.id: int(evaluate(axis.size, **sizes)) for axis in graph.axes}
        for axis in graph.axes:
            self.symbols[axis.name] = np.arange(self.extent[axis.id]).reshape(self.shape([axis.id]))
        outputs = {}
        for node in graph.nodes:
            with np.errstate(all="ignore"):
                inputs = [self.values[value] for value in node.inputs]
                results = getattr(self, node.kind)(node, *inputs, **node.attributes)
            for value, result in zip(node.outputs, results if len(node.outputs) > 1 else [results], strict=True):
                self.values[value] = result
            if node.kind == "output":
                outputs[node.attributes["index"]] = results.astype(node.dtype)
        self.outputs = [outputs[index] for index in sorted(outputs)]

    def shape(self, axes):
        return [extent if id in axes else 1 for id, extent in self.extent.items()]

    def expand(self, value, axes):
        return np.broadcast_to(value, np.broadcast_shapes(np.shape(value), self.shape(axes)))

    def at(self, expr):
        return self.expand(evaluate(expr, **self.symbols), [])

    def data(self, node, index, constant):
        array = self.arrays[index].ravel()
        return array.astype(np.float64) if array.dtype.kind == "f" else array

    def output(self, node, *stores, index=None, initial=None):
        flat = np.zeros(max(offsets.max(initial=-1) for offsets, _, _ in stores) + 1, stores[0][1].dtype)
        if initial is not None:
            flat = self.data(node, initial, False).copy()
        for offsets, values, combine in stores:
            if combine is None:
                flat[offsets] = values
            else:
                FUNCTIONS[combine].at(flat, offsets, values)
        return flat

    def workspace(self, node, *stores, buffer, size, scope):
        if stores:
            self.buffers[buffer] = self.output(node, *stores)
        return self.buffers[buffer]

    def load(self, node, array, *indices, offset, conditions):
        offsets, inside = np.broadcast_arrays(self.at(offset), self.predicate(node, conditions=conditions))
        loaded = np.zeros(offsets.shape, array.dtype)
        loaded[inside] = array[offsets[inside]]
        return loaded

    def store(self, node, value, *indices, offset, axis, conditions, ordered, combine):
        """Offsets and values in the order in which they are written."""
        parts = np.broadcast_arrays(
            self.expand(self.at(offset), axis), value, self.predicate(node, conditions=conditions)
        )
        first = [self.dimension[id] for id in ordered]
        offsets, values, wanted = (np.moveaxis(part, first, range(len(first))) for part in parts)
        return offsets[wanted], values[wanted], combine

    def scalar(self, node, *indices, value):
        return self.at(value).astype(np.int64).view(np.float64 if "float" in node.dtype else np.int64)

    def predicate(self, node, *indices, conditions):
        return functools.reduce(np.logical_and, [self.at(each) >= 0 for each in conditions], self.expand(True, []))

    def index(self, node, value, bound, label):
        self.symbols[node.name or f"v{node.id}"] = wrapped = np.where(value < 0, value + self.at(bound), value)
        return wrapped

    def broadcast(self, node, value, axis):
        return self.expand(value, axis)

    def compute(self, node, *operands, function):
        if function == "cast":
            return operands[0].astype(np.float64 if "float" in node.dtype else node.dtype)
        return FUNCTIONS[function](*operands)

    def reduce(self, node, value, reduction, over):
        value, dimensions = self.expand(value, over), [self.dimension[id] for id in over]
        kept = [1 if k in dimensions else size for k, size in enumerate(value.shape)]
        rows = np.moveaxis(value, dimensions, range(-len(over), 0)).reshape(*kept, math.prod(self.shape(over)))
        least, most = rows.min(-1, initial=np.inf), rows.max(-1, initial=-np.inf)
        if reduction in ("argmin", "argmax"):
            position = getattr(rows, reduction)(-1) if rows.size else np.zeros(kept, np.int64)
            return least if reduction == "argmin" else most, position
        if reduction == "softmax":
            return most, np.exp(rows - most[..., None]).sum(-1)
        if reduction == "moments":
            mean = rows.sum(-1) / rows.shape[-1]
            return mean, np.square(rows - mean[..., None]).sum(-1)
        return {"sum": rows.sum(-1), "product": rows.prod(-1), "min": least, "max": most}[reduction]

    def contraction(self, node, a, b, over, **_elements):
        return self.reduce(node, a * b, "sum", over)

    def concat(self, node, *values, axis, parts):
        target = self.dimension[axis]
        pieces = [
            self.expand(value, [part]).swapaxes(self.dimension[part], target)
            for value, part in zip(values, parts, strict=True)
        ]
        common = np.broadcast_shapes(*[(*piece.shape[:target], 1, *piece.shape[target + 1 :]) for piece in pieces])
        widened = [np.broadcast_to(piece, np.broadcast_shapes(piece.shape, common)) for piece in pieces]
        return np.concatenate(widened, target)


def interpret(graph, arrays, sizes):
    """The outputs of a graph, flat."""
    return Interpreter(graph, arrays, sizes).outputs


class RandomGraph:
    """A whole hint graph over three sizes, with nodes of every kind. Comparisons read only exact data."""

    def __init__(self, seed, steps=6):
        self.random = random.Random(seed)
        self.graph = graph = loop.HintGraph(f"random{seed}")
        sizes = [graph.create_size(name) for name in "nmk"]
        ids = self.random.sample(range(9), 3)
        self.axes = [graph.create_axis(name, size, id=id) for name, size, id in zip("abc", sizes, ids, strict=True)]
        if self.random.random() < 0.5:
            graph.sched.axis = self.axes
        self.inputs = []  # for each array: its element count, and the bound of its values if they are indices
        self.pool = [self.load()]
        moves = [self.unary, self.binary, self.binary, self.reduce, self.reduce, self.pair, self.contract, self.pad]
        moves += [self.gather, self.reshape, self.select, self.spill, self.broadcast, self.concat]
        for _ in range(steps):
            self.pool.append(self.random.choice(moves)())
        for value in {self.pool[-1]: None, self.pick(): None}:
            emit(graph, value, *self.shuffled(self.axes_of(value)))
        if self.random.random() < 0.3:
            first, second = sorted(self.random.sample(graph.nodes, 2), key=lambda node: node.id)
            second.control_inputs = [first]

    def arrays(self, sizes):
        generator = np.random.default_rng(list(sizes.values()))

        def make(count, bound):
            count = evaluate(count, **sizes)
            if bound is None:
                return generator.uniform(-1, 1, count).astype(np.float32)
            return generator.integers(-evaluate(bound, **sizes), evaluate(bound, **sizes), count)

        return [make(*each) for each in self.inputs]

    def shuffled(self, items):
        return self.random.sample(items, len(items))

    def some_axes(self, least=1):
        return self.random.sample(self.axes, self.random.randint(least, 3))

    def axes_of(self, value):
        return [axis for axis in self.graph.axes if axis.id in value.axes]

    def pick(self):
        return self.pool[-1] if self.random.random() < 0.5 else self.random.choice(self.pool)

    def array(self, axes, times=1, bound=None):
        self.inputs.append((math.prod((axis.size for axis in axes), start=times), bound))
        return self.graph.data("x", "float32" if bound is None else "int64")

    def load(self, axes=None):
        axes = self.some_axes() if axes is None else axes
        return self.graph.load(self.array(axes), axes)

    def unary(self):
        return self.graph.apply(self.random.choice(["neg", "abs", "tanh"]), self.pick())

    def binary(self):
        other = self.random.choice([self.load, self.pick, lambda: 0.75])()
        return self.graph.apply(self.random.choice(["add", "sub", "mul", "min", "max"]), self.pick(), other)

    def reduce(self):
        value = self.pick()
        over = [axis for axis in self.some_axes() if axis.id in value.axes] or self.some_axes()[:1]
        # Bounded terms keep the error of a sum near that of its result.
        return self.graph.reduce(self.random.choice(["sum", "max", "min"]), self.graph.apply("tanh", value), over)

    def pair(self):
        axes = self.some_axes()
        kind = self.random.choice(["argmin", "argmax", "softmax", "moments"])
        first, second = self.graph.reduce(kind, self.load(axes), self.shuffled(axes)[:2]).outputs
        second = self.graph.apply("cast", second, dtype="float32")
        return self.graph.apply("add", self.graph.apply("mul", first, self.pick()), second)

    def contract(self):
        axes = self.some_axes(2)
        left = self.random.choice([self.pool[0], self.graph.apply("tanh", self.pick())])
        return self.graph.contract(left, self.load(axes), self.shuffled(axes)[:1])

    def pad(self):
        axes = self.some_axes()
        shift, last = self.random.choice([-2, 1]), axes[-1]
        conditions = [last + shift, last.size - 1 - last - shift]
        padded = self.graph.load(self.array(axes), axes, offset=shift, conditions=conditions)
        return self.graph.apply("add", padded, self.pick())

    def gather(self):
        rows, columns, _ = self.shuffled(self.axes)
        positions = self.graph.load(self.array([rows], bound=5), [rows])
        row = self.graph.index(positions, 5)
        gathered = self.graph.load(self.array([columns], times=5), [columns], offset=row * columns.size)
        return self.graph.apply("add", gathered, self.pick())

    def reshape(self):
        rows, columns, _ = self.shuffled(self.axes)
        flat = rows * columns.size + columns
        offset = flat % rows.size * columns.size + flat // rows.size
        return self.graph.apply("sub", self.graph.load(self.array([rows, columns]), offset=offset), self.pick())

    def select(self):
        first, second, _ = self.shuffled(self.axes)
        if self.random.random() < 0.5:
            condition = self.graph.predicate([first - loop.min(second, 3)])
        else:
            condition = self.graph.apply("less", self.load(), 0.25)
        return self.graph.apply("select", condition, self.pick(), self.graph.scalar(second % 3, "float32"))

    def spill(self):
        value = self.pick()
        axes = self.shuffled(self.axes_of(value))
        size = math.prod(axis.size for axis in axes)
        written = self.graph.workspace("workspace", self.graph.store(value, axes), size=size)
        return self.graph.load(self.graph.reader(written), axes)

    def broadcast(self):
        return self.graph.broadcast(self.pick(), self.some_axes())

    def concat(self):
        """Joins two values along a new axis, writes that out, and goes on with its sum."""
        value, (part, other, _) = self.pick(), self.shuffled(self.axes)
        name = f"d{len(self.graph.axes)}"
        extra = self.graph.create_axis(f"{name}_part", self.random.choice([2, other.size]))
        whole = self.graph.create_axis(name, part.size + extra.size)
        joined = self.graph.concat([value, self.load([other, extra])], whole, [part, extra])
        emit(self.graph, joined, *self.shuffled(self.axes_of(joined)))
        return self.graph.reduce("sum", self.graph.apply("tanh", joined), [whole])


class RandomUpdate(RandomGraph):
    """With one more output: an array of 5 rows, into some of which a value is written. Rows repeat."""

    def __init__(self, seed, steps=3):
        super().__init__(seed, steps)
        graph, value = self.graph, self.pick()
        axes = self.shuffled(list({axis.id: axis for axis in self.axes_of(value) + self.some_axes()}.values()))
        count = self.random.randint(0, len(axes))
        ordered, free = axes[:count], axes[count:]
        picking = self.random.sample(axes, self.random.randint(0, len(axes))) if ordered else free[:1]
        row = graph.index(graph.load(self.array(picking, bound=5), picking), 5)
        offset = row * math.prod(axis.size for axis in free) + sum(
            axis * math.prod(later.size for later in free[k + 1 :]) for k, axis in enumerate(free)
        )
        initial = self.array(free, times=5)
        if self.random.random() < 0.3:
            value = graph.apply("add", value, graph.load(initial, free))
        store = graph.store(
            value,
            self.shuffled(axes),
            [0] * len(axes),
            offset=offset,
            conditions=self.random.choice([[], [], [3 - row], [axes[0] - 2], [axes[-1] % 3 - 1]]),
            combine=self.random.choice([None, None, "add", "max"]),
            ordered=ordered,
        )
        graph.output("updated", store, initial=initial)
