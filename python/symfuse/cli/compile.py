"""`symfuse compile`"""

import argparse
import time

from symfuse import _native
from symfuse._errors import InvalidArgumentError, error
from symfuse.cli.engines import given_options, open_session
from symfuse.cli.feeds import FeedPlan
from symfuse.cli.terminal import counted, duration, say, working


def main(arguments: argparse.Namespace) -> int:
    directory = _native.cache_directory(given_options(arguments))
    if not directory:
        raise InvalidArgumentError("the disk cache is off, so there is nothing to fill; give --cache-dir")
    begin = time.perf_counter()
    session = open_session(arguments)
    plan = FeedPlan(session, arguments)
    if arguments.shape and not plan.given:
        shapes = [plan.shape(name) for name in plan.inputs]
        hints = [
            f"{index}:{[1 if size is None else size for size in shape]}"
            for index, (shape, declared) in enumerate(zip(shapes, plan.inputs.values(), strict=True))
            if shape is not None and not declared["sequence"]
        ]
        session = open_session(arguments, None, **{"ge.inputHintShape": ";".join(hints)})
    with working("Compiling"):
        session.compile(plan.feed() if plan.given else None)
    summary = session.summary()
    if summary["kernels_built"] and _native.cache_contents(directory, False)[0] < summary["kernels_built"]:
        raise error("NOT_FOUND", f"the cache '{directory}' could not be written")
    say(
        f"Compiled {counted(summary['execution_points'], 'execution point')} in {duration(time.perf_counter() - begin)}"
        f": {counted(summary['kernels_built'], 'kernel')} built, {summary['kernels_from_cache']} already in {directory}"
    )
    outputs = zip(session.get_outputs(), summary["output_shapes"], strict=True)
    if not plan.given and any(shape is None and "map(" not in output.type for output, shape in outputs):
        say("Some shapes are known only in mid-run. To compile what follows them too, give real inputs with --input.")
    return 0
