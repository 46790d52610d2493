"""`symfuse compile`"""

import argparse
import contextlib
import glob
import os
import time

from symfuse import _native
from symfuse._errors import InvalidArgumentError, error
from symfuse.cli.engines import given_options, open_session
from symfuse.cli.feeds import FeedPlan
from symfuse.cli.terminal import counted, duration, say, working


def _let_others_read(directory: str) -> None:
    """The service that uses the cache seldom runs as the user who built its container."""
    kernels = os.path.join(directory, "kernels")
    modes = {kernels: 0o755} | dict.fromkeys(glob.glob(os.path.join(glob.escape(kernels), "*.entry")), 0o644)
    for path, mode in modes.items():
        with contextlib.suppress(FileNotFoundError):  # Another process may be trimming the cache.
            status = os.lstat(path)
            # What a stranger could have written stays as it is, and so stays refused. That includes links.
            if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
                os.chmod(path, mode)


def main(arguments: argparse.Namespace) -> int:
    directory = _native.cache_directory(given_options(arguments))
    if not directory:
        raise InvalidArgumentError("the disk cache is off, so there is nothing to fill; give --cache-dir")
    with contextlib.suppress(OSError):  # It is reported below. The core would make the folder private.
        os.makedirs(directory, 0o755, exist_ok=True)
    instruction_sets = arguments.instruction_set or [given_options(arguments).get("instruction_set", "native")]
    arguments.option = [("cache_instruction_sets", ",".join(instruction_sets)), *arguments.option]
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
    _let_others_read(directory)
    say(
        f"Compiled {counted(summary['execution_points'], 'execution point')} in {duration(time.perf_counter() - begin)}"
        f": {counted(summary['kernels_built'], 'kernel')} built, {summary['kernels_from_cache']} already in {directory}"
    )
    outputs = zip(session.get_outputs(), summary["output_shapes"], strict=True)
    if not plan.given and any(shape is None and "map(" not in output.type for output, shape in outputs):
        say("Some shapes are known only in mid-run. To compile what follows them too, give real inputs with --input.")
    return 0
