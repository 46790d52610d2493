"""Arrays that carry a bound on the error of each element.

No single tolerance suits a random graph: one difference cancels all its digits, and one Floor turns the last bit into
a whole unit. So every step works out how far a right answer may lie from NumPy's. An infinite bound means that
anything goes; integers are either exact or that.
"""

import dataclasses
import itertools

import numpy as np

EXACT_ULPS = 2  # for operations that round correctly
FUNCTION_ULPS = 16


@dataclasses.dataclass
class Bounded:
    value: np.ndarray
    error: np.ndarray

    @property
    def shape(self):
        return self.value.shape

    @property
    def dtype(self):
        return self.value.dtype

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    def wide(self):
        return self.value.astype(np.float64) if self.is_float else self.value


def exact(value, dtype=None):
    value = np.asarray(value, dtype)
    return Bounded(value, np.zeros(value.shape))


def rounded(wide, error, dtype, ulps=EXACT_ULPS):
    """The result of one operation, from its value in higher precision and the error that its operands cause."""
    wide, dtype = np.asarray(wide), np.dtype(dtype)
    value, error = wide.astype(dtype), np.broadcast_to(error, wide.shape)
    if dtype.kind != "f":
        return Bounded(value, np.where(error == 0, 0, np.inf))
    limits = np.finfo(dtype)
    # A float16 may or may not be rounded between operators, and float64 is no better than the reference itself.
    unit = max(ulps * 2.0**-23, float(limits.eps)) if dtype != np.float64 else ulps * 1e-13
    is_exact = (value == wide) & (error == 0) & (ulps == EXACT_ULPS) & (dtype != np.float64)
    rounding = unit * np.abs(wide) + float(limits.tiny)
    error = error + np.where(is_exact | ~np.isfinite(wide), 0, rounding)
    may_overflow = np.isfinite(wide) & (np.abs(wide) > float(limits.max) / 4)
    is_vague = ~(error <= 0.05 * (1 + np.abs(np.nan_to_num(wide, posinf=0, neginf=0))))
    return Bounded(value, np.where(may_overflow | is_vague, np.inf, error))


def widened(x, extra):
    return Bounded(x.value, x.error + np.nan_to_num(extra, nan=np.inf, posinf=np.inf)) if x.is_float else x


def distance(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def move(function, *operands):
    """An operation that only rearranges elements."""
    return Bounded(*(np.asarray(function(*(getattr(x, part) for x in operands))) for part in ("value", "error")))


def pointwise(function, *operands, dtype=None, ulps=EXACT_ULPS):
    """For a function that is monotonic in each operand over the width of its error."""
    values = [x.wide() for x in operands]
    result = function(*values)
    error = sum(np.where(np.isinf(x.error), np.inf, 0) for x in operands)
    corners = [
        (value - x.error, value + x.error) if x.is_float and x.error.any() else (value,)
        for x, value in zip(operands, values, strict=True)
    ]
    if any(len(ends) > 1 for ends in corners):
        for corner in itertools.product(*corners):
            error = np.maximum(error, distance(function(*corner), result))
    return rounded(result, error, dtype or operands[0].dtype, ulps)


def divide(a, b):
    # Zeros of either sign are equally right, and so are the infinities that they give.
    pole = np.where(np.abs(b.wide()) <= 2 * b.error, np.inf, 0)
    return widened(pointwise(np.divide, a, b, ulps=4), pole)


def cast(x, dtype):
    if dtype == np.bool_:
        return rounded(x.value != 0, (x.error > 0) & (np.abs(x.wide()) <= x.error), dtype)
    if not x.is_float or np.dtype(dtype).kind == "f":
        return rounded(x.value.astype(np.float64) if np.dtype(dtype).kind == "f" else x.value, x.error, dtype)
    whole = pointwise(np.trunc, x, dtype=np.float32)
    fits = (whole.wide() >= np.iinfo(dtype).min) & (whole.wide() <= min(np.iinfo(dtype).max, 2**24))
    return rounded(np.where(fits, whole.value, 0), np.where(fits, whole.error, np.inf), dtype)


def where(condition, a, b):
    chosen = move(lambda x, y: np.where(condition.value, x, y), a, b)
    return Bounded(chosen.value, chosen.error + condition.error)


def linear(function, x, terms):
    """A sum of up to `terms` elements with nonnegative weights, in any order."""
    error = function(x.error)
    if x.is_float:
        error = error + _sum_error(terms, x.dtype) * function(np.abs(np.nan_to_num(x.wide(), posinf=0, neginf=0)))
    return rounded(function(x.wide()), error, x.dtype)


def bilinear(function, a, b, terms):
    """A sum of up to `terms` products, in any order."""
    if not a.is_float:
        unknown = function(np.isinf(a.error) * 1.0, np.ones(b.shape)) + function(
            np.ones(a.shape), np.isinf(b.error) * 1.0
        )
        return rounded(function(a.value, b.value), unknown, a.dtype)
    size_a, size_b = np.abs(a.wide()), np.abs(b.wide())
    if not b.error.any() and np.isfinite(size_b).all():
        # Whatever the order, a NaN or an infinity in `a` gives the same one in the sums that read it.
        size_a = np.nan_to_num(size_a, posinf=0)
    error = function(a.error + _sum_error(terms, a.dtype) * size_a, size_b + b.error)
    if b.error.any():
        error = error + function(size_a, b.error)
    return rounded(function(a.wide(), b.wide()), error, a.dtype)


def _sum_error(terms, dtype):
    # Roundings of equal terms all lean one way, so the square root of their number would be too little.
    return (8 + terms / 4) * (1e-14 if dtype == np.float64 else 2.0**-23)


def count(x, axes):
    return int(np.prod([x.shape[axis] for axis in axes]))


def total(x, axes, keep=True):
    return linear(lambda array: array.sum(axes, array.dtype, keepdims=keep), x, count(x, axes))


def mean(x, axes, keep=True):
    terms = count(x, axes)
    return widened(linear(lambda array: array.sum(axes, keepdims=keep) / terms, x, terms), 0 if terms else np.inf)


def extreme(function, x, axes, keep=True):
    """With np.max or np.min."""
    ends = (-np.inf, np.inf) if x.is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    value = function(x.value, axes, keepdims=keep, initial=ends[function is np.min])
    return Bounded(np.asarray(value), np.asarray(x.error.max(axes, keepdims=keep, initial=0)))


def argmax(x, axis, keep):
    value = x.value.astype(np.float64)
    rivals = ~(value + x.error < (value - x.error).max(axis, keepdims=True))
    is_exact = ((x.error == 0) & ~np.isnan(value)).all(axis, keepdims=keep)
    is_clear = (rivals.sum(axis, keepdims=keep) <= 1) | is_exact
    return rounded(x.value.argmax(axis, keepdims=keep), ~is_clear, np.int64)


def softmax(x, axis, logarithm=False):
    # Any shift gives the same result, so the shift has no error of its own.
    shifted = pointwise(np.subtract, x, exact(extreme(np.max, x, (axis,)).value), ulps=8)
    powers = pointwise(np.exp, shifted, ulps=FUNCTION_ULPS)
    sums = total(powers, (axis,))
    if logarithm:
        return pointwise(np.subtract, shifted, pointwise(np.log, sums, ulps=FUNCTION_ULPS))
    return divide(powers, sums)


def normalize(x, axes, epsilon, centre):
    if centre:
        x = pointwise(np.subtract, x, mean(x, axes))
    variance = mean(pointwise(np.square, x), axes)
    return divide(x, pointwise(lambda v: np.sqrt(np.maximum(v, 0) + epsilon), variance, ulps=8))


def disagreement(found, expected):
    """What is wrong with an array, or None."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    gap = distance(found, expected.value) if expected.is_float else (found != expected.value) * 1.0
    wrong = np.argwhere(np.atleast_1d(gap > 2 * expected.error))
    if len(wrong) == 0:
        return None
    first = tuple(int(index) for index in wrong[0])[: found.ndim]
    return (
        f"{list(found.shape)} is wrong in {len(wrong)} places, up to {wrong[-1].tolist()}: at {list(first)} it has "
        f"{found[first]}, not {expected.value[first]} within {2 * expected.error[first]:.2g}"
    )
