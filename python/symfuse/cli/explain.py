"""`symfuse explain`"""

import argparse
import collections
import importlib.resources
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from symfuse import InferenceSession
from symfuse.cli.engines import describe, open_session, step_times
from symfuse.cli.feeds import FeedPlan
from symfuse.cli.files import replacing, tensors
from symfuse.cli.terminal import counted, duration, say, table, working

# These read only their input's shape, so no data flows through them.
_SHAPE_READERS = ("Shape", "Size")
# A model whose products all end so has nothing to say about them.
_PLAIN_PRODUCT = "neither operand is quantized"


def operators_text(names: Sequence[str], op_types: Mapping[str, str]) -> str:
    """Such as "MatMul, Add x2". A node of a nested graph appears by its name."""
    counts = collections.Counter(op_types.get(name, name) for name in names)
    return ", ".join(text if count == 1 else f"{text} x{count}" for text, count in counts.items())


def kernel_totals(steps: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The time, calls and step indices of each kernel, the slowest first."""
    totals: dict[tuple[str, str], dict[str, Any]] = {}  # Equal layers share a kernel; execution points reuse names.
    for index, step in enumerate(steps):
        name, operators = step["name"], step["operators"]
        total = totals.setdefault((name, operators), {"name": name, "operators": operators, "steps": []})
        total["steps"].append(index)
    for total in totals.values():
        total.update({key: sum(steps[index][key] for index in total["steps"]) for key in ("seconds", "calls")})
    return sorted(totals.values(), key=lambda total: -total["seconds"])


def main(arguments: argparse.Namespace) -> int:
    session = open_session(arguments)
    plan = FeedPlan(session, arguments)
    with working("Compiling and profiling"):
        report = _report(arguments, session, plan.feed())
    report.update(note=plan.note(), totals=kernel_totals(report["kernels"]))
    if not arguments.html:
        _show(report)
        return 0
    # The page puts these strings in text nodes only. Without "<" none can end the script element that holds them.
    data = json.dumps(report).replace("<", "\\u003c")
    page = importlib.resources.files(__package__).joinpath("explain.html").read_text("utf-8")
    with replacing(arguments.html) as file:
        file.write(page.replace("{{report}}", data).encode())
    say(f"{_headline(report)} Wrote {arguments.html}")
    if report["note"]:
        say(report["note"])
    return 0


def _sources(nodes: list[dict[str, Any]], groups: list[list[str]]) -> list[list[int]]:
    """For each step, the earlier ones whose results it reads, perhaps through nodes that need no kernel."""
    steps_of = collections.defaultdict(list)
    for index, group in enumerate(groups):
        for name in group:
            steps_of[name].append(index)
    sources: list[set[int]] = [set() for _ in groups]
    writers: dict[str, set[int]] = {}
    for node in nodes:
        read = {step for value in node["inputs"] for step in writers.get(value, ())}
        own = steps_of[node["name"]]
        for step in own:
            # Of an input that is computed again in this very step, the other copies are not read.
            outside = [found for value in node["inputs"] if step not in (found := writers.get(value, set()))]
            sources[step].update(other for found in outside for other in found if other < step)
        written = set() if node["op_type"] in _SHAPE_READERS else set(own) or read
        writers.update(dict.fromkeys(node["outputs"], written))
    return [sorted(found) for found in sources]


def _report(arguments: argparse.Namespace, session: InferenceSession, feed: dict[str, Any]) -> dict[str, Any]:
    steps = step_times(session, feed)
    summary, nodes = session.summary(), session._graph.nodes()
    op_types = {node["name"]: node["op_type"] for node in nodes}
    fed = {name: describe(array) for name, array in tensors(feed)}
    sources = _sources(nodes, [step.nodes for step, _, _ in steps])
    texts: dict[str, int] = {}  # Equal kernels share their code.
    return {
        "model": os.path.basename(arguments.model),
        "summary": summary,
        "nodes": nodes,
        "inputs": [
            {"name": value.name, "shape": ["?" if size is None else str(size) for size in value.shape]}
            | {"now": fed.get(value.name, "")}
            for value in session.get_inputs()
        ],
        "outputs": [
            {"name": value.name, "shape": shape, "now": "" if hint is None else str(hint)}
            for value, shape, hint in itertools.zip_longest(
                session.get_outputs(), summary["output_shapes"], summary["output_shape_hints"]
            )
        ],
        "kernels": [
            {
                "name": step.name,
                "nodes": step.nodes,
                "operators": operators_text(step.nodes, op_types),
                "refusals": step.refusals,
                "products": step.products,
                "schedule": step.schedule,
                "seconds": seconds,
                "calls": calls,
                "sources": reads,
                "script": texts.setdefault(step.script() if arguments.html else "", len(texts)),
                "code": texts.setdefault(step.code() if arguments.html else "", len(texts)),
            }
            for (step, seconds, calls), reads in zip(steps, sources, strict=True)
        ],
        "texts": list(texts),
    }


def _headline(report: dict[str, Any]) -> str:
    summary = report["summary"]
    return (
        f"{counted(len(report['nodes']), 'operator')} became {counted(summary['kernels'], 'kernel')}, "
        f"in {counted(summary['execution_points'], 'execution point')} ({summary['mode']})."
    )


def _show(report: dict[str, Any]) -> None:
    say(_headline(report))
    if report["note"]:
        say(report["note"])
    say()
    table(
        ["", "name", "shape", "in this run"],
        [
            (kind, value["name"], "known at run time" if shape is None else f"[{', '.join(shape)}]", value["now"])
            for kind in ("input", "output")
            for value in report[f"{kind}s"]
            for shape in [value["shape"]]
        ],
    )
    say()
    steps = list(enumerate(report["kernels"], 1))
    table(
        [">step", "kernel", ">time", "operators"],
        [(number, kernel["name"], duration(kernel["seconds"]), kernel["operators"]) for number, kernel in steps],
    )
    if len(report["totals"]) < len(steps):
        say()
        table(
            ["kernel", ">calls", ">total time", "operators"],
            [(row["name"], row["calls"], duration(row["seconds"]), row["operators"]) for row in report["totals"]],
        )
    refusals = [f"step {number}: {reason}" for number, kernel in steps for reason in kernel["refusals"]]
    summary = report["summary"]
    sections = {"Symbols": summary["symbols"], "Guards": summary["guards"], "Refused fusions": refusals}
    products = [f"step {number}: {product}" for number, kernel in steps for product in kernel["products"]]
    if not all(product.endswith(_PLAIN_PRODUCT) for product in products):
        sections["Products"] = products
    for heading, lines in sections.items():
        say()
        say(f"{heading}:" if lines else f"{heading}: none")
        for line in lines:
            say(f"  {line}")
