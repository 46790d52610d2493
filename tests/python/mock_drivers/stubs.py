"""Shared libraries whose functions call the methods of a Python object."""

import ctypes
import hashlib
import inspect
import os
import re
import subprocess
import traceback
from pathlib import Path

import numpy as np

MOST_ARGUMENTS = 24
UNKNOWN_ERROR = 999
faults = []  # what went wrong inside a mock, which symfuse may have taken for an ordinary refusal
_callbacks = []


def build(source, *command):
    """Loads a library that is compiled from the source once for all the tests' processes."""
    folder = Path(os.environ["SYMFUSE_CACHE_DIR"] + "-mocks")
    path = folder / (hashlib.sha256(repr((source, command)).encode()).hexdigest() + ".so")
    if not path.exists():
        folder.mkdir(exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-shared", "-fPIC", "-o", unfinished, "-"], input=source.encode(), check=True)
        unfinished.rename(path)
    return ctypes.CDLL(os.fspath(path))


def serve(file_name, mock, prefix, others=None):
    """From now on `dlopen(file_name)` gives the mock's methods that have this prefix, and the other functions.

    Arguments are integers and addresses. Those that are annotated `int` have 32 bits. None is the status 0.
    """
    functions = (others or {}) | {name: getattr(mock, name) for name in dir(mock) if re.match(f"{prefix}[A-Z]", name)}
    names = [f"a{k}" for k in range(MOST_ARGUMENTS)]
    source = "long (*dispatch)(int, long*);\n" + "".join(
        f"long {name}(long {', long '.join(names)}) {{ return dispatch({k}, (long[]){{{', '.join(names)}}}); }}\n"
        for k, name in enumerate(functions)
    )
    table = [(function, inspect.signature(function).parameters.values()) for function in functions.values()]

    @ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_int, ctypes.POINTER(ctypes.c_long))
    def dispatch(index, given):
        function, parameters = table[index]
        if any(each.kind == each.VAR_POSITIONAL for each in parameters):
            return function(*given[:MOST_ARGUMENTS])
        arguments = [
            ctypes.c_int(given[k]).value if p.annotation is int else given[k] for k, p in enumerate(parameters)
        ]
        try:
            return function(*arguments) or 0
        except Exception:
            faults.append(traceback.format_exc())
            return UNKNOWN_ERROR

    library = build(source, "gcc", f"-Wl,-soname,{file_name}", "-Wl,-Bsymbolic", "-xc")
    ctypes.c_void_p.in_dll(library, "dispatch").value = ctypes.cast(dispatch, ctypes.c_void_p).value
    _callbacks.append(dispatch)


def at(address, count=1, dtype=np.int64):
    """The host's memory as an array."""
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype) if size else np.empty(0, dtype)


def put(address, value, dtype=np.int64):
    at(address, np.size(value), dtype)[:] = value


def text_at(address):
    return ctypes.string_at(address).decode()
