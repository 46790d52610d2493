"""Programs written against release 0.1.0 keep working: every name in first_release.json is still there.

`python test_first_release.py` prints that file for the symfuse that it imports. The C++ API's signatures are held by
tests/cpp/session/first_release_test.cpp.
"""

import contextlib
import enum
import functools
import importlib
import inspect
import io
import itertools
import json
import platform
import re
from pathlib import Path

import pytest

import symfuse
import symfuse.cli
from helpers import open_session, parse

MODULES = ["symfuse", "symfuse.backend", "symfuse.loop"]
COMMANDS = ["", "bench", "cache", "compile", "demo", "explain", "run"]
OPTIONS = {
    "allow_tf32": "true",
    "autofuse_disable_pass": "reduce,concat,split,slice,gather,transpose,matmul,conv",
    "autofuse_enable_pass": "reduce",
    "autofuse_enable_pgo": "false",
    "dump_dir": "",
    "enable_autofuse": "false",
    "experimental_enable_jit_executor_v2": "0",
    "ge.graph_compiler_cache_dir": "",
    "ge.inputHintShape": "0:[4]",
    "ge.inputHintValue": "0:[1, 2]",
    "guard_cache_size": "8",
    "instruction_set": "x86-64" if platform.machine() == "x86_64" else "neon",
    "intra_op_num_threads": "2",
    "max_fusion_size": "4",
}
MODEL = parse("(int64[n] x) => (int64[n] y) { y = Neg(x) }")


def parameters(function):
    """As in a definition, with `=` after those that have a default. None where Python cannot tell."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "")[1:-1]


def describe(value):
    if isinstance(value, enum.Enum):
        return value.value
    is_native = "nanobind" in type(value).__module__
    is_plain_class = inspect.isclass(value) and not issubclass(value, enum.Enum | BaseException)
    return parameters(value) if not is_native and (is_plain_class or inspect.isroutine(value)) else None


def own_members(cls):
    bases = [base for base in cls.__mro__ if base.__module__.startswith("symfuse")]
    names = {name for base in bases for name in [*vars(base), *vars(base).get("__annotations__", {})]}
    return sorted(name for name in names if not name.startswith("_") or name in ("__call__", "__dlpack__", "__array__"))


def public_names():
    found = {}
    for module in map(importlib.import_module, MODULES):
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", [name for name in defined if not name.startswith("_")]):
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = describe(value)
            for member in own_members(value) if inspect.isclass(value) else []:
                found[f"{module.__name__}.{name}.{member}"] = describe(getattr(value, member, None))
    return found


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit, match="0"):
        symfuse.cli.main([*command.split(), "--help"])
    lines = [line.strip().split("  ")[0] for line in text.getvalue().splitlines() if line.startswith("  -")]
    return sorted({flag for line in lines for flag in re.findall(r"(?:^| )(--?[a-z-]+)", line)})


@functools.cache
def released():
    return json.loads(Path(__file__).with_name("first_release.json").read_text())


def accepts_every_call(old, new):
    """Parameters may be added with defaults, and old ones may gain a default. Only positional ones have an order."""
    if "*arguments" in old:
        return True  # It was refused, whatever the arguments.
    old, new = (text.split(", ") if text else [] for text in (old, new))
    positional = itertools.takewhile(lambda each: not each.startswith("*"), old)
    in_order = all(was.rstrip("=") == now.rstrip("=") for was, now in zip(positional, new, strict=False))
    kept = all(was in new or f"{was}=" in new for was in old)
    return in_order and kept and all(now in old or now.endswith("=") or now.startswith("*") for now in new)


def test_the_comparison_of_parameters():
    for old, new in ("a, b", "a, b=, c="), ("a, **k", "a, b=, **k"), ("*, b=", "*, a=, b="):
        assert accepts_every_call(old, new)
    for old, new in ("a, b", "a"), ("a, b", "b, a"), ("a=", "a"), ("a", "a, b"), ("a, **k", "a"), ("a", "*, a"):
        assert not accepts_every_call(old, new)


def test_python_names_and_arguments():
    now = public_names()
    assert released()["names"].keys() - now.keys() == set()
    for name, was in released()["names"].items():
        if isinstance(was, str):
            assert accepts_every_call(was, now[name]), f"{name}({was}) has become ({now[name]})"
        elif was is not None:
            assert now[name] == was, name


@pytest.mark.parametrize("command", COMMANDS)
def test_command_line_flags(command):
    assert set(released()["flags"][command].split()) <= set(flags(command))


def test_summary_keys():
    assert set(released()["summary"].split()) <= set(open_session(MODEL).summary())


@pytest.mark.filterwarnings("error")  # An unknown key is a warning.
@pytest.mark.parametrize("key", OPTIONS)
def test_option_keys(key):
    assert open_session(MODEL, {key: OPTIONS[key]}).get_session_options().get_session_config_entry(key) == OPTIONS[key]


if __name__ == "__main__":
    everything = {
        "names": public_names(),
        "flags": {command: " ".join(flags(command)) for command in COMMANDS},
        "summary": " ".join(open_session(MODEL).summary()),
    }
    print(json.dumps(everything, indent=1))
