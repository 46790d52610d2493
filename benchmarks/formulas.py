"""Small models written as nested calls, such as `op("Relu", fed("8? 4"))`. No array is made until one is built."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

OPSET = 21


@dataclass(eq=False)
class Array:
    """Normal numbers, or whole ones under `limit`. In the shape, a question mark follows each dynamic size."""

    shape: str
    dtype: str
    limit: int | None
    is_fed: bool

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        sizes = [int(size.rstrip("?")) for size in self.shape.split()]
        if self.limit is not None:
            return np.asarray(generator.integers(self.limit, size=sizes), self.dtype)
        return np.asarray(generator.standard_normal(sizes, np.float32) / (1 if self.is_fed else 16), self.dtype)

    def port(self, name: str) -> ValueInfoProto:
        sizes = [f"n{size[:-1]}" if size.endswith("?") else int(size) for size in self.shape.split()]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), sizes)


@dataclass(eq=False)
class Formula:
    """It stands for the first result of its operator."""

    operator: str
    operands: tuple[Any, ...]  # formulas, arrays, literals or None
    results: int
    attributes: dict[str, Any]


def fed(shape: str, dtype: str = "float32", limit: int | None = None) -> Array:
    return Array(shape, dtype, limit, is_fed=True)


def weights(shape: str, dtype: str = "float32", limit: int | None = None) -> Array:
    return Array(shape, dtype, limit, is_fed=False)


def op(operator: str, *operands: Any, results: int = 1, **attributes: Any) -> Formula:
    return Formula(operator, operands, results, attributes)


def build(formula: Formula) -> tuple[bytes, dict[str, np.ndarray]]:
    """The model, and a feed for it."""
    generator = np.random.default_rng(0)
    graph = helper.make_graph([], "trial", [], [])
    names: dict[int, str] = {id(None): ""}
    feed = {}

    def name_of(value: Any) -> str:
        if id(value) in names:
            return names[id(value)]
        name = names[id(value)] = f"v{len(names)}"
        if isinstance(value, Formula):
            results = [name, *(f"{name}_{k}" for k in range(1, value.results))]
            graph.node.append(
                helper.make_node(value.operator, [*map(name_of, value.operands)], results, **value.attributes)
            )
        elif isinstance(value, Array) and value.is_fed:
            graph.input.append(value.port(name))
            feed[name] = value.draw(generator)
        else:
            array = value.draw(generator) if isinstance(value, Array) else np.asarray(value)
            is_plain_float = isinstance(value, float | list) and array.dtype == np.float64
            graph.initializer.append(
                numpy_helper.from_array(array.astype("float32") if is_plain_float else array, name)
            )
        return name

    graph.output.add().name = name_of(formula)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])
    return model.SerializeToString(), feed
