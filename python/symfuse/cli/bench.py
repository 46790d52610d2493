"""`symfuse bench`"""

import argparse
import json
import time
from typing import Any

import numpy as np

from symfuse import Error, InferenceSession
from symfuse._errors import warn
from symfuse._trace import Trace
from symfuse.cli.engines import describe, has_onnxruntime, latencies, open_onnxruntime, open_session, step_times
from symfuse.cli.explain import kernel_totals, operators_text
from symfuse.cli.feeds import FeedPlan
from symfuse.cli.files import replacing, tensors
from symfuse.cli.terminal import duration, say, table, working

_PERCENTILES = (50, 90, 99)
_KERNELS_SHOWN = 15
_TRACED_RUNS = 5


def main(arguments: argparse.Namespace) -> int:
    session = open_session(arguments)
    plan = FeedPlan(session, arguments)
    feed = plan.feed()
    figures = _measure(arguments, session, feed)
    if arguments.trace:
        trace = Trace(session.get_providers()[0])
        for _ in range(_TRACED_RUNS):
            trace.run(session._graph, None, feed)
        with replacing(arguments.trace) as file:
            file.write(trace.to_json().encode())
    if arguments.json == "-":
        print(json.dumps(figures, indent=2))
        return 0
    if arguments.json:
        with replacing(arguments.json) as file:
            file.write(json.dumps(figures, indent=2).encode())
    if note := plan.note():
        say(note)
    _show(figures)
    return 0


def _statistics(times: list[float]) -> dict[str, float]:
    percentiles = {f"p{rank}_seconds": float(np.percentile(times, rank)) for rank in _PERCENTILES}
    return {"runs": len(times), "min_seconds": min(times), **percentiles}


def _measure(arguments: argparse.Namespace, session: InferenceSession, feed: dict[str, Any]) -> dict[str, Any]:
    with working("Compiling"):
        begin = time.perf_counter()
        session.run(None, feed)
        first_run = time.perf_counter() - begin
    with working("Timing symfuse"):
        engines = {"symfuse": _statistics(latencies(lambda: session.run(None, feed), arguments.seconds))}
        steps = step_times(session, feed)
    # Second, since its threads go on spinning after a run.
    if has_onnxruntime():
        try:
            with working("Timing ONNX Runtime"):
                run = open_onnxruntime(arguments)
                engines["onnxruntime"] = _statistics(latencies(lambda: run(None, feed), arguments.seconds))
        except Error as failure:
            warn(str(failure))
    op_types = {node["name"]: node["op_type"] for node in session._graph.nodes()}
    return {
        "model": arguments.model,
        "inputs": {name: describe(array) for name, array in tensors(feed)},
        "provider": session.get_providers()[0],
        "threads": arguments.threads,
        "first_run_seconds": first_run,
        "engines": engines,
        "kernels": [
            {
                "name": step.name,
                "seconds": seconds,
                "calls": calls,
                "nodes": step.nodes,
                "operators": operators_text(step.nodes, op_types),
            }
            for step, seconds, calls in steps
        ],
    }


def _show(figures: dict[str, Any]) -> None:
    say(f"Inputs: {', '.join(f'{name} {text}' for name, text in figures['inputs'].items())}")
    say(f"Provider: {figures['provider']}")
    say(f"First run, with compiling: {duration(figures['first_run_seconds'])}")
    say()
    engines = figures["engines"]
    columns = ["min", *(f"p{rank}" for rank in _PERCENTILES)]
    table(
        ["engine", ">runs", *(f">{column}" for column in columns)],
        [(name, row["runs"], *(duration(row[f"{c}_seconds"]) for c in columns)) for name, row in engines.items()],
    )
    if "onnxruntime" in engines:
        ratio = engines["onnxruntime"]["p50_seconds"] / engines["symfuse"]["p50_seconds"]
        say()
        say(f"At the median, symfuse has {ratio:.2f} times the speed of ONNX Runtime on the CPU.")
    kernels = kernel_totals(figures["kernels"])
    total = sum(kernel["seconds"] for kernel in kernels) or 1
    shown, rest = kernels[:_KERNELS_SHOWN], kernels[_KERNELS_SHOWN:]
    if rest:
        sums = {key: sum(kernel[key] for kernel in rest) for key in ("seconds", "calls")}
        shown.append({"name": f"{len(rest)} more", "operators": "", **sums})
    say()
    table(
        ["kernel", ">calls", ">time", ">share", "operators"],
        [
            (row["name"], row["calls"], duration(row["seconds"]), f"{row['seconds'] / total:.1%}", row["operators"])
            for row in shown
        ],
    )
