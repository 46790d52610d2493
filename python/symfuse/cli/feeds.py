"""Turns the command line's `--input`, `--value` and `--shape` into a feed."""

import argparse
import math
import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from symfuse import InferenceSession
from symfuse._arrays import Array, coerce, is_float, numpy_dtype
from symfuse._errors import InvalidArgumentError, error
from symfuse.cli.files import archive_key, read_arrays
from symfuse.cli.items import parse_shape, parse_value, split_items, split_name

Declared = dict[str, Any]  # An input's name, dtype, shape, sequence and optional, as the extension module gives them.


def _words(name: str) -> str:
    """What is left of an input's name in a file's: "Input-IDs:0" gives "_input_ids_0_"."""
    return re.sub(r"[\W_]+", "_", f"_{name}_".lower())


def _series_numbers(paths: Sequence[str]) -> list[int] | None:
    """The numbers of several files whose names differ in nothing else, such as input_0.pb and input_1.pb."""
    matches = [re.fullmatch(r"(.*?)([0-9]{1,9})(\.\w+)", path) for path in paths]
    found = [match for match in matches if match]
    is_series = len(set(paths)) == len(found) == len(paths) > 1 and len({match[1] for match in found}) == 1
    return [int(match[2]) for match in found] if is_series else None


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
        self.origins: dict[str, str] = {}  # Of the given values.
        self._feedable = self.inputs | {value["name"]: value for value in info["overridable_initializers"]}
        self._seed = arguments.seed
        self._shapes: dict[str, list[int]] = {}
        self._dimensions: dict[str, int] = {}
        for text in split_items(arguments.value, self._feedable):
            self._add_value(text)
        self._add_files(arguments.input)
        self._named = {size for value in self.inputs.values() for size in value["shape"] or [] if isinstance(size, str)}
        shapes = split_items(arguments.shape, [*self.inputs, *self._named])
        for text in sorted(shapes, key=lambda text: not parse_shape(text)[0]):
            self._add_shape(text)

    def shape(self, name: str) -> list[int | None] | None:
        """An input's shape, with None for what is left open."""
        if name in self._shapes:
            return list(self._shapes[name])
        shape = self.inputs[name]["shape"]
        return None if shape is None else [self._dimensions.get(s) if isinstance(s, str) else s for s in shape]

    def note(self) -> str:
        """Tells of the sizes that nothing decided, if there are any."""
        sizes = [
            declared["shape"][axis] or f"dimension {axis} of '{name}'"
            for name, declared in self.inputs.items()
            if not declared["optional"]
            for axis, size in enumerate(self.shape(name) or [])
            if size is None
        ]
        listed = ", ".join(dict.fromkeys(sizes))
        return listed and f"These sizes were not given, and so are 1: {listed}. Set them with --shape."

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
        if declared["map_key"]:
            raise error("UNSUPPORTED", f"input '{name}' is a map, which only the Python and C++ interfaces can feed")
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
        self.given[name], self.origins[name] = array, where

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
        name, contents = split_name(text, self._feedable)
        if not name and "=" in text:
            raise self._lacks(f"input '{text.partition('=')[0].strip()}'", where)
        try:
            declared = self._feedable[name]
            value = parse_value(contents, declared["dtype"] == "string")
        except (KeyError, ValueError):
            raise InvalidArgumentError(f"{where}: expected NAME=JSON, as in target=[5,-1]") from None
        array = coerce(value, declared["dtype"], name)
        if array.ndim == 0 and declared["shape"] and _fits(declared, ones := [1] * len(declared["shape"])):
            array = array.reshape(ones)
        self._give(name, array, where)

    def _add_files(self, texts: Sequence[str]) -> None:
        by_key = {archive_key(name): name for name in self._feedable} | {name: name for name in self._feedable}
        unnamed = []
        for name, path in self._named_paths(texts):
            arrays = read_arrays(path)
            if name and len(arrays) != 1:
                raise InvalidArgumentError(f"'{path}' holds {len(arrays)} arrays, but '{name}' takes one")
            for key, array in arrays:
                if name or not re.fullmatch(r"(arr_\d+)?", key) or key in by_key:
                    self._give(name or by_key.get(key, key), array, f"'{path}'")
                else:
                    unnamed.append((path, array))
        self._give_in_order(self._give_by_file_name(unnamed))

    def _named_paths(self, texts: Sequence[str]) -> list[tuple[str, str]]:
        """Each item's input, which may be empty, and its path. Paths may hold "=" and commas too."""
        pairs = []
        for text in texts:
            name, path = split_name(text, self._feedable)
            if os.path.exists(os.path.expanduser(path)):
                pairs.append((name, path))
            elif os.path.exists(text):
                pairs.append(("", text))
            elif len(items := re.split(r"(?i)(?<=\.np[yz])[,;\s]+(?=\S)|(?<=\.pb)[,;\s]+(?=\S)", text)) > 1:
                pairs += self._named_paths(items)
            elif not name and os.path.exists(text.partition("=")[2]):
                raise self._lacks(f"input '{text.partition('=')[0]}'", f"--input '{text}'")
            else:
                pairs.append((name, path))
        return pairs

    def _give_by_file_name(self, files: list[tuple[str, Array]]) -> list[tuple[str, Array]]:
        """Gives each free input the file that alone bears its name, and returns the other files."""
        stems = [PurePath(path).stem for path, _ in files]
        free = [name for name in self._feedable if name not in self.given]
        matches = [
            [stem] if stem in free else [name for name in free if _words(name) == _words(stem)] for stem in stems
        ]
        names = [match[0] if len(match) == 1 and matches.count(match) == 1 else "" for match in matches]
        if _series_numbers([path for path, _ in files]) and not all(names):
            return files  # input_0 and input_1 for a model whose inputs are input_1 and input_2.
        for name, (path, array) in zip(names, files, strict=True):
            if name:
                self._give(name, array, f"'{path}'")
        return [file for name, file in zip(names, files, strict=True) if not name]

    def _give_in_order(self, files: list[tuple[str, Array]]) -> None:
        paths = [path for path, _ in files]
        numbers = _series_numbers(paths)
        if numbers and paths == sorted(paths):  # A shell lists 10 before 2.
            files = [files[index] for index in np.argsort(numbers, kind="stable")]
        free = [name for name in self.inputs if name not in self.given]
        if len(files) > len(free):
            raise InvalidArgumentError(f"'{files[len(free)][0]}': the model has no input left for this array")
        # The files count from 0, and the inputs, in their order, from 1.
        input_numbers = _series_numbers([f"{name}.npy" for name in free]) or []
        is_shifted = numbers and sorted(numbers) == [number - 1 for number in input_numbers] == list(range(len(free)))
        for name, (path, array) in zip(free, files, strict=False):
            stem = _words(PurePath(path).stem)
            mentioned = [other for other in free if (_words(other) == stem if numbers else _words(other) in stem)]
            if mentioned and name not in mentioned and not is_shifted and paths.count(path) == 1:
                raise InvalidArgumentError(
                    f"'{path}' stands in the place of input '{name}', but its name mentions '{mentioned[0]}'; "
                    f"say which it is for, as in {mentioned[0]}={path}"
                )
            self._give(name, array, f"'{path}'")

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
        elif name not in self._named:
            raise self._lacks(f"input or dimension '{name}'", where)
        elif len(sizes) != 1:
            raise InvalidArgumentError(f"{where}: '{name}' is a dimension, which takes one size")
        elif self._dimensions.setdefault(name, sizes[0]) != sizes[0]:
            raise InvalidArgumentError(f"{where}: '{name}' is {self._dimensions[name]} already")
