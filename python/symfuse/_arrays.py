"""Element types, and the conversions of feeds that the extension module leaves to Python."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symfuse import _native
from symfuse._errors import InvalidArgumentError

Array = NDArray[Any]

NAME_BY_ONNX_NUMBER = {number: name for number, name, _ in _native.element_types}
ONNX_NUMBER_BY_NAME = {name: number for number, name, _ in _native.element_types}
ONNX_NAME_BY_NAME = {name: onnx_name for _, name, onnx_name in _native.element_types}


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The NumPy type for one of symfuse's type names."""
    if name == "string":
        return np.dtype(object)
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def type_name(dtype: np.dtype[Any]) -> str:
    """symfuse's name for a NumPy type."""
    return "string" if dtype.kind in "OSUT" else dtype.name


def is_float(name: str) -> bool:
    return "float" in name or "complex" in name


def flat_items(array: Array) -> list[Any]:
    return list(np.asarray(array).ravel().tolist())


def coerce(value: Any, expected: str, name: str) -> Array:
    """An array from what is neither a NumPy array nor a DLPack object. Plain lists take the expected type."""
    if hasattr(value, "__array__"):
        return np.asarray(value)
    try:
        array = np.array(value, dtype=object if expected == "string" else None)
        if expected in ("string", "undefined"):
            return array
        if array.dtype.kind not in "biufcV":
            raise ValueError("it does not hold numbers alone")
        converted = np.array(value, dtype=numpy_dtype(expected))
        if not is_float(expected) and not np.array_equal(converted, array):
            raise ValueError("that type cannot hold its values")
    except (ValueError, TypeError, OverflowError) as cause:
        message = f"input '{name}': expected a tensor of {expected}, but got a {type(value).__name__}: {cause}"
        raise InvalidArgumentError(message) from None
    return converted
