"""What matters to a server beyond latency at one shape."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks import engines, exports, peers, schedule_cases


def alternate(calls: list[engines.Call], rounds: int = 9) -> list[float]:
    """The median time of each call. The pause lets the threads of the one before stop spinning."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            time.sleep(0.05)
            times.append(peers.median_seconds(call))
    return [statistics.median(times) for times in samples]


def tokens(batch: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(5, 1000, (batch, length))


def new_shapes(threads: int) -> float:
    """MiniLM's time at shapes that it has never seen, over its time when each of them comes again."""
    session = engines.open_session("symfuse", exports.folder_of("minilm") / "model.onnx", threads)
    shapes = np.random.default_rng(0).permutation([(batch, length) for batch in (1, 2) for length in range(4, 64)])
    first = again = 0.0
    for number, shape in enumerate(shapes):
        feed = engines.feed_of([tokens(*shape), np.ones(shape, np.int64)])
        began = time.perf_counter()
        session.run(None, feed)
        between = time.perf_counter()
        session.run(None, feed)
        if number > 0:
            first, again = first + between - began, again + time.perf_counter() - between
    return first / again


def two_threads(_: int) -> float:
    """BERT's time at 128 tokens on one thread, over that on two."""
    model = exports.folder_of("bert_base") / "model.onnx"
    inputs = [tokens(1, 128), np.ones((1, 128), np.int64)]
    one, two = alternate([engines.start_session("symfuse", model, count)(inputs) for count in (1, 2)])
    return one / two


def idle_share(threads: int) -> float:
    """The share of a core that a session uses in the two seconds after a run."""
    session = engines.open_session("symfuse", exports.folder_of("minilm") / "model.onnx", threads)
    time.sleep(1)
    session.run(None, engines.feed_of([tokens(1, 128), np.ones((1, 128), np.int64)]))
    used, began = time.process_time(), time.perf_counter()
    time.sleep(2)
    return (time.process_time() - used) / (time.perf_counter() - began)


def case_choice(threads: int) -> float:
    """The share of sizes at which the chosen case is within 15% of the best."""
    return schedule_cases.share_within_tolerance(list(schedule_cases.sweep(threads)))


MEASURES: dict[str, Callable[[int], object]] = {
    measure.__name__: measure for measure in (new_shapes, two_threads, idle_share, case_choice)
}
