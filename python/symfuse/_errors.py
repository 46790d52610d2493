"""The exceptions and warnings that symfuse raises."""

import contextlib
import contextvars
import inspect
import warnings
from collections.abc import Iterator

_WARNING_SEVERITY = 2
_is_quiet = contextvars.ContextVar("is_quiet", default=False)


class Error(RuntimeError):
    """Every failure that symfuse reports. `code` names its kind, such as "INVALID_GRAPH" or "UNSUPPORTED"."""

    code = "INTERNAL"


class InvalidArgumentError(Error, ValueError):
    """A bad option, feed or call."""

    code = "INVALID_ARGUMENT"


class WrongTypeError(InvalidArgumentError, TypeError):
    """An argument of the wrong Python type."""


# ONNX Runtime's classes. Its `InvalidArgument` is `InvalidArgumentError`.


class Fail(Error):
    """A model cannot be opened or run, although its file and the feed are well formed."""


class NoSuchFile(Error):
    """A model's file is missing."""


class NotFound(Error):
    """Something else is missing, such as a graph id."""


class InvalidProtobuf(Error):
    """The file is no ONNX model."""


class InvalidGraph(Error):
    """The model breaks ONNX's rules, or has an operator that is not known."""


class NotImplemented(Error):
    """An operator, option or call that symfuse lacks."""


class RuntimeException(Error):
    """A run failed on its way."""


class EPFail(Error):
    """A device failed."""


class ModelLoadCanceled(Error):
    """The options' load cancellation flag was set."""

    code = "INVALID_ARGUMENT"


# Where ONNX Runtime's class depends on the operator or on which check comes first, a failure is of each that it may be.


class MissingDataError(NoSuchFile, Fail):
    """A file of external data is missing."""


class InvalidModelError(InvalidGraph, Fail):
    """The model is malformed."""


class UnsupportedError(NotImplemented, Fail):
    """An option or call that symfuse lacks."""


class UnsupportedModelError(UnsupportedError, InvalidGraph):
    """The model needs an operator, type or opset that symfuse lacks."""


class MismatchError(InvalidArgumentError, Fail):
    """The options do not fit the model."""


class RunError(InvalidArgumentError, RuntimeException, Fail):
    """A node refused the sizes or values that reached it, or the run was stopped."""


class UnexpectedError(RuntimeException, Fail):
    """Memory ran out, or symfuse is at fault."""


# By the code, and by what the session was doing.
_CLASSES: dict[tuple[str, str], type[Error]] = {
    ("DEVICE_ERROR", ""): EPFail,
    ("INVALID_ARGUMENT", ""): InvalidArgumentError,
    ("INVALID_ARGUMENT", "checking"): MismatchError,
    ("INVALID_ARGUMENT", "running"): RunError,
    ("INVALID_GRAPH", ""): InvalidModelError,
    ("INVALID_GRAPH", "decoding"): InvalidProtobuf,
    ("NOT_FOUND", ""): NotFound,
    ("NOT_FOUND", "checking"): MissingDataError,
    ("NOT_FOUND", "finding"): NoSuchFile,
    ("UNSUPPORTED", ""): UnsupportedError,
    ("UNSUPPORTED", "checking"): UnsupportedModelError,
}


def error(code: str, message: str, stage: str = "") -> Error:
    """The exception for a code."""
    exception = (_CLASSES.get((code, stage)) or _CLASSES.get((code, ""), UnexpectedError))(message)
    exception.code = code
    return exception


def warn(message: str) -> None:
    """Issues a warning that points at the first caller outside symfuse."""
    if _is_quiet.get():
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "symfuse":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


@contextlib.contextmanager
def least_severity(severity: int) -> Iterator[None]:
    """Drops this thread's warnings meanwhile, if ONNX Runtime's log level of this number does."""
    before = _is_quiet.set(severity > _WARNING_SEVERITY)
    try:
        yield
    finally:
        _is_quiet.reset(before)
