"""The demo's model: a small transformer encoder with random weights, as an ONNX file and in NumPy."""

import math

import numpy as np

from symfuse._arrays import Array
from symfuse.cli import protobuf

LAYERS, HEADS, WIDTH, HIDDEN, VOCABULARY, POSITIONS = 2, 4, 128, 512, 1000, 256
_EPSILON = 1e-5


class Transformer:
    """Its layer norms and GELUs are written out in small operators, as exporters leave them."""

    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)
        self._weights: dict[str, Array] = {}
        self._nodes: list[bytes] = []
        length = self._op("Shape", "tokens", start=1)
        positions = self._op("Slice", self._weight("positions", POSITIONS, WIDTH), self._integers(0), length)
        x = self._op("Add", self._op("Gather", self._weight("words", VOCABULARY, WIDTH), "tokens"), positions)
        for layer in range(LAYERS):
            x = self._norm(self._op("Add", x, self._attention(x, f"{layer}.")), f"{layer}.norm1")
            hidden = self._gelu(self._linear(x, f"{layer}.up", WIDTH, HIDDEN))
            x = self._norm(self._op("Add", x, self._linear(hidden, f"{layer}.down", HIDDEN, WIDTH)), f"{layer}.norm2")
        self.operator_count = len(self._nodes)
        self.onnx = protobuf.model(
            self._nodes,
            [protobuf.tensor(name, array) for name, array in self._weights.items()],
            [protobuf.value_info("tokens", "int64", ["batch", "length"])],
            [protobuf.value_info(x, "float32", ["batch", "length", WIDTH])],
        )

    def expected(self, tokens: Array) -> Array:
        """The output, computed in float64."""
        weights = {name: array.astype(np.float64) for name, array in self._weights.items()}

        def linear(x: Array, name: str) -> Array:
            return np.asarray(x @ weights[name] + weights[f"{name}.bias"])

        def norm(x: Array, name: str) -> Array:
            scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _EPSILON)
            return np.asarray(scaled * weights[name] + weights[f"{name}.bias"])

        x: Array = weights["words"][tokens] + weights["positions"][: tokens.shape[1]]
        for layer in range(LAYERS):
            q, k, v = (linear(x, f"{layer}.{part}").reshape(*tokens.shape, HEADS, -1).swapaxes(1, 2) for part in "qkv")
            scores = np.exp(q @ k.swapaxes(2, 3) / math.sqrt(WIDTH // HEADS))
            attended = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(x.shape)
            x = norm(x + linear(attended, f"{layer}.out"), f"{layer}.norm1")
            hidden = linear(x, f"{layer}.up")
            hidden *= 0.5 + 0.5 * np.vectorize(math.erf)(hidden / math.sqrt(2))
            x = norm(x + linear(hidden, f"{layer}.down"), f"{layer}.norm2")
        return x

    def _op(self, op_type: str, *inputs: str, **attributes: protobuf.Attribute) -> str:
        name = f"{op_type}_{len(self._nodes)}"
        self._nodes.append(protobuf.node(op_type, inputs, name, attributes))
        return name

    def _constant(self, name: str, array: Array) -> str:
        self._weights[name] = array
        return name

    def _weight(self, name: str, *shape: int, scale: float = 1) -> str:
        return self._constant(name, self._generator.normal(0, scale, shape).astype(np.float32))

    def _number(self, value: float) -> str:
        return self._constant(str(float(value)), np.array(value, np.float32))

    def _integers(self, *values: int) -> str:
        return self._constant(str(values), np.array(values, np.int64))

    def _linear(self, x: str, name: str, rows: int = WIDTH, columns: int = WIDTH) -> str:
        product = self._op("MatMul", x, self._weight(name, rows, columns, scale=rows**-0.5))
        return self._op("Add", product, self._weight(f"{name}.bias", columns, scale=0.1))

    def _norm(self, x: str, name: str) -> str:
        centred = self._op("Sub", x, self._op("ReduceMean", x, axes=[-1]))
        variance = self._op("ReduceMean", self._op("Pow", centred, self._number(2)), axes=[-1])
        scaled = self._op("Div", centred, self._op("Sqrt", self._op("Add", variance, self._number(_EPSILON))))
        weighted = self._op("Mul", scaled, self._weight(name, WIDTH))
        return self._op("Add", weighted, self._weight(f"{name}.bias", WIDTH, scale=0.1))

    def _gelu(self, x: str) -> str:
        erf = self._op("Erf", self._op("Div", x, self._number(math.sqrt(2))))
        return self._op("Mul", self._op("Mul", x, self._op("Add", erf, self._number(1))), self._number(0.5))

    def _attention(self, x: str, prefix: str) -> str:
        def heads(part: str, *order: int) -> str:
            split = self._op("Reshape", self._linear(x, prefix + part), self._integers(0, 0, HEADS, WIDTH // HEADS))
            return self._op("Transpose", split, perm=order)

        scores = self._op("MatMul", heads("q", 0, 2, 1, 3), heads("k", 0, 2, 3, 1))
        weights = self._op("Softmax", self._op("Div", scores, self._number(math.sqrt(WIDTH // HEADS))))
        attended = self._op("Transpose", self._op("MatMul", weights, heads("v", 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        return self._linear(self._op("Reshape", attended, self._integers(0, 0, WIDTH)), prefix + "out")
