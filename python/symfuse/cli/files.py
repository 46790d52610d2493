"""Reads arrays from files, and writes results so that no failure leaves half a file."""

import contextlib
import io
import os
import re
import secrets
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from symfuse import _native
from symfuse._arrays import Array
from symfuse._errors import InvalidArgumentError, error

# Files that people would take to be in another format than the one written.
_OTHER_FORMATS = (".csv", ".h5", ".json", ".mat", ".onnx", ".pb", ".pkl", ".pt", ".pth", ".safetensors", ".tsv", ".txt")
_COMPRESSED = (".7z", ".bz2", ".gz", ".lz4", ".lzma", ".tar", ".tgz", ".xz", ".zst")


def read_arrays(path: str) -> list[tuple[str, Array]]:
    """The arrays of a .npy, .npz or .pb file. Each has the name that the file gives it, which may be empty."""
    path = os.path.expanduser(path)
    if path.lower().endswith(".pb"):
        try:
            return [_native.read_tensor(path)]
        except RuntimeError as cause:
            raise InvalidArgumentError(f"cannot read '{path}' as an ONNX tensor: {cause}") from None
    try:
        with open(path, "rb") as file:
            return [(key, array.astype(array.dtype.newbyteorder("="), copy=False)) for key, array in _load(file)]
    except OSError as cause:
        raise error("NOT_FOUND", f"cannot read '{path}': {cause.strerror or cause}") from None
    except (
        ValueError,
        EOFError,
        SyntaxError,
        RuntimeError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as cause:
        raise InvalidArgumentError(f"cannot read '{path}': {cause}") from None


def _load(file: io.BufferedReader) -> list[tuple[str, Array]]:
    other_format = ValueError("it is not a .npy, .npz or .pb file; write its arrays with numpy.save")
    if not file.peek().startswith((b"\x93NUMPY", b"PK")):
        raise other_format
    loaded = np.load(file if file.seekable() else io.BytesIO(file.read()))
    arrays = [("", loaded)] if isinstance(loaded, np.ndarray) else list(loaded.items())
    if not all(isinstance(array, np.ndarray) for _, array in arrays):  # PyTorch's files are zip archives too.
        raise other_format
    if not arrays:
        raise ValueError("it holds no array")
    return arrays


def archive_key(name: str) -> str:
    """A value's name in a .npz file, where it would otherwise be a path."""
    return re.sub(r"[/\\\x00-\x1f\ud800-\udfff]", "_", name)[:200]


def _storable(array: Array) -> Array:
    """NumPy's files hold neither objects nor the types of ml_dtypes, so those are widened."""
    if array.dtype.kind == "O":
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)


def tensors(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Flattens sequences into NAME.0, NAME.1 and so on, and maps into NAME.KEY. Leaves out empty optionals."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", np.array(item)) for key, item in value.items())
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from ((f"{name}.{key}", np.array([row[key] for row in value])) for key in value[0])
        elif isinstance(value, list):
            yield from ((f"{name}.{index}", item) for index, item in enumerate(value))
        elif value is not None:
            yield name, value


def check_destination(path: str, names: Sequence[str]) -> None:
    """Refuses a file whose name promises what `write_arrays` would not write."""
    if path.lower().endswith(_OTHER_FORMATS + _COMPRESSED):
        raise InvalidArgumentError(f"--output '{path}': expected a .npz or .npy file")
    if path.lower().endswith(".npy") and len(names) != 1:
        raise InvalidArgumentError(
            f"--output '{path}': a .npy file holds one array, but there are {len(names)}; "
            "write a .npz file, or choose one with --fetch"
        )


def write_arrays(path: str, values: Mapping[str, Any]) -> None:
    arrays = dict(tensors(values))
    check_destination(path, list(arrays))
    with replacing(path) as file:
        if path.lower().endswith(".npy"):
            np.save(file, _storable(*arrays.values()), allow_pickle=False)
        else:
            _write_npz(file, values)


def _write_npz(file: IO[bytes], values: Mapping[str, Any]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        keys: set[str] = set()
        for name, array in tensors(values):
            key = archive_key(name)
            while key in keys:
                key += "_"
            keys.add(key)
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(array), allow_pickle=False)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` when the block ends without an error."""
    path = os.path.expanduser(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".symfuse-{secrets.token_hex(8)}") if target.name else target
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
            with open(path, "wb") as file:
                yield file
            return
        try:
            with open(draft, "xb") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as cause:
        raise error("NOT_FOUND", f"cannot write '{path}': {cause.strerror or cause}") from None
