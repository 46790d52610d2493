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


class Card:
    """Where the tensors stay. Beside OpenCL, PyTorch runs on the CPU, which serves only to try a benchmark out."""

    def __init__(self, device: str) -> None:
        self.device, self.is_cuda = device, device == "cuda"
        self.for_torch = "cuda" if self.is_cuda else "cpu"
        self.name = torch.cuda.get_device_name() if self.is_cuda else "OpenCL beside the CPU"

    def feeds(self, inputs: tuple[Tensor, ...]) -> list[Any]:
        return list(inputs) if self.is_cuda else [symfuse.DeviceArray(tensor, self.device) for tensor in inputs]

    def finished(self, call: Callable[[], Any]) -> Callable[[], Any]:
        return (lambda: (call(), torch.cuda.synchronize())) if self.is_cuda else call

    def seconds(self, *calls: Callable[[], Any]) -> list[float]:
        """The calls take turns. Each is timed until the device has finished it."""
        rounds = [[median_seconds(self.finished(call), SECONDS_PER_ROUND) for call in calls] for _ in range(ROUNDS)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]

    def check(self, outputs: list[Any], wanted: tuple[Tensor, ...], what: str, tolerance: float = TOLERANCE) -> None:
        for output, want in zip(outputs, wanted, strict=True):
            got = torch.from_dlpack(output if self.is_cuda else output.numpy()).float()
            error = float((got - want).norm() / want.float().norm()) if got.shape == want.shape else math.inf
            if not error < tolerance:
                raise SystemExit(f"{what} is wrong, by {error:.1e}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    parser.add_argument("--device", choices=["cuda", "opencl"], default="cuda")
    parser.add_argument("--small", action="store_true", help="only try the benchmark out, on little data")


def print_heading(*columns: str) -> None:
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def results(module: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    outputs = module(*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def cases(
    card: Card, name: str, module: Any, is_small: bool
) -> Iterator[tuple[tuple[int, ...], tuple[Tensor, ...], int]]:
    """Size, inputs and bytes in and out: at the workload's sizes, and with the last grown to fill the card."""
    workload = WORKLOADS[name]

    def case(size: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[Tensor, ...], int]:
        with torch.device(card.for_torch):
            inputs = workload.inputs(*size)
        return size, inputs, sum(tensor.nbytes for tensor in inputs + results(module, inputs))

    for size in workload.sizes[: 1 if is_small else None]:
        yield (last := case(size))
    if workload.suite == "fusion":
        yield case((size[0] * (2 if is_small else math.ceil(FILLING_BYTES / last[2])), *size[1:]))


def measure(card: Card, name: str, bandwidth: float, arguments: argparse.Namespace) -> tuple[list[float], float]:
    """Prints a row for each size. Gives the ratios, and the share of copy bandwidth at the largest."""
    session, module = symfuse.Session(device=card.device), exports.build(name).to(card.for_torch)
    session.add_graph(0, exports.folder_of(name) / "model.onnx")
    torch.compiler.reset()
    peers = [module] if arguments.eager_only else [module, torch.compile(module, dynamic=True)]
    ratios = []
    for size, inputs, moved in cases(card, name, module, arguments.small):
        feeds = card.feeds(inputs)
        card.check(session.run_graph(0, feeds), results(module, inputs), f"{name} at {size}")
        calls = [lambda peer=peer, inputs=inputs: peer(*inputs) for peer in peers]
        ours, *theirs = card.seconds(lambda feeds=feeds: session.run_graph(0, feeds), *calls)
        ratios.append(min(theirs) / ours)
        share = moved / ours / bandwidth
        times = " | ".join(f"{time * 1e6:.1f}" for time in (ours, *theirs))
        print(f"| {name} | {size} | {times} | {ratios[-1]:.2f} | {share:.0%} |", flush=True)
    return ratios, share


def main() -> int:
    fusion = [name for name, workload in WORKLOADS.items() if workload.suite == "fusion"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("only", nargs="*", default=fusion, help="workloads (default: the fusion suite)")
    add_arguments(parser)
    arguments = parser.parse_args()
    card = Card(arguments.device)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False

    source = torch.rand(FILLING_BYTES // (1024 if arguments.small else 8), device=card.for_torch)
    copy = torch.empty_like(source)
    bandwidth = 2 * source.nbytes / card.seconds(lambda: copy.copy_(source))[0]
    print(f"{card.name}, torch {torch.__version__}: a copy moves {bandwidth / 1e9:.0f} GB/s\n")
    engines = ["symfuse", "eager"] + ([] if arguments.eager_only else ["torch.compile"])
    print_heading("Workload", "Size", *(f"{engine}, µs" for engine in engines), "Ratio", "Of copy bandwidth")
    measured = [measure(card, name, bandwidth, arguments) for name in arguments.only]
    ratio = statistics.geometric_mean(ratio for ratios, _ in measured for ratio in ratios)
    largest = statistics.geometric_mean(ratios[-1] for ratios, _ in measured)
    print(f"\nGeometric mean over the faster peer: {ratio:.2f}, and {largest:.2f} at the largest sizes alone")
    print(f"Median share of copy bandwidth at the largest sizes: {statistics.median(s for _, s in measured):.0%}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
