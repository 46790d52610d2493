"""The `symfuse` command. Each subcommand is a module with a function `main(arguments) -> exit status`."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import symfuse
from symfuse._errors import InvalidArgumentError
from symfuse.cli.terminal import printable

FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"{self.prog}: {printable(message)}\nTry '{self.prog} --help'.\n")


def _number(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"expected at least {least}, but got {text}")
        return kind(text)

    return number


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, but got '{text}'")
    return key.strip(), value.strip()


def _provider(text: str) -> str:
    """Also takes a device's name, in any case. The session warns of a provider that symfuse lacks."""
    device = text.strip().lower().removesuffix("executionprovider")
    return next((name for name in symfuse.get_all_providers() if name.lower() == f"{device}executionprovider"), text)


def _add_session_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("session").add_argument
    add("--threads", type=_number(int, -1), default=0, metavar="N", help="0, -1 and the default: one for each core")
    add("--option", type=_option, action="append", default=[], metavar="KEY=VALUE", help="e.g. enable_autofuse=false")
    add("--cache-dir", metavar="FOLDER", help="the disk cache; default: SYMFUSE_CACHE_DIR, else the XDG cache")


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=os.path.expanduser, metavar="MODEL", help="an ONNX file")
    add = parser.add_argument_group("inputs", "Inputs that are not given are random.").add_argument
    repeated: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add(
        "-i",
        "--input",
        metavar="[NAME=]FILE",
        help="a .npy, .npz or .pb file; one that is named after an input feeds it, and the others go in order",
        **repeated,
    )
    add(
        "-s",
        "--shape",
        metavar="[NAME=]SIZES",
        help="an input's shape (input_ids=4x128), a named dimension (batch=4), or the shape of every input that it "
        "fits (4x128); a dimension left open is 1",
        **repeated,
    )
    add(
        "--value", metavar="NAME=JSON", help="a small input's contents, such as rate=16000 or target=[5,-1]", **repeated
    )
    add("--seed", type=_number(int, 0), default=0, metavar="N", help="for random inputs; default: 0")
    _add_session_arguments(parser)
    parser.add_argument(
        "--provider", type=_provider, default="cpu", metavar="NAME", help="cpu (the default), cuda or opencl"
    )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="symfuse",
        description="Compiles, runs and explains ONNX models with dynamic shapes.",
        epilog="The exit status is 0 on success, 1 for a failure or a failed check, and 2 for bad arguments or inputs.",
    )
    parser.add_argument("--version", action="version", version=f"symfuse {symfuse.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, does: str, example: str) -> argparse.ArgumentParser:
        description = f"{does[0].upper()}{does[1:]}."
        return commands.add_parser(name, help=does, description=description, epilog=f"Example: symfuse {example}")

    demo = command("demo", "run a small built-in transformer at many shapes, with fusion on and off", "demo")
    _add_session_arguments(demo)

    run = command("run", "run a model once", "run model.onnx --shape input_ids=4x128 --check")
    _add_model_arguments(run)
    run.add_argument(
        "-o", "--output", metavar="FILE", help="write the outputs to this .npz file, or one to a .npy file"
    )
    run.add_argument(
        "--fetch", action="extend", nargs="+", metavar="NAME", help="give these values, intermediate ones included"
    )
    run.add_argument(
        "--check", action="store_true", help="compare with ONNX Runtime; name the first value that differs"
    )
    run.add_argument(
        "--tolerance",
        type=_number(float, 0),
        metavar="X",
        help="relative error that --check allows; default: 1e-4, or 1e-2 where the model has narrower floats",
    )

    compile_ = command(
        "compile", "fill the disk cache, as in a container build", "compile model.onnx --shape 4x128 --cache-dir cache"
    )
    _add_model_arguments(compile_)
    compile_.add_argument(
        "--instruction-set",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="also build for machines with these: x86-64, avx2, avx512 or neon",
    )

    bench = command("bench", "measure latency and time by kernel", "bench model.onnx --shape 4x128 --threads 2")
    _add_model_arguments(bench)
    bench.add_argument("--seconds", type=_number(float, 0), default=2, metavar="S", help="for each engine; default: 2")
    bench.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write the figures as JSON to a file, or to standard output",
    )
    bench.add_argument("--trace", metavar="FILE", help="write some runs as a Chrome trace")

    explain = command(
        "explain", "show shapes, guards, slices, kernels and refused fusions", "explain model.onnx --html model.html"
    )
    _add_model_arguments(explain)
    explain.add_argument("--html", metavar="FILE", help="draw them on one offline page, with the generated code")

    exec_ = command(
        "exec", "run a program, and its children, on symfuse in place of ONNX Runtime", "exec -- python serve.py"
    )
    exec_.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="a Python or native program")

    cache = command("cache", "show or empty the disk cache", "cache info")
    cache.add_argument("action", choices=["info", "clear"])
    _add_session_arguments(cache)
    return parser


def _check_destinations(arguments: argparse.Namespace) -> None:
    for flag in ("output", "html", "json", "trace"):
        path = os.path.expanduser(getattr(arguments, flag, None) or "")
        if os.path.exists(path) and os.path.exists(arguments.model) and os.path.samefile(path, arguments.model):
            raise InvalidArgumentError(f"--{flag} '{path}' would write over the model")


def _report(message: object) -> None:
    print(f"symfuse: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        _check_destinations(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *details, **more: _report(f"warning: {message}")
            status: int = importlib.import_module(f"symfuse.cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
        return status
    except symfuse.Error as failure:
        _report(failure)
        return BAD_USAGE if failure.code in ("INVALID_ARGUMENT", "NOT_FOUND") else FAILED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
    except OSError as failure:
        _report(failure)
    except MemoryError as failure:
        _report(f"out of memory: {failure}")
    except KeyboardInterrupt:
        return INTERRUPTED
    return FAILED
