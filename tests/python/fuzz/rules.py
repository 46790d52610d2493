"""Elementwise operators, views and reductions. A rule adds a few nodes to a graph, and gives the new values."""

import functools
import math

import numpy as np
from onnx import helper

from fuzz import bounded
from fuzz.bounded import FUNCTION_ULPS, move, pointwise
from fuzz.graph import is_fixed, need

RULES = {}


def rule(weight):
    def register(function):
        RULES[function] = weight
        return function

    return register


def _plain(function, **settings):
    return functools.partial(pointwise, function, **settings)


def _function(function, slack=0.0):
    """`slack` is for functions that turn or lose digits: an error in proportion to the operand, not the result."""

    def reference(x):
        result = pointwise(function, x, ulps=FUNCTION_ULPS)
        return bounded.widened(result, slack * (1 + np.abs(x.wide())) + x.error) if slack else result

    return reference


def _erf(x):
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


def _divide(a, b):
    if a.is_float:
        return bounded.divide(a, b)
    return pointwise(lambda a, b: (a - np.fmod(a, b)) // b, a, b)


def _equal(a, b):
    result = pointwise(np.equal, a, b, dtype=np.bool_)
    error = a.error + b.error
    is_close = (error > 0) & (bounded.distance(a.value, b.value) <= error)
    return bounded.Bounded(result.value, np.where(is_close, np.inf, result.error))


# The kinds of type that each takes, and its reference.
UNARY = {
    "Neg": ("fi", _plain(np.negative)),
    "Abs": ("fiu", _plain(np.abs)),
    "Relu": ("fi", _plain(lambda x: np.maximum(x, 0))),
    "Floor": ("f", _plain(np.floor)),
    "Round": ("f", _plain(np.rint)),
    "Sqrt": ("f", _function(np.sqrt)),
    "Exp": ("f", _function(np.exp)),
    "Log": ("f", _function(np.log)),
    "Tanh": ("f", _function(np.tanh)),
    "Erf": ("f", _function(_erf)),
    "Sigmoid": ("f", _function(lambda x: 1 / (1 + np.exp(-x)))),
    "Atan": ("f", _function(np.arctan)),
    "Sin": ("f", _function(np.sin, 1e-7)),
    "Gelu": ("f", _function(lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2, 1e-6)),
    "Softplus": ("f", _function(lambda x: np.logaddexp(x, 0), 1e-6)),
    "Identity": ("fiub", lambda x: x),
    "Not": ("b", _plain(np.logical_not)),
}
BINARY = {
    "Add": ("fiu", _plain(np.add)),
    "Sub": ("fiu", _plain(np.subtract)),
    "Mul": ("fiu", _plain(np.multiply)),
    "Div": ("fiu", _divide),
    "Mod": ("iu", _plain(np.mod)),
    "Min": ("fiu", _plain(np.minimum)),
    "Max": ("fiu", _plain(np.maximum)),
    "BitwiseXor": ("iu", _plain(np.bitwise_xor)),
    "And": ("b", _plain(np.logical_and)),
    "Or": ("b", _plain(np.logical_or)),
    "Less": ("fiu", _plain(np.less, dtype=np.bool_)),
    "GreaterOrEqual": ("fiu", _plain(np.greater_equal, dtype=np.bool_)),
    "Equal": ("fiub", _equal),
}


def apply(g, op_type, *operands):
    return g.add(op_type, operands, (UNARY if len(operands) == 1 else BINARY)[op_type][1])


def _op_for(g, table, x):
    return g.choose(*(name for name, (kinds, _) in table.items() if x.kind in kinds))


@rule(10)
def unary(g):
    x = g.pick()
    op_type = _op_for(g, UNARY, x)
    return apply(g, op_type, apply(g, "Abs", x) if op_type in ("Sqrt", "Log") and g.chance(0.8) else x)


@rule(16)
def binary(g):
    x = g.pick()
    op_type = g.choose("Add", "Sub", "Mul") if x.kind != "b" and g.chance(0.6) else _op_for(g, BINARY, x)
    # At times x itself is stretched.
    shape = [g.size() if size == g.fixed(1) and g.chance(0.3) else size for size in x.shape]
    return apply(g, op_type, *g.random.sample([x, g.partner(shape, x.dtype)], 2))


@rule(3)
def where(g):
    x = g.pick()
    if x.kind != "b" and g.chance(0.5):
        condition = apply(g, "Less", x, g.partner(x.shape, x.dtype))
    else:
        condition = g.partner(x.shape, np.dtype(bool))
    return g.add("Where", [condition, *g.random.sample([x, g.partner(x.shape, x.dtype)], 2)], bounded.where)


def cast_to(g, x, dtype):
    return g.add("Cast", [x], lambda x: bounded.cast(x, dtype), to=helper.np_dtype_to_tensor_dtype(dtype))


@rule(4)
def cast(g):
    x = g.pick()
    return cast_to(g, x, g.choose(*(dtype for dtype in g.types if dtype != x.dtype)))


@rule(1)
def add_positions(g):
    x = g.pick("fi")
    need(x.rank > 0)
    count = g.add("Squeeze", [g.size_of(x, x.rank - 1)], lambda size: move(np.squeeze, size))
    positions = g.add(
        "Range", [g.constant(0), count, g.constant(1)], lambda _, n, __: bounded.exact(np.arange(n.value))
    )
    return apply(g, "Add", x, cast_to(g, positions, x.dtype))


def rearrange(g, op_type, x, function, *settings, **attributes):
    """`function` takes an array and the values of the other operands."""

    def reference(x, *rest):
        return move(lambda array: function(array, *(each.value for each in rest)), x)

    return g.add(op_type, [x, *settings], reference, **attributes)


def permute(g, x, order):
    return rearrange(g, "Transpose", x, lambda array: array.transpose(order), perm=order)


def reshape_to(g, x, shape):
    sizes = [g.fixed(-1) if g.chance(0.3) else size for size in shape]
    if sizes.count(g.fixed(-1)) != 1 or any(0 in size for size in shape):
        sizes = shape
    return rearrange(g, "Reshape", x, np.reshape, g.size_list(sizes), allowzero=1)


@rule(6)
def transpose(g):
    x = g.pick()
    need(x.rank > 1)
    return permute(g, x, g.random.sample(range(x.rank), x.rank))


@rule(7)
def reshape(g):
    x = g.pick()
    axis, shape = g.axis(x), x.shape
    size, change = shape[axis], g.choose("merge", "split", "split", "shuffle")
    if change == "merge":
        shape[axis : axis + 2] = [tuple(map(math.prod, zip(*shape[axis : axis + 2], strict=True)))]
    elif change == "split":
        factor = g.choose(*([k for k in range(2, 65) if math.gcd(*size) % k == 0] or [1]))
        shape[axis : axis + 1] = g.random.sample([g.fixed(factor), tuple(each // factor for each in size)], 2)
    else:
        g.random.shuffle(shape)
    return reshape_to(g, x, shape)


@rule(2)
def unsqueeze_or_squeeze(g):
    x = g.pick()
    if g.fixed(1) in x.shape and g.chance(0.5):
        axis = x.shape.index(g.fixed(1))
        return rearrange(g, "Squeeze", x, lambda array, _: array.squeeze(axis), g.constant([axis]))
    axis = g.random.randint(0, x.rank)
    return rearrange(g, "Unsqueeze", x, lambda array, _: np.expand_dims(array, axis), g.constant([axis]))


@rule(6)
def take_slice(g):
    x = g.pick()
    axes = g.axes(x)
    steps = [g.choose(1, 1, 1, 1, 2, 3, -1, -2) for _ in axes]

    def ends(last):
        def one(axis, step):
            near_end = (-1, -2, -5, 2**63 - 1, 2**63 - 1, max(x.shape[axis]) // 2 + 1)
            return g.choose(*(near_end if last == (step > 0) else (0, 1, 1, 2, 3, -(2**63) + 1, -17)))

        lists = [[one(*pair) for pair in zip(axes, steps, strict=True)] for _ in range(g.run_count)]
        return g.fed(lists) if g.chance(0.1) else g.constant(lists[0])

    def function(array, starts, stops, _axes, _steps):
        for axis, start, stop, step in zip(axes, starts.tolist(), stops.tolist(), steps, strict=True):
            # Python gives nothing for a backward slice that starts before the first element; ONNX clamps it.
            start = max(start, -array.shape[axis]) if array.shape[axis] else 0
            array = array[(slice(None),) * axis + (slice(start, stop, step),)]
        return array

    return rearrange(g, "Slice", x, function, ends(False), ends(True), g.constant(axes), g.constant(steps))


@rule(4)
def pad(g):
    x = g.pick("fiu")
    axes, mode = g.axes(x), g.choose("constant", "constant", "constant", "edge", "reflect", "wrap")
    amounts = (0, 1, 1, 2, 3, 17, -1) if mode == "constant" else (0, 1, 2)
    pads = [[g.choose(*amounts) if axis in axes else 0 for axis in range(x.rank)] for _ in range(2)]
    pairs = list(zip(*pads, strict=True))
    for size, pair in zip(x.shape, pairs, strict=True):
        least = sum(-min(amount, 0) for amount in pair) if mode == "constant" else max(pair) + any(pair)
        need(min(size) >= least)
    g.check_size([tuple(each + sum(pair) for each in size) for size, pair in zip(x.shape, pairs, strict=True)])

    def function(array, fill):
        kept = tuple(slice(-min(low, 0), min(high, 0) or None) for low, high in pairs)
        settings = {"constant_values": fill} if mode == "constant" else {}
        return np.pad(array[kept], np.maximum(pairs, 0), mode, **settings)

    operands = [x, g.constant(pads[0] + pads[1]), g.source([], x.dtype, 0.9)]
    return g.add("Pad", operands, lambda x, _, fill: move(function, x, fill), mode=mode)


@rule(2)
def expand(g):
    x = g.pick()
    shape = [g.size()] * g.choose(0, 0, 1) + [g.size() if size == g.fixed(1) else size for size in x.shape]
    need(shape != x.shape)
    g.check_size(shape)
    return rearrange(g, "Expand", x, np.broadcast_to, g.size_list(shape))


@rule(1)
def tile(g):
    x = g.pick()
    axes = g.axes(x)
    return rearrange(g, "Tile", x, np.tile, g.constant([g.choose(2, 3) if k in axes else 1 for k in range(x.rank)]))


@rule(1)
def triangle(g):
    x, upper = g.pick(), g.choose(0, 1)
    need(x.rank > 1)
    return rearrange(g, "Trilu", x, np.triu if upper else np.tril, g.constant(g.choose(-1, 0, 0, 2)), upper=upper)


@rule(5)
def concat(g):
    x = g.pick()
    axis, parts = g.axis(x), [x]

    def with_size(size):
        return [size if k == axis else other for k, other in enumerate(x.shape)]

    sizes = [value.shape[axis] for value in g.values if value.rank == x.rank]
    for _ in range(g.choose(1, 1, 1, 2, 4)):
        part = g.partner(with_size(g.choose(*sizes, g.size())), x.dtype, broadcast=False)
        parts.append(apply(g, _op_for(g, UNARY, part), part) if g.chance(0.3) else part)
    g.random.shuffle(parts)
    return g.add("Concat", parts, lambda *run: move(lambda *each: np.concatenate(each, axis), *run), axis=axis)


@rule(3)
def split(g):
    x = g.pick()
    axis, count = g.axis(x), g.choose(2, 2, 3)
    size = x.shape[axis]

    def pieces(x, lengths):
        starts = np.cumsum([0, *lengths])
        return [move(lambda array, k=k: array.take(range(starts[k], starts[k + 1]), axis), x) for k in range(count)]

    if all(each % count == 0 for each in size):
        return g.add_several(
            "Split", [x], lambda x: pieces(x, [x.shape[axis] // count] * count), axis=axis, num_outputs=count
        )
    first = [g.random.randint(0, min(size) // (count - 1)) for _ in range(count - 1)]
    lengths = g.size_list([*map(g.fixed, first), tuple(each - sum(first) for each in size)])
    return g.add_several("Split", [x, lengths], lambda x, lengths: pieces(x, lengths.value), axis=axis)


@rule(4)
def gather(g):
    x = g.pick()
    axis, shape = g.axis(x), x.shape
    if g.chance(0.25):
        indices = g.indices([*shape[:axis], g.size(), *shape[axis + 1 :]], shape[axis])
        return rearrange(g, "GatherElements", x, lambda *both: np.take_along_axis(*both, axis), indices, axis=axis)
    picked = [g.size() for _ in range(g.choose(0, 1, 1, 2))]
    g.check_size([*shape[:axis], *picked, *shape[axis + 1 :]])
    return rearrange(g, "Gather", x, lambda *both: np.take(*both, axis), g.indices(picked, shape[axis]), axis=axis)


def _scattered(reduction, data, updates, places):
    """`places` holds the flat position in the data of each update."""

    def each(function, target, values):
        flat = np.array(target).ravel()
        function(flat, places.ravel(), np.ravel(values))
        return flat.reshape(target.shape)

    if reduction == "none":
        return move(functools.partial(each, np.put), data, updates)
    if reduction != "add":
        unknown = each(np.maximum.at, data.error, updates.error)
        combine = np.maximum if reduction == "max" else np.minimum
        return bounded.Bounded(each(combine.at, data.value, updates.value), unknown)
    both = move(lambda *parts: np.concatenate([part.ravel() for part in parts]), data, updates)
    size = data.value.size
    return bounded.linear(lambda x: each(np.add.at, x[:size].reshape(data.shape), x[size:]), both, places.size + 1)


@rule(3)
def scatter(g):
    """Indices repeat, and the picked value is the data or the updates."""
    x = g.pick()
    axis, by_element = g.axis(x), g.chance(0.5)
    if by_element:
        other = [*x.shape[:axis], g.size(), *x.shape[axis + 1 :]]
    else:
        axis, other = 0, [g.size(), *x.shape[1:]]
    data, updates = g.random.sample([x, g.partner(other, x.dtype, broadcast=False)], 2)
    indices = g.indices(updates.shape if by_element else [updates.shape[0], g.fixed(1)], data.shape[axis])
    need(by_element or indices.dtype == np.int64)
    reduction = g.choose("none", "none", *(["add", "max", "min"] if x.kind != "b" else []))

    def reference(data, indices, updates):
        numbers = np.arange(data.value.size).reshape(data.shape)
        places = np.take_along_axis(numbers, indices.value, axis) if by_element else numbers[indices.value[:, 0]]
        return _scattered(reduction, data, updates, places)

    op_type, attributes = ("ScatterElements", {"axis": axis}) if by_element else ("ScatterND", {})
    return g.add(op_type, [data, indices, updates], reference, reduction=reduction, **attributes)


@rule(1)
def embed(g):
    """A gather whose indices are computed."""
    x, rows = g.pick("i"), g.fixed_size()
    need(x.dtype.itemsize >= 4 and not any(run.error.any() for run in x.runs))
    table = g.source([rows, g.fixed_size()], np.float32, 0.8)
    g.check_size([*x.shape, table.shape[1]])
    indices = apply(g, "Mod", x, g.constant(rows[0], x.dtype))
    return rearrange(g, "Gather", table, lambda *both: np.take(*both, 0), indices)


REDUCTIONS = {
    "ReduceSum": bounded.total,
    "ReduceMean": bounded.mean,
    "ReduceMax": functools.partial(bounded.extreme, np.max),
    "ReduceMin": functools.partial(bounded.extreme, np.min),
    "ReduceSumSquare": lambda x, *where: bounded.total(pointwise(np.square, x), *where),
}


def reduce_over(g, op_type, x, axes, keep):
    reference = REDUCTIONS[op_type]
    return g.add(op_type, [x, g.constant(axes)], lambda x, _: reference(x, axes, keep), keepdims=int(keep))


def _reduction_for(g, x):
    return g.choose(*(name for name in REDUCTIONS if x.kind == "f" or name != "ReduceMean"))


@rule(7)
def reduce(g):
    x = g.pick("fiu")
    return reduce_over(g, _reduction_for(g, x), x, g.axes(x), g.chance(0.6))


@rule(4)
def reduce_and_broadcast(g):
    """As in norms that are written out."""
    x = g.pick("fi")
    axes = g.axes(x)
    for _ in range(g.choose(1, 1, 2)):
        x = apply(g, g.choose("Sub", "Mul", "Max", "Div"), x, reduce_over(g, _reduction_for(g, x), x, axes, True))
    return x


@rule(1)
def argmax(g):
    x, keep = g.pick("fiu"), g.chance(0.5)
    axis = g.axis(x)
    need(min(x.shape[axis]) > 0)
    return g.add("ArgMax", [x], lambda x: bounded.argmax(x, axis, keep), axis=axis, keepdims=int(keep))


@rule(1)
def cumulative_sum(g):
    x = g.pick("fi")
    axis = g.axis(x)
    need(x.dtype.itemsize >= 4)

    def reference(x, _):
        return bounded.linear(lambda array: array.cumsum(axis, array.dtype), x, x.shape[axis])

    return g.add("CumSum", [x, g.constant(axis)], reference)


@rule(2)
def new_input(g):
    shape = [g.size() for _ in range(g.choose(0, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5))]
    x = g.source(shape, g.choose(*g.types), constant=0.05)
    if g.chance(0.2) and any(map(is_fixed, shape)):
        x.declared = [None] * x.rank
    return x
