"""The exceptions and warnings that symfuse raises."""

import inspect
import warnings


class Error(RuntimeError):
    """Every failure that symfuse reports. `code` names its kind, such as "INVALID_GRAPH" or "UNSUPPORTED"."""

    code = "INTERNAL"


class InvalidArgumentError(Error, ValueError):
    """A bad option, feed or call."""

    code = "INVALID_ARGUMENT"


def error(code: str, message: str) -> Error:
    """The exception for a code."""
    exception = InvalidArgumentError(message) if code == InvalidArgumentError.code else Error(message)
    exception.code = code
    return exception


def warn(message: str) -> None:
    """Issues a warning that points at the first caller outside symfuse."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "symfuse":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
