"""How well the cost model picks among the cases of one kernel, from one long row to many short ones."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from symfuse import loop

ELEMENTS = 1 << 22
TOLERANCE = 1.15
ROUNDS = 9


@dataclass(frozen=True)
class Point:
    kernel: str
    shape: tuple[int, int]
    chosen: str
    seconds: dict[str, float]

    @property
    def slowdown(self) -> float:
        return self.seconds[self.chosen] / min(self.seconds.values())


def reduction(kind: str, axis: int) -> loop.HintGraph:
    graph = loop.HintGraph(f"{kind} along axis {axis}")
    n, m = graph.create_size("n"), graph.create_size("m")
    axes = [graph.create_axis("i", n), graph.create_axis("j", m)]
    x = graph.load(graph.data("x", "float32"), axis=axes, strides=[m, 1])
    over = [axes[axis]]
    if kind == "sum":
        graph.output("y", graph.store(graph.reduce("sum", x, over=over), axis=[axes[1 - axis]], strides=[1]))
    else:
        weights = graph.apply("exp", graph.apply("sub", x, graph.reduce("max", x, over=over)))
        shares = graph.apply("div", weights, graph.reduce("sum", weights, over=over))
        graph.output("y", graph.store(shares, axis=axes, strides=[m, 1]))
    return graph


def seconds_for(call: Callable[[], object]) -> float:
    call()
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def sweep(threads: int, step: int = 1) -> Iterator[Point]:
    """Each kernel is compiled once. Cases take turns, so that drift of the machine falls on all alike."""
    values = np.random.default_rng(0).standard_normal(ELEMENTS, np.float32)
    for kind, axis in ("sum", 1), ("sum", 0), ("softmax", 1), ("softmax", 0):
        graph = reduction(kind, axis)
        kernel = loop.compile(graph, {"intra_op_num_threads": str(threads)})
        for power in range(0, ELEMENTS.bit_length(), step):
            n, m = 1 << power, ELEMENTS >> power
            times: dict[str, list[float]] = {case.name: [] for case in kernel.cases}
            for _ in range(ROUNDS):
                for name, samples in times.items():
                    # One that is far behind cannot be the best, and would take most of the time.
                    if samples and min(samples) > 3 * min(min(other) for other in times.values()):
                        continue
                    kernel.force_case(name)
                    samples.append(seconds_for(lambda: kernel(values, n=n, m=m)))  # noqa: B023
            kernel.force_case(None)
            medians = {name: statistics.median(samples) for name, samples in times.items()}
            yield Point(graph.name, (n, m), kernel.choose_case(n=n, m=m).name, medians)


def share_within_tolerance(points: list[Point]) -> float:
    return sum(point.slowdown <= TOLERANCE for point in points) / len(points)
