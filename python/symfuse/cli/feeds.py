"""Turns the command line's `--input`, `--value` and `--shape` into a feed."""

import argparse
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from symfuse import InferenceSession
from symfuse._arrays import Array, coerce, is_float, numpy_dtype
from symfuse._errors import InvalidArgumentError, error
from symfuse.cli.files import archive_key, read_arrays

Declared = dict[str, Any]  # An input's name, dtype, shape, sequence and optional, as the extension module gives them.

# No leading zeros, since "1,024" may mean one size or two.
_SIZE = re.compile(r"0|[1-9][0-9]{0,17}")
_SEPARATOR = re.compile(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*")


def parse_shape(text: str) -> tuple[str, list[int]]:
    """Splits "input_ids=4x128" or "input_ids:[4, 128]" into a name, which may be empty, and sizes."""
    cut = max(text.rfind("="), text.rfind(":"))  # Names hold colons too.
    name, sizes = text[: max(cut, 0)].strip(), text[cut + 1 :].strip()
    if sizes[:1] + sizes[-1:] in ("[]", "()"):
        sizes = sizes[1:-1].strip().removesuffix(",").strip()
        if not sizes:
            return name, []
    items = _SEPARATOR.split(sizes)
    if not all(_SIZE.fullmatch(item) for item in items):
        raise InvalidArgumentError(f"--shape '{text}': expected whole numbers, as in NAME=4x128")
    return name, [int(item) for item in items]


def _shape_text(shape: Sequence[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _fits(declared: Declared, sizes: Sequence[int]) -> bool:
    shape = declared["shape"]
    if shape is None:
        return True
    return len(shape) == len(sizes) and all(a == b or not isinstance(a, int) for a, b in zip(shape, sizes, strict=True))


class FeedPlan:
    """What the command line says of a model's inputs: the values of some, and the shapes of others."""

    def __init__(self, session: InferenceSession, arguments: argparse.Namespace) -> None:
        info = session._graph.info()
        self.inputs: dict[str, Declared] = {value["name"]: value for value in info["inputs"]}
        self.given: dict[str, Array] = {}
        self._feedable = self.inputs | {value["name"]: value for value in info["overridable_initializers"]}
        self._seed = arguments.seed
        self._shapes: dict[str, list[int]] = {}
        self._dimensions: dict[str, int] = {}
        for text in arguments.value:
            self._add_value(text)
        self._add_files(arguments.input)
        for text in sorted(arguments.shape, key=lambda text: not parse_shape(text)[0]):
            self._add_shape(text)

    def shape(self, name: str) -> list[int | None] | None:
        """An input's shape, with None for what is left open."""
        if name in self._shapes:
            return list(self._shapes[name])
        shape = self.inputs[name]["shape"]
        return None if shape is None else [self._dimensions.get(s) if isinstance(s, str) else s for s in shape]

    def feed(self) -> dict[str, Any]:
        """The given values, and random ones for the other inputs."""
        generator = np.random.default_rng(self._seed)
        feed: dict[str, Any] = dict(self.given)
        for name, declared in self.inputs.items():
            if name not in feed and (name in self._shapes or not declared["optional"]):
                feed[name] = self._random(declared, generator)
        return {name: [value] if self._feedable[name]["sequence"] else value for name, value in feed.items()}

    def _random(self, declared: Declared, generator: np.random.Generator) -> Array:
        name, dtype, known = declared["name"], declared["dtype"], self.shape(declared["name"])
        if known is None:
            raise InvalidArgumentError(f"the model declares no shape for '{name}', so give --shape {name}=SIZES")
        shape = [1 if size is None else size for size in known]
        if math.prod(max(size, 1) for size in shape) >= 2**48:
            raise error("OUT_OF_MEMORY", f"input '{name}' of the shape {shape} is too large")
        if is_float(dtype):
            return np.asarray(generator.standard_normal(shape, np.float32), numpy_dtype(dtype))
        # 0 and 1 are valid as nearly any index. A mask that hides everything would give NaN.
        values = np.asarray(generator.integers(int("mask" in name.lower()), 2, shape, np.int8))
        return values.astype(str if dtype == "string" else numpy_dtype(dtype))

    def _lacks(self, what: str, where: str) -> InvalidArgumentError:
        known = ", ".join(f"{name} {_shape_text(value['shape'] or [])}" for name, value in self.inputs.items())
        return InvalidArgumentError(f"{where}: the model has no {what}; its inputs are {known}")

    def _give(self, name: str, array: Array, where: str) -> None:
        if name not in self._feedable:
            raise self._lacks(f"input '{name}'", where)
        self._set_shape(name, list(array.shape), where)
        self.given[name] = array

    def _set_shape(self, name: str, sizes: list[int], where: str) -> None:
        declared = self._feedable[name]
        if name in self._shapes:
            raise InvalidArgumentError(f"{where}: input '{name}' is given twice")
        if not _fits(declared, sizes):
            raise InvalidArgumentError(f"{where}: input '{name}' is {_shape_text(declared['shape'])}, not {sizes}")
        self._shapes[name] = sizes
        for dimension, size in zip(declared["shape"] or [], sizes, strict=False):
            if isinstance(dimension, str):
                self._dimensions.setdefault(dimension, size)

    def _add_value(self, text: str) -> None:
        where = f"--value '{text}'"
        name, _, contents = text.partition("=")
        try:
            value = json.loads(contents)
        except (ValueError, RecursionError):
            raise InvalidArgumentError(f"{where}: expected NAME=JSON, as in target=[5,-1]") from None
        name = name.strip()
        if name not in self._feedable:
            raise self._lacks(f"input '{name}'", where)
        self._give(name, coerce(value, self._feedable[name]["dtype"], name), where)

    def _add_files(self, texts: Sequence[str]) -> None:
        by_key = {archive_key(name): name for name in self._feedable} | {name: name for name in self._feedable}
        unnamed = []
        for text in texts:
            name, equals, path = text.partition("=")
            if not equals or (name not in self._feedable and "/" in name):
                name, path = "", text
            arrays = read_arrays(path)
            if name and len(arrays) != 1:
                raise InvalidArgumentError(f"'{path}' holds {len(arrays)} arrays, but '{name}' takes one")
            for key, array in arrays:
                if name or not re.fullmatch(r"(arr_\d+)?", key) or key in by_key:
                    self._give(name or by_key.get(key, key), array, f"'{path}'")
                else:
                    unnamed.append((array, f"'{path}'"))
        free = [name for name in self.inputs if name not in self.given]
        if len(unnamed) > len(free):
            raise InvalidArgumentError(f"{unnamed[len(free)][1]}: the model has no input left for this array")
        for name, (array, where) in zip(free, unnamed, strict=False):
            self._give(name, array, where)

    def _add_shape(self, text: str) -> None:
        where = f"--shape '{text}'"
        name, sizes = parse_shape(text)
        if name in self.inputs:
            self._set_shape(name, sizes, where)
        elif not name:
            names = [key for key, value in self.inputs.items() if key not in self._shapes and _fits(value, sizes)]
            if not names:
                raise self._lacks(f"input left that fits {sizes}", where)
            for key in names:
                self._set_shape(key, sizes, where)
        elif not any(name in (value["shape"] or []) for value in self.inputs.values()):
            raise self._lacks(f"input or dimension '{name}'", where)
        elif len(sizes) != 1:
            raise InvalidArgumentError(f"{where}: '{name}' is a dimension, which takes one size")
        elif self._dimensions.setdefault(name, sizes[0]) != sizes[0]:
            raise InvalidArgumentError(f"{where}: '{name}' is {self._dimensions[name]} already")
