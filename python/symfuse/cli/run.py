"""`symfuse run`"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from symfuse import Error, InferenceSession
from symfuse._arrays import Array, is_float
from symfuse._errors import error
from symfuse.cli import protobuf
from symfuse.cli.engines import describe, has_onnxruntime, open_onnxruntime, open_session, relative_error
from symfuse.cli.feeds import FeedPlan
from symfuse.cli.files import replacing, tensors, write_npz
from symfuse.cli.terminal import say, table, working


def main(arguments: argparse.Namespace) -> int:
    if arguments.check and not has_onnxruntime():
        raise error("NOT_FOUND", "--check needs ONNX Runtime: pip install onnxruntime")
    session = open_session(arguments)
    plan = FeedPlan(session, arguments)
    feed = plan.feed()
    names = arguments.fetch or [output.name for output in session.get_outputs()]
    with working("Compiling and running"):
        outputs = dict(zip(names, session.run(names, feed), strict=True))
    if arguments.output:
        with replacing(arguments.output) as file:
            write_npz(file, outputs)

    rows = [("input", name, describe(x), _preview(x) if name in plan.given else "random") for name, x in tensors(feed)]
    rows += [("output", name, describe(array), _preview(array)) for name, array in tensors(outputs)]
    table(["", "name", "type", "values"], rows)
    if not arguments.check:
        return 0
    with working("Comparing with ONNX Runtime"):
        agrees, verdict = _check(arguments, session, feed, outputs)
    say()
    for line in verdict:
        say(line)
    return 0 if agrees else 1


def _preview(array: Array) -> str:
    items = [f"{float(x):.4g}" if "float" in array.dtype.name else str(x) for x in array.flat[:4]]
    return ", ".join([*items, "..."] if array.size > len(items) else items)


def _errors(
    arguments: argparse.Namespace, session: InferenceSession, feed: dict[str, Any], values: dict[str, Any]
) -> dict[str, float]:
    """The relative error of each of symfuse's values."""
    declared = {output.name for output in session.get_outputs()}
    inner = [name for name in values if name not in declared]
    model = protobuf.with_outputs(Path(arguments.model).read_bytes(), inner) if inner else None
    wanted = open_onnxruntime(arguments, model)(list(values), feed)
    return {name: _error(got, want) for (name, got), want in zip(values.items(), wanted, strict=True)}


def _error(got: Any, want: Any) -> float:
    if isinstance(got, np.ndarray) and isinstance(want, np.ndarray):
        return relative_error(got, want)
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        return max(map(_error, got, want), default=0.0)
    return 0.0 if got is None and want is None else float("inf")


def _default_tolerance(session: InferenceSession) -> float:
    types = {text.partition("[")[0] for node in session._graph.nodes() for text in node["output_types"]}
    return 1e-2 if any(is_float(name) for name in types - {"float32", "float64"}) else 1e-4


def _check(
    arguments: argparse.Namespace, session: InferenceSession, feed: dict[str, Any], outputs: dict[str, Any]
) -> tuple[bool, list[str]]:
    tolerance = _default_tolerance(session) if arguments.tolerance is None else arguments.tolerance
    errors = _errors(arguments, session, feed, outputs)
    differing = [name for name, relative in errors.items() if relative > tolerance]
    if not differing:
        return True, [f"Agrees with ONNX Runtime: the largest relative error is {max(errors.values(), default=0):.1e}."]
    verdict = [f"'{name}' differs from ONNX Runtime's: relative error {errors[name]:.1e}." for name in differing]

    producers = {name: node for node in session._graph.nodes() for name in node["outputs"] if name}
    try:
        values = dict(zip(producers, session.run(list(producers), feed), strict=True))
        errors = _errors(arguments, session, feed, values)
    except Error as failure:
        return False, [*verdict, f"The intermediate values could not be compared: {failure}"]
    first = next((name for name, relative in errors.items() if relative > tolerance), None)
    if first is None:
        return False, [*verdict, "No value differs when all are fetched, which changes the fusion in both engines."]
    source = f"{producers[first]['op_type']} node '{producers[first]['name']}'"
    return False, [*verdict, f"The first value that differs is '{first}', of the {source}: {errors[first]:.1e}."]
