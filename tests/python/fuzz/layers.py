"""Rules for the layers of networks: softmax, norms, products, attention, convolution and pooling."""

import itertools
import math

import numpy as np
from onnx import helper

from fuzz import bounded
from fuzz.bounded import move, pointwise
from fuzz.graph import FLOAT, is_fixed, need
from fuzz.rules import apply, permute, rearrange, reshape_to, rule


def softmax_over(g, x, axis, op_type="Softmax"):
    return g.add(op_type, [x], lambda x: bounded.softmax(x, axis, op_type == "LogSoftmax"), axis=axis)


@rule(4)
def softmax(g):
    x = g.pick("f")
    return softmax_over(g, x, g.axis(x), g.choose("Softmax", "Softmax", "LogSoftmax"))


@rule(4)
def norm(g):
    x, centre = g.pick("f"), g.chance(0.6)
    need(x.rank > 0 and x.dtype != np.float64)  # whose statistics are in float32
    axis = max(0, x.rank - g.choose(1, 1, 1, 2))
    weights = [g.source(x.shape[axis:], x.dtype, 0.8) for _ in range(g.choose(1, 2) if centre else 1)]

    def reference(x, scale, bias=None):
        y = pointwise(np.multiply, bounded.normalize(x, tuple(range(axis, len(x.shape))), 2**-10, centre), scale)
        return pointwise(np.add, y, bias) if bias else y

    op_type = "LayerNormalization" if centre else "RMSNormalization"
    return g.add(op_type, [x, *weights], reference, axis=axis, epsilon=2**-10)


def _product(a, b):
    return bounded.bilinear(np.matmul, a, b, a.shape[-1])


def multiply(g, a, b):
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else []
    for batch in (a.shape[:-2], b.shape[:-2]):
        g.check_size(batch + rows + columns)
    return g.add("MatMul", [a, b], _product)


@rule(9)
def matmul(g):
    x = g.pick("fi")
    need(x.rank > 0 and (x.kind == "f" or x.dtype.itemsize >= 4))
    form = g.choose("weights", "weights", "weights", "batched", "batched", "left", "vector", "square")
    if form == "weights":
        # Several at once, as for queries, keys and values.
        sizes = [g.fixed_size() if g.chance(0.8) else g.size() for _ in range(g.choose(1, 1, 1, 2, 3))]
        return [multiply(g, x, g.source([x.shape[-1], size], x.dtype, 0.8)) for size in sizes]
    if form == "vector":
        return multiply(g, x, g.partner(x.shape[-1:], x.dtype, broadcast=False))
    need(x.rank > 1)
    batch = [g.choose(size, size, size, g.fixed(1)) for size in x.shape[g.choose(0, 0, 1) : -2]]
    if form == "left":
        return multiply(g, g.partner([*batch, g.size(), x.shape[-2]], x.dtype, broadcast=False), x)
    if form == "square":
        return multiply(g, x, _swap_last(g, g.partner(x.shape, x.dtype, broadcast=False)))
    return multiply(g, x, g.partner([*batch, x.shape[-1], g.size()], x.dtype, broadcast=False))


def _swap_last(g, x):
    return permute(g, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


@rule(1)
def byte_product(g):
    x = g.pick("iu")
    need(x.rank > 1)
    left, right = (np.dtype(g.choose("u1", "i1")) for _ in range(2))
    if x.dtype != left:
        x = g.add("Cast", [x], lambda x: bounded.cast(x, left), to=helper.np_dtype_to_tensor_dtype(left))

    def any_bytes(sizes, _run):
        return np.random.default_rng(sizes).integers(0, 256, sizes).astype(right)

    def reference(a, b, a_zero, b_zero):
        centred = [
            pointwise(np.subtract, *(bounded.cast(v, np.int32) for v in vs)) for vs in ((a, a_zero), (b, b_zero))
        ]
        return _product(*centred)

    def product():
        columns = g.size()
        g.check_size([*x.shape[:-1], columns])
        weights = g.source([x.shape[-1], columns], right, 0.8, any_bytes)
        b_zero = g.constant(0, right) if g.chance(0.4) else g.source(g.choose([], [columns]), right)
        return g.add("MatMulInteger", [x, weights, g.source([], left), b_zero], reference)

    return [product() for _ in range(g.choose(1, 1, 2))]


@rule(2)
def gemm(g):
    x, flips, columns = g.pick("f"), (g.choose(0, 0, 1), g.choose(0, 1)), g.size()
    need(x.rank == 2)
    rows, depth = x.shape[:: -1 if flips[0] else 1]
    g.check_size([rows, columns])
    weights = g.source([depth, columns][:: -1 if flips[1] else 1], x.dtype, 0.8)

    def reference(a, b, c):
        a, b = (move(np.transpose, each) if flip else each for each, flip in zip((a, b), flips, strict=True))
        return _with_bias(pointwise(lambda y: y / 2, _product(a, b)), c, a.shape[1])

    operands = [x, weights, g.partner([rows, columns], x.dtype)]
    return g.add("Gemm", operands, reference, alpha=0.5, transA=flips[0], transB=flips[1])


def _with_bias(y, bias, terms):
    """The sum may start from the bias, and is then rounded at that magnitude for each term."""
    return pointwise(np.add, y, bounded.widened(bias, np.abs(bias.wide()) * (1 + math.sqrt(terms)) * 2.0**-23))


@rule(1)
def integer_matmul(g):
    x = g.pick("iu")
    need(x.rank > 1 and x.dtype.itemsize == 1)
    weights = g.source([x.shape[-1], g.fixed_size()], g.choose(np.int8, np.uint8), 0.8)
    g.check_size([*x.shape[:-1], weights.shape[1]])
    return g.add(
        "MatMulInteger", [x, weights], lambda *both: _product(*(bounded.cast(each, np.int32) for each in both))
    )


@rule(2)
def computed_weights(g):
    """Weights that are dequantized, by columns or by blocks, and perhaps transposed."""
    x = g.pick("f")
    need(x.rank > 0 and x.dtype == FLOAT and is_fixed(x.shape[-1]) and x.shape[-1][0] > 0)
    step, axis, block = g.choose(1, -1), g.choose(0, 1), g.choose(0, 0, 2, 16)
    shape = [x.shape[-1], g.fixed_size()][::step]
    blocks = [g.fixed(-(-size[0] // block)) if k == axis and block else size for k, size in enumerate(shape)]
    dtype = g.choose(np.int8, np.uint8)
    codes = g.source(shape, dtype, 1)
    scale, zero = (g.source(blocks if block else [shape[axis]], each, 1) for each in (FLOAT, dtype))

    def stretch(array):
        array = array.repeat(block, axis) if block else np.expand_dims(array, 1 - axis)
        return array[: shape[0][0], : shape[1][0]]

    def reference(codes, scale, zero):
        return pointwise(lambda s, c, z: (c * 1.0 - z) * s, move(stretch, scale), codes, move(stretch, zero))

    weights = g.add("DequantizeLinear", [codes, scale, zero], reference, axis=axis, block_size=block)
    return multiply(g, x, weights if step == 1 else _swap_last(g, weights))


@rule(4)
def attention(g):
    queries = g.pick("f")
    need(queries.rank > 1)
    width = queries.shape[-1]
    has_heads = queries.rank <= 3 and is_fixed(width) and width[0] % 2 == 0 and width[0] > 0 and g.chance(0.7)
    swap = [*range(queries.rank - 2), queries.rank - 1, queries.rank - 2, queries.rank]

    def split_heads(x):
        return (
            permute(g, reshape_to(g, x, [*x.shape[:-1], g.fixed(2), g.fixed(width[0] // 2)]), swap) if has_heads else x
        )

    shape = [*queries.shape[:-2], g.choose(queries.shape[-2], g.size()), width]
    keys, values = (split_heads(g.partner(shape, queries.dtype, broadcast=False)) for _ in range(2))
    scores = multiply(g, split_heads(queries), _swap_last(g, keys))
    if g.chance(0.8):
        scores = apply(g, g.choose("Mul", "Div"), scores, g.constant(g.choose(0.25, 0.3, 2), scores.dtype))
    mask = g.choose("none", "added", "selected")
    if mask == "added":
        scores = apply(g, "Add", scores, g.partner(scores.shape, scores.dtype))
    elif mask == "selected":
        hidden = g.constant(g.choose(-np.inf, -1e4), scores.dtype)
        scores = g.add("Where", [g.partner(scores.shape, np.dtype(bool)), scores, hidden], bounded.where)
    result = multiply(g, softmax_over(g, scores, scores.rank - 1), values)
    return reshape_to(g, permute(g, result, swap), queries.shape) if has_heads else result


def _image(g):
    """A value with a batch, channels and one or two more axes, which is new if none suits."""
    images = [x for x in g.values if x.kind == "f" and x.rank in (3, 4) and is_fixed(x.shape[1]) and x.shape[1][0] > 0]
    if images:
        return images[-1] if g.chance(0.8) else g.random.choice(images)
    need(len(g.values) < 3)
    batch = g.choose(g.fixed(1), g.fixed(2), g.size())
    return g.source([batch, g.fixed_size(), *(g.size() for _ in range(g.choose(1, 2, 2, 2)))], g.float_type, 0)


class Window:
    def __init__(self, g, x, plain=False):
        count = x.rank - 2
        same = g.chance(0.5) or plain
        self.kernel = [g.choose(1, 3, 3)] * count if same else [g.choose(1, 2, 3, 3, 5) for _ in range(count)]
        self.strides = [g.choose(1, 1, 2)] * count if same else [g.choose(1, 1, 2, 3) for _ in range(count)]
        self.dilations = [1 if same else g.choose(1, 1, 1, 2) for _ in range(count)]
        self.pads = [[size // 2 if same else g.random.randrange(size) for _ in range(2)] for size in self.kernel]
        if plain:
            self.kernel, self.strides = [3] * count, [1] * count
            self.pads = [[g.choose(1, 1, 1, 0, 2) for _ in range(2)] for _ in range(count)]
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]
        for size, pads, span in zip(x.shape[2:], self.pads, self.spans, strict=True):
            need(min(size) > 0 and min(size) + sum(pads) >= span)
        self.size = math.prod(self.kernel)

    def attributes(self):
        pads = [pair[side] for side in range(2) for pair in self.pads]
        return {"kernel_shape": self.kernel, "strides": self.strides, "dilations": self.dilations, "pads": pads}

    def taps(self, array, fill=0):
        """For each position in the kernel, the elements under it, along a new first axis."""
        padded = np.pad(array, [(0, 0), (0, 0), *self.pads], constant_values=fill)
        ranges = [
            [slice(tap * gap, tap * gap + length - span + 1, stride) for tap in range(size)]
            for size, gap, stride, span, length in zip(
                self.kernel, self.dilations, self.strides, self.spans, padded.shape[2:], strict=True
            )
        ]
        return np.stack([padded[(..., *where)] for where in itertools.product(*ranges)])


@rule(8)
def convolution(g):
    x = _image(g)
    window, channels = Window(g, x), x.shape[1][0]
    groups = g.choose(1, 1, 1, channels, math.gcd(channels, 2))
    filters = groups * (g.choose(1, 1, 2) if groups == channels > 1 else g.fixed_size()[0])
    return convolve_with(g, x, window, groups, filters)


@rule(2)
def wide_convolution(g):
    """With enough channels and pixels for Winograd's method."""
    g.most_elements = max(g.most_elements, 200_000)
    widths = (128, 130) if g.chance(0.2) else (32, 33, 48)
    sides = [tuple(g.random.randint(3, 18) for _ in range(g.run_count)), g.fixed(g.random.randint(6, 18))]
    shape = [g.choose(g.fixed(1), (1, 2, 3, 0)), g.fixed(g.choose(*widths)), g.choose(*sides), g.choose(*sides)]
    x = next((x for x in reversed(g.values) if x.rank == 4 and x.shape[1] in map(g.fixed, widths)), None)
    x = x if x and x.kind == "f" else g.source(shape, g.float_type, 0, lambda sizes, _run: g.holed_image(sizes))
    return [x, convolve_with(g, x, Window(g, x, plain=True), 1, g.choose(*widths))]


def convolve_with(g, x, window, groups, filters):
    channels = x.shape[1][0]
    g.check_size([x.shape[0], g.fixed(filters), *x.shape[2:]])
    weights = g.source([g.fixed(size) for size in (filters, channels // groups, *window.kernel)], x.dtype, 0.9)
    terms = channels // groups * window.size

    def convolve(image, kernel):
        taps = np.moveaxis(window.taps(image), 0, 2)
        columns = taps.reshape(len(image), groups, terms, math.prod(taps.shape[3:]))
        return (kernel.reshape(groups, -1, terms) @ columns).reshape(len(image), filters, *taps.shape[3:])

    def reference(image, kernel, bias=None):
        y = bounded.bilinear(convolve, image, kernel, terms)
        if window.kernel == [3, 3]:
            # Winograd's method spreads rounding errors over a tile, but not into a window of zeros.
            is_live = window.taps((image.value != 0) | (image.error > 0)).any((0, 2))[:, None]
            y = bounded.widened(y, np.where(is_live, 4 * y.error.max(axis=(2, 3), keepdims=True), 0))
        return _with_bias(y, _along_channels(bias, y), terms) if bias else y

    bias = [g.source([g.fixed(filters)], x.dtype, 0.9)] * g.choose(0, 1)
    return g.add("Conv", [x, weights, *bias], reference, group=groups, **window.attributes())


@rule(1)
def transposed_convolution(g):
    x = _image(g)
    need(all(min(size) > 0 for size in x.shape[2:]))
    kernel, strides = ([g.choose(1, 2, 2, 3) for _ in x.shape[2:]] for _ in range(2))
    weights = g.source([x.shape[1], g.fixed_size(), *map(g.fixed, kernel)], x.dtype, 0.9)
    g.check_size([x.shape[0], weights.shape[1], *x.shape[2:]])

    def spread(image, weights):
        reach = [(size - 1) * stride + 1 for size, stride in zip(image.shape[2:], strides, strict=True)]
        result = np.zeros((len(image), weights.shape[1], *(np.add(reach, kernel) - 1)))
        for tap in itertools.product(*map(range, kernel)):
            where = map(slice, tap, np.add(tap, reach), strides)
            result[(..., *where)] += np.moveaxis(np.moveaxis(image, 1, -1) @ weights[(..., *tap)], -1, 1)
        return result

    def reference(image, weights):
        # The gaps between pixels may be multiplied as zeros, which an infinite weight turns into NaN.
        result = bounded.bilinear(spread, image, weights, x.shape[1][0] * math.prod(kernel))
        return bounded.widened(result, 0 * weights.wide().sum())

    return g.add("ConvTranspose", [x, weights], reference, strides=strides)


def _along_channels(vector, image):
    return move(lambda array: array.reshape(-1, *[1] * (len(image.shape) - 2)), vector)


@rule(3)
def pool(g):
    x = _image(g)
    window = Window(g, x)
    need(all(window.taps(np.ones((1, 1, *run.shape[2:]))).any(0).all() for run in x.runs))
    with_padding = g.choose(0, 1)

    def largest(x):
        return bounded.Bounded(window.taps(x.value, -np.inf).max(0), window.taps(x.error).max(0))

    def average(x):
        count = window.size if with_padding else window.taps(np.ones((1, 1, *x.shape[2:]))).sum(0)
        return bounded.linear(lambda array: window.taps(array).sum(0) / count, x, window.size)

    if g.chance(0.5):
        return g.add("MaxPool", [x], largest, **window.attributes())
    return g.add("AveragePool", [x], average, count_include_pad=with_padding, **window.attributes())


@rule(1)
def global_pool(g):
    x = _image(g)
    return g.add("GlobalAveragePool", [x], lambda image: bounded.mean(image, tuple(range(2, x.rank))))


@rule(1)
def batch_norm(g):
    x = _image(g)
    scale, bias, centre = (g.source(x.shape[1:2], x.dtype, 1) for _ in range(3))
    variance = g.constant([g.choose(0.5, 1, 3) for _ in range(x.shape[1][0])], x.dtype)

    def reference(image, *vectors):
        scale, bias, centre, variance = (_along_channels(vector, image) for vector in vectors)
        factor = pointwise(lambda s, v: s / np.sqrt(v + 2**-10), scale, variance, ulps=8)
        centred = pointwise(np.subtract, image, centre)
        return pointwise(np.add, pointwise(np.multiply, centred, factor), bias, ulps=4)

    return g.add("BatchNormalization", [x, scale, bias, centre, variance], reference, epsilon=2**-10)


@rule(1)
def upsample(g):
    x = _image(g)

    def function(array, _region, _scales):
        for axis in range(2, x.rank):
            array = array.repeat(2, axis)
        return array

    settings = g.constant([], FLOAT), g.constant([1, 1] + [2] * (x.rank - 2), FLOAT)
    return rearrange(
        g, "Resize", x, function, *settings, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
