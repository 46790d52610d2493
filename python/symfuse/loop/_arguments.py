"""Checks of arguments, so that the extension module sees only the types that it expects."""

import operator
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from symfuse._errors import InvalidArgumentError

_Item = TypeVar("_Item")


def refusal(expected: str, value: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"expected {expected}, but got {value!r:.80}")


def integer(value: Any, bits: int = 64, expected: str = "an integer") -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise refusal(expected, value) from None
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise InvalidArgumentError(f"an integer of {number.bit_length()} bits does not fit int{bits}")
    return number


def text(value: object) -> str:
    if not isinstance(value, str):
        raise refusal("a string", value)
    return value.encode(errors="replace").decode()


def listed(values: Iterable[_Item]) -> list[_Item]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise refusal("a list", values)
    return list(values)


def dtype_name(dtype: Any) -> str:
    """A name stays as it is, since NumPy knows those of the narrow types only once ml_dtypes is imported."""
    try:
        return text(dtype) if isinstance(dtype, str) else str(np.dtype(dtype).name)
    except TypeError:
        raise refusal("an element type", dtype) from None
