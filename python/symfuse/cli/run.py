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
from symfuse.cli.files import check_destination, tensors, write_arrays
from symfuse.cli.terminal import counted, say, table, working


def main(arguments: argparse.Namespace) -> int:
    if arguments.check and not has_onnxruntime():
        raise error("NOT_FOUND", "--check needs ONNX Runtime: pip install onnxruntime")
    session = open_session(arguments)
    if arguments.check and session.get_providers()[0] != arguments.provider:
        raise error("UNSUPPORTED", f"cannot check {arguments.provider}, which is not available")
    plan = FeedPlan(session, arguments)
    feed = plan.feed()
    names = _fetched_names(arguments, session)
    if arguments.output:
        check_destination(arguments.output, names)
    with working("Compiling and running"):
        outputs = dict(zip(names, session.run(names, feed), strict=True))
    if arguments.output:
        write_arrays(arguments.output, outputs)

    rows = [
        ("input", key, describe(x), f"{_preview(x)} from {plan.origins[name]}" if name in plan.given else "random")
        for name, value in feed.items()
        for key, x in tensors({name: value})
    ]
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


def _fetched_names(arguments: argparse.Namespace, session: InferenceSession) -> list[str]:
    declared = [output.name for output in session.get_outputs()]
    if not arguments.fetch:
        return declared
    known = {*declared, *(name for node in session._graph.nodes() for name in node["inputs"] + node["outputs"])}
    lists = [[text] if text in known else map(str.strip, text.split(",")) for text in arguments.fetch]
    return list(dict.fromkeys(name for names in lists for name in names if name)) or declared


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
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        return relative_error(np.array([got[key] for key in want]), np.array(list(want.values())))
    return 0.0 if got is None and want is None else float("inf")


def _default_tolerance(session: InferenceSession) -> float:
    types = {text.partition("[")[0] for node in session._graph.nodes() for text in node["output_types"]}
    return 1e-2 if any(is_float(name) for name in types - {"float32", "float64"}) else 1e-4


def _agreement(outputs: dict[str, Any], largest_error: float) -> tuple[bool, list[str]]:
    """The verdict where nothing differs. NaN and infinity match whatever computed them, so they prove nothing."""
    arrays = dict(tensors(outputs))
    floats = {name: array for name, array in arrays.items() if array.size and is_float(array.dtype.name)}
    void = [name for name, array in floats.items() if not np.isfinite(array).any()]
    if void:
        return False, [f"Nothing to compare in '{name}': both engines give only NaN or infinity." for name in void]
    verdict = [f"Agrees with ONNX Runtime: the largest relative error is {largest_error:.1e}."]
    for name, array in arrays.items():
        if array.size == 0:
            verdict.append(f"'{name}' is empty in both engines, so only its shape was compared.")
        elif name in floats and (count := array.size - int(np.isfinite(array).sum())):
            verdict.append(
                f"In both engines '{name}' has NaN or infinity in {count} of {counted(array.size, 'element')}."
            )
    return True, verdict


def _check(
    arguments: argparse.Namespace, session: InferenceSession, feed: dict[str, Any], outputs: dict[str, Any]
) -> tuple[bool, list[str]]:
    tolerance = _default_tolerance(session) if arguments.tolerance is None else arguments.tolerance
    errors = _errors(arguments, session, feed, outputs)
    differing = [name for name, relative in errors.items() if relative > tolerance]
    if not differing:
        return _agreement(outputs, max(errors.values(), default=0))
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
