"""`symfuse demo`"""

import argparse
import functools
import statistics
import time

import numpy as np

from symfuse.cli.engines import latencies, open_session, relative_error
from symfuse.cli.terminal import duration, say, table, working
from symfuse.cli.transformer import LAYERS, VOCABULARY, Transformer

_SHAPES = [(1, 1), (1, 7), (1, 32), (1, 128), (2, 50), (3, 19), (4, 64), (8, 33), (4, 200)]
_TOLERANCE = 1e-4


def main(arguments: argparse.Namespace) -> int:
    model = Transformer()
    say(f"A transformer of {LAYERS} layers and {model.operator_count} operators, with a dynamic batch and length.")
    generator = np.random.default_rng(0)
    feeds = [{"tokens": generator.integers(0, VOCABULARY, shape)} for shape in _SHAPES]
    sessions, first_runs = [], []
    for fuse in ("true", "false"):
        with working("Compiling"):
            begin = time.perf_counter()
            sessions.append(open_session(arguments, model.onnx, enable_autofuse=fuse))
            sessions[-1].run(None, feeds[0])
            first_runs.append(duration(time.perf_counter() - begin))

    rows, errors = [], []
    with working(f"Running {len(_SHAPES)} shapes"):
        # The references come after all timing, since NumPy's threads go on spinning after a product.
        times = [
            [statistics.median(latencies(functools.partial(session.run, None, feed), 0.05)) for session in sessions]
            for feed in feeds
        ]
        for (batch, length), feed, (fused, unfused) in zip(_SHAPES, feeds, times, strict=True):
            want = model.expected(feed["tokens"])
            errors.append(max(relative_error(session.run(None, feed)[0], want) for session in sessions))
            speeds = duration(fused), duration(unfused), f"{unfused / fused:.2f}x"
            rows.append((f"{batch} x {length}", *speeds, f"{errors[-1]:.1e}"))
    say()
    table(["batch x length", ">fusion on", ">fusion off", ">speed-up", ">error against NumPy"], rows)

    summaries = [session.summary() for session in sessions]
    keys = ("compilations", "kernels", "kernels_built", "kernels_from_cache")
    totals = [(key.replace("_", " "), *(summary[key] for summary in summaries)) for key in keys]
    say()
    table([f"over all {len(_SHAPES)} shapes", ">fusion on", ">fusion off"], [*totals, ("to first result", *first_runs)])
    if max(errors) > _TOLERANCE:
        say(f"The error is over {_TOLERANCE}. That is a fault in symfuse; please report it.")
        return 1
    return 0
