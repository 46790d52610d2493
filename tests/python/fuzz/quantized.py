"""Random quantized networks, in each way that files spell them, with their results in exact integer arithmetic.

Scales are powers of two and sums stay under 2**24, so float32 is exact too, and every element must be equal.
"""

import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from fuzz.driver import instruction_sets
from fuzz.graph import Unsuitable
from fuzz.worker import Worker
from helpers import make_model

Array = np.ndarray
BYTES = [np.uint8, np.int8]


@dataclasses.dataclass
class Value:
    """A tensor in each run. With a scale it holds codes."""

    name: str
    runs: list[Array]
    scale: Any = None
    zero: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.runs[0].shape

    def centred(self) -> list[Array]:
        return [run.astype(np.int64) - self.zero for run in self.runs]

    def real(self) -> list[Array]:
        return [run * np.float64(self.scale) for run in self.centred()]


def windows(x: Array, fill: float, kernel: Sequence[int], **window: Any) -> list[Array]:
    """For each tap, what it reads at every position."""
    rank = len(kernel)
    strides, dilations, pads = window["strides"], window["dilations"], window["pads"]
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    spans = [size - (taps - 1) * apart for size, taps, apart in zip(x.shape[2:], kernel, dilations, strict=True)]
    if min(spans) < 1:
        raise Unsuitable
    return [
        x[(..., *(slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, dilations, spans, strides, strict=True)))]
        for tap in np.ndindex(*kernel)
    ]


def convolve(x: Array, weights: Array, group: int, **window: Any) -> Array:
    """In float64, which holds these integers exactly."""
    taps = np.stack(windows(x.astype(np.float64), 0, weights.shape[2:], **window), 2)
    count, filters, positions = len(x), len(weights), taps.shape[3:]
    columns = taps.reshape(count, group, weights[0].size, int(np.prod(positions)))
    return (weights.reshape(group, filters // group, -1) @ columns).reshape(count, filters, *positions).astype(np.int64)


class Network:
    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.is_dynamic = self.chance(0.6)
        self.is_image = self.chance(0.65)
        self.names = (f"v{k}" for k in itertools.count())

    def choose(self, *options: Any) -> Any:
        return self.random.choice(options)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def constant(self, array: Any) -> str:
        self.constants[name := next(self.names)] = np.asarray(array)
        return name

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, [name := next(self.names)], name, **attributes))
        return name

    def codes(self, shape: Sequence[int], dtype: Any) -> Array:
        """The spread decides how many products a 16-bit sum can take."""
        middle = 128 if dtype is np.uint8 else 0
        kind = self.choose("normal", "normal", "uniform", "extreme", "border")
        if kind == "normal":
            values = self.numbers.normal(0, self.choose(3, 10, 20, 40), shape).round()
        elif kind == "uniform":
            values = self.numbers.integers(-128, 128, shape)
        else:
            size = 128 if kind == "extreme" else self.choose(8, 16, 32, 64)
            values = self.numbers.choice([size, size, size, size + 1, -size], shape) * self.choose(1, -1)
        return (np.clip(values, -128, 127) + middle).astype(dtype)

    def zero_point(self, dtype: Any, shape: Sequence[int] = ()) -> Array:
        limits = np.iinfo(dtype)
        usual = np.full(shape, self.choose(0, 128) if dtype is np.uint8 else self.choose(0, 0, -128), dtype)
        return usual if self.chance(0.5) else self.numbers.integers(limits.min, limits.max + 1, shape).astype(dtype)

    def source(self, shapes: Sequence[Sequence[int]]) -> Value:
        dtype = self.choose(np.uint8, *BYTES)
        x = Value(next(self.names), [self.codes(shape, dtype) for shape in shapes], np.float32(1 / 16))
        x.zero = self.zero_point(dtype)
        if self.chance(0.6):
            self.inputs.append(x)
            return x
        self.inputs.append(real := Value(x.name, [np.float32(run + 1 / 32) for run in x.real()]))
        return self.quantize(real, like=x)

    def weights(self, shape: Sequence[int], axis: int) -> tuple[Value, int]:
        dtype = self.choose(np.int8, np.int8, *BYTES)
        codes = self.codes(shape, dtype)
        count = self.choose((), (shape[axis],))
        aligned = [-1 if k == axis else 1 for k in range(len(shape))] if count else ()
        scale = np.float32(2.0 ** self.numbers.integers(-8, -5, count)).reshape(aligned)
        value = Value(self.constant(codes), [codes, codes], scale, self.zero_point(dtype, count).reshape(aligned))
        if self.chance(0.1):
            del self.constants[value.name]
            self.inputs.append(value)
        return value, axis

    def parameters(self, x: Value) -> list[Array]:
        return [np.reshape(each, -1) if np.ndim(each) else np.asarray(each) for each in (x.scale, x.zero)]

    def dequantize(self, x: Value, axis: int = 1) -> str:
        return self.node("DequantizeLinear", x.name, *self.parameters(x), axis=axis)

    def codes_for(self, real: Sequence[Array], dtype: Any = None, like: Value | None = None) -> Value:
        """Not yet in the graph. The scale leaves a few elements to saturate."""
        if like is None:
            largest = max(np.abs(run).max(initial=2.0**-10) for run in real)
            scale = np.float32(2.0 ** (np.ceil(np.log2(largest)) - self.choose(7, 8, 9)))
            like = Value("", [], scale, self.zero_point(dtype or self.choose(np.uint8, *BYTES)))
        limits = np.iinfo(like.zero.dtype)
        runs = [np.clip(np.rint(run / np.float64(like.scale)) + like.zero, limits.min, limits.max) for run in real]
        return Value("", [run.astype(like.zero.dtype) for run in runs], like.scale, like.zero)

    def quantize(self, real: Value, like: Value | None = None) -> Value:
        result = self.codes_for(real.runs, like=like)
        result.name = self.node("QuantizeLinear", real.name, *self.parameters(result))
        return result

    def product(
        self, kind: str, x: Value, weights: tuple[Value, int], multiply: Callable[..., Array], **attributes: Any
    ) -> Value:
        """A Conv or MatMul in one of its three forms."""
        w, axis = weights
        pairs = list(zip(x.centred(), w.centred(), strict=True))
        sums = [multiply(a, b) for a, b in pairs]
        is_exact = max(multiply(np.abs(a), np.abs(b)).max(initial=0) for a, b in pairs) < 2**22
        form = self.choose("qdq", "qdq", "qdq", "qlinear", "integer") if is_exact else "integer"
        if form == "integer":
            name = self.node(f"{kind}Integer", x.name, w.name, x.zero, self.parameters(w)[1], **attributes)
            self.outputs.append(Value(name, [run.astype(np.int32) for run in sums]))
            return x
        aligned = [-1] + [1] * (sums[0].ndim - 2 if kind == "Conv" else 0)
        scale = x.scale * self.parameters(w)[0]
        bias = self.numbers.integers(-9000, 9000, w.shape[axis]).astype(np.int32)
        biases = [bias] if kind == "Conv" and self.chance(0.7) else []
        real = [(run + (bias.reshape(aligned) if biases else 0)) * np.float64(scale).reshape(aligned) for run in sums]
        if form == "qlinear":
            y = self.codes_for(real, x.zero.dtype.type)
            inputs = [x.name, *self.parameters(x), w.name, *self.parameters(w), *self.parameters(y), *biases]
            return dataclasses.replace(y, name=self.node(f"QLinear{kind}", *inputs, **attributes))
        addends = [self.node("DequantizeLinear", each, scale, axis=0) for each in biases]
        y = Value(self.node(kind, self.dequantize(x), self.dequantize(w, axis), *addends, **attributes), real)
        return self.epilogue(y, x)

    def epilogue(self, y: Value, x: Value) -> Value:
        if [run.shape for run in x.runs] == [run.shape for run in y.runs] and self.chance(0.7):
            total = [a + b for a, b in zip(y.runs, x.real(), strict=True)]
            if all((np.float32(run) == run).all() for run in total):
                y = Value(self.node("Add", y.name, self.dequantize(x)), total)
        if self.chance(0.4):
            y = Value(self.node("Relu", y.name), [np.maximum(run, 0) for run in y.runs])
        if self.chance(0.15):
            self.outputs.append(Value(y.name, [np.float32(run) for run in y.runs]))
        return self.quantize(y)

    def window(self, rank: int) -> tuple[list[int], dict[str, Any]]:
        if self.chance(0.4):
            return [3] * rank, {"strides": [1] * rank, "dilations": [1] * rank, "pads": [1] * 2 * rank}
        kernel = [self.choose(1, 1, 2, 3, 5) for _ in range(rank)]
        return kernel, {
            "strides": [self.choose(1, 1, 2, 3) for _ in kernel],
            "dilations": [self.choose(1, 1, 1, 2) for _ in kernel],
            "pads": [self.random.randrange(taps) for taps in kernel * 2],
        }

    def convolution(self, x: Value) -> Value:
        channels = x.shape[1]
        group = self.choose(1, 1, 1, channels, self.choose(*(k for k in (1, 2, 3, 4) if channels % k == 0)))
        filters = self.choose(
            channels, channels, group * self.choose(1, 2, 5) if group > 4 else group * self.choose(3, 8, 17, 40)
        )
        kernel, window = self.window(len(x.shape) - 2)
        weights = self.weights([filters, channels // group, *kernel], 0)
        return self.product("Conv", x, weights, lambda a, b: convolve(a, b, group, **window), group=group, **window)

    def pool(self, x: Value) -> Value:
        kernel, window = self.window(len(x.shape) - 2)
        window["dilations"] = [1] * len(kernel)
        runs = [np.max(windows(run, -np.inf, kernel, **window), 0) for run in x.real()]
        pooled = Value(self.node("MaxPool", self.dequantize(x), kernel_shape=kernel, **window), runs)
        return self.quantize(pooled, self.choose(x, x, None))

    def join(self, x: Value) -> Value:
        other = self.source([run.shape for run in x.runs])
        parts, pairs = [self.dequantize(x), self.dequantize(other)], list(zip(x.real(), other.real(), strict=True))
        if self.chance(0.5):
            axis = 1 if self.is_image else -1
            joined = Value(self.node("Concat", *parts, axis=axis), [np.concatenate(pair, axis) for pair in pairs])
            return self.quantize(joined, self.choose(x, None))
        if not all((np.float32(a + b) == a + b).all() for a, b in pairs):
            return x
        return self.quantize(Value(self.node("Add", *parts), [a + b for a, b in pairs]))

    def dense(self, x: Value) -> Value:
        columns = self.choose(1, 3, 8, 16, 21, 48, 100, x.shape[-1])
        return self.product("MatMul", x, self.weights([x.shape[-1], columns], 1), np.matmul)

    def attend(self, x: Value) -> Value:
        """Products of two activations, the second over a depth that may be symbolic."""
        order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
        keys = Value(
            self.node("Transpose", x.name, perm=order), [run.transpose(order) for run in x.runs], x.scale, x.zero
        )
        scores = self.product("MatMul", x, (keys, 0), np.matmul)
        result = x if scores is x else self.product("MatMul", scores, (x, 0), np.matmul)
        return x if result is scores else result

    def dynamic(self, x: Value) -> Value:
        """Its scale is no power of two, so the reference rounds as float32 does, and the sums are the output."""
        codes, _, zero = names = [next(self.names) for _ in range(3)]
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [self.dequantize(x)], names))
        w, _ = self.weights([x.shape[-1], self.choose(5, 16, 40)], 1)
        runs = []
        for real, weights in zip(map(np.float32, x.real()), w.centred(), strict=True):
            low, high = real.min(initial=0), real.max(initial=0)
            scale = (high - low) / np.float32(255) if high > low else np.float32(1)
            point = np.rint(-low / scale)
            runs.append(np.int32((np.clip(np.rint(real / scale) + point, 0, 255) - point).astype(np.int64) @ weights))
        self.outputs.append(Value(self.node("MatMulInteger", codes, w.name, zero, self.parameters(w)[1]), runs))
        return x

    def build(self) -> None:
        if self.is_image:
            channels, rank = self.choose(1, 3, 4, 6, 8, 16, 24, 32, 32, 40, 128), self.choose(1, 2, 2, 2, 2)
            shapes = [[self.choose(1, 2), channels, *(self.random.randint(3, 22) for _ in range(rank))] for _ in "ab"]
            layers = [self.convolution] * 6 + [self.pool, self.join]
        else:
            depth, batch = self.choose(1, 4, 7, 16, 33, 64, 200, 1000), self.choose((), (1,), (3,))
            shapes = [[*batch, self.choose(1, 2, 5, 13, 70), depth] for _ in "ab"]
            layers = [self.dense] * 4 + [self.attend, self.dynamic, self.join]
        if self.is_dynamic and self.chance(0.05):
            shapes[1][0] = 0
        x = self.source(shapes if self.is_dynamic else shapes[:1] * 2)
        for _ in range(self.choose(1, 1, 2, 3)):
            x = self.choose(*layers)(x)
        if all(x is not each for each in self.inputs):
            self.outputs.append(x)
        if not self.outputs:
            raise Unsuitable

    def feeds(self) -> list[dict[str, Array]]:
        return [{x.name: x.runs[run] for x in self.inputs} for run in range(2)]

    def model(self) -> onnx.ModelProto:
        model = make_model(self.nodes, self.feeds()[0], [y.name for y in self.outputs], self.constants, dynamic=False)
        for x, declared in zip(self.inputs, model.graph.input, strict=True):
            for size, other in zip(declared.type.tensor_type.shape.dim, x.runs[1].shape, strict=True):
                if size.dim_value != other:
                    size.Clear()
        return model


def generate(seed: int) -> Network:
    for attempt in itertools.count():
        try:
            (network := Network(seed + (attempt << 32))).build()
        except Unsuitable:
            continue
        return network
    raise AssertionError


@dataclasses.dataclass
class Failure:
    seed: int
    model: onnx.ModelProto
    problem: str

    def __str__(self) -> str:
        nodes = "\n".join(helper.printable_node(node) for node in self.model.graph.node)
        return f"quantized seed {self.seed}: {self.problem}\n{nodes}\n"


def problem_with(worker: Worker, network: Network, options: dict[str, str], threads: int) -> str | None:
    results = worker.run(network.model(), network.feeds(), options, threads)
    if isinstance(results, str):
        return results
    for run, outputs in enumerate(results):
        for y, found in zip(network.outputs, outputs, strict=True):
            if found.dtype != y.runs[run].dtype or not np.array_equal(found, y.runs[run]):
                return f"in run {run}, {y.name} of the shape {found.shape} is wrong"
    return None


def check_seed(worker: Worker, seed: int) -> Failure | None:
    """Runs the seed's network at each instruction set of this machine."""
    network = generate(seed)
    for name in instruction_sets():
        options = {"instruction_set": name} | ({"enable_autofuse": "false"} if seed % 25 == 24 else {})
        if problem := problem_with(worker, network, options, 1 + seed % 3):
            return Failure(seed, network.model(), f"with {options}, {problem}")
    return None
