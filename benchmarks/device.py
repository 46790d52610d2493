"""Times the fusion workloads on tensors that stay on a GPU, beside torch.compile and eager PyTorch."""

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import symfuse
from benchmarks import exports
from benchmarks.peers import ROUNDS, median_seconds
from benchmarks.workloads import WORKLOADS

TOLERANCE = 1e-4
SECONDS_PER_ROUND = 0.02
FILLING_BYTES = 1 << 30  # far beyond the card's cache, and long beside a launch


def seconds(*calls: Callable[[], Any]) -> list[float]:
    """The calls take turns. Each is timed until the device has finished it."""

    def finished(call: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: (call(), torch.cuda.synchronize())

    rounds = [[median_seconds(finished(call), SECONDS_PER_ROUND) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def results(module: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    outputs = module(*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def cases(name: str, module: Any) -> Iterator[tuple[tuple[int, ...], tuple[Tensor, ...], int]]:
    """Size, inputs and bytes in and out: at the workload's sizes, and with the last grown to fill the card."""
    workload = WORKLOADS[name]

    def case(size: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[Tensor, ...], int]:
        with torch.device("cuda"):
            inputs = workload.inputs(*size)
        return size, inputs, sum(tensor.nbytes for tensor in inputs + results(module, inputs))

    for size in workload.sizes:
        yield (last := case(size))
    if workload.suite == "fusion":
        yield case((size[0] * math.ceil(FILLING_BYTES / last[2]), *size[1:]))


def check(outputs: list[Any], wanted: tuple[Tensor, ...], what: str) -> None:
    for output, want in zip(outputs, wanted, strict=True):
        got = torch.from_dlpack(output)
        error = float((got - want).norm() / want.norm()) if got.shape == want.shape else math.inf
        if not error < TOLERANCE:
            raise SystemExit(f"{what} is wrong, by {error:.1e}")


def measure(name: str, bandwidth: float, compiled: bool) -> tuple[list[float], float]:
    """Prints a row for each size. Gives the ratios, and the share of copy bandwidth at the largest."""
    session, module = symfuse.Session(device="cuda"), exports.build(name).cuda()
    session.add_graph(0, exports.folder_of(name) / "model.onnx")
    torch.compiler.reset()
    peers = [module, torch.compile(module, dynamic=True)] if compiled else [module]
    ratios = []
    for size, inputs, moved in cases(name, module):
        feeds = list(inputs)
        check(session.run_graph(0, feeds), results(module, inputs), f"{name} at {size}")
        calls = [lambda peer=peer, inputs=inputs: peer(*inputs) for peer in peers]
        ours, *theirs = seconds(lambda feeds=feeds: session.run_graph(0, feeds), *calls)
        ratios.append(min(theirs) / ours)
        share = moved / ours / bandwidth
        times = " | ".join(f"{time * 1e6:.1f}" for time in (ours, *theirs))
        print(f"| {name} | {size} | {times} | {ratios[-1]:.2f} | {share:.0%} |", flush=True)
    return ratios, share


def main() -> int:
    fusion = [name for name, workload in WORKLOADS.items() if workload.suite == "fusion"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("only", nargs="*", default=fusion, help="workloads (default: the fusion suite)")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False

    source = torch.rand(FILLING_BYTES // 8, device="cuda")
    copy = torch.empty_like(source)
    bandwidth = 2 * source.nbytes / seconds(lambda: copy.copy_(source))[0]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: a copy moves {bandwidth / 1e9:.0f} GB/s\n")
    engines = ["symfuse", "eager"] + ([] if arguments.eager_only else ["torch.compile"])
    columns = ["Workload", "Size", *(f"{engine}, µs" for engine in engines), "Ratio", "Of copy bandwidth"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    measured = [measure(name, bandwidth, not arguments.eager_only) for name in arguments.only]
    ratio = statistics.geometric_mean(ratio for ratios, _ in measured for ratio in ratios)
    largest = statistics.geometric_mean(ratios[-1] for ratios, _ in measured)
    print(f"\nGeometric mean over the faster peer: {ratio:.2f}, and {largest:.2f} at the largest sizes alone")
    print(f"Median share of copy bandwidth at the largest sizes: {statistics.median(s for _, s in measured):.0%}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
