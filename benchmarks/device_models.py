"""Times a whole model on a GPU, at a size that changes with each call, beside torch.compile and eager PyTorch.

symfuse runs twice: with its defaults, and with the options that are off by default.
"""

import argparse
import copy
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import symfuse
from benchmarks import exports
from benchmarks.device import Card, add_arguments, print_heading, results
from benchmarks.workloads import Workload, image, text

ALL_OPTIONS = {"cuda_graphs": "any_size", "cuda_tensor_cores": "true", "cudnn": "true"}
TOLERANCES = {"float32": 1e-4, "float16": 2e-2}
WARM_ROUNDS = 4  # for compiling, and for recording graphs
ROUNDS = 50

MODELS = {
    "bert_base": text("bert", [(1, 12), (1, 128), (8, 61), (1, 384), (32, 128), (8, 509)]),
    "resnet50": image("resnet", [(1,), (4,), (7,), (32,), (64,)]),
}
SMALL_MODELS = {
    "bert_base": text(
        "bert", [(2, 12), (3, 9)], num_hidden_layers=1, hidden_size=24, intermediate_size=48, num_attention_heads=2
    ),
    "resnet50": image("resnet", [(2,), (3,)], embedding_size=8, hidden_sizes=[16], depths=[1]),
}


def inputs_at(workload: Workload, size: tuple[int, ...], dtype: torch.dtype, device: str = "cpu") -> tuple[Tensor, ...]:
    return tuple(x.to(device, dtype if x.is_floating_point() else x.dtype) for x in workload.inputs(*size))


def export(workload: Workload, dtype: torch.dtype, path: Path) -> Any:
    """Gives the module that it wrote, whose weights are random."""
    torch.manual_seed(0)
    module = workload.module().eval().requires_grad_(False).to(dtype)
    exports.write_model(workload, module, inputs_at(workload, workload.example, dtype), path)
    return module


def time_in_turn(card: Card, calls: list[list[Callable[[], Any]]], rounds: int) -> list[list[float]]:
    """By engine and size, the median time. In each round, each engine goes through all sizes."""

    def once(call: Callable[[], Any]) -> float:
        began = time.perf_counter()
        card.finished(call)()
        return time.perf_counter() - began

    times = [[[once(call) for call in engine] for engine in calls] for _ in range(WARM_ROUNDS + rounds)]
    by_engine = zip(*times[WARM_ROUNDS:], strict=True)
    return [[statistics.median(each) for each in zip(*engine, strict=True)] for engine in by_engine]


def measure(card: Card, arguments: argparse.Namespace, path: Path) -> None:
    workload = (SMALL_MODELS if arguments.small else MODELS)[arguments.model]
    dtype = getattr(torch, arguments.dtype)
    module = export(workload, dtype, path).to(card.for_torch, memory_format=torch.channels_last)
    exact = copy.deepcopy(module).float()
    inputs = [inputs_at(workload, size, dtype, card.for_torch) for size in workload.sizes]
    calls: dict[str, list[Callable[[], Any]]] = {}
    for engine, options in {"symfuse": {}, "with all options": ALL_OPTIONS}.items():
        session = symfuse.Session(options, card.device)
        session.add_graph(0, path)
        calls[engine] = [functools.partial(session.run_graph, 0, card.feeds(each)) for each in inputs]
        for size, call, each in zip(workload.sizes, calls[engine], inputs, strict=True):
            wanted = results(exact, tuple(x.float() if x.is_floating_point() else x for x in each))
            card.check(call(), wanted, f"{engine} at {size}", TOLERANCES[arguments.dtype])
    peers = {"eager": module} | ({} if arguments.eager_only else {"torch.compile": torch.compile(module, dynamic=True)})
    calls |= {engine: [functools.partial(peer, *each) for each in inputs] for engine, peer in peers.items()}

    print(f"{arguments.model} in {arguments.dtype} on {card.name}, torch {torch.__version__}\n")
    print_heading("Size", *(f"{engine}, µs" for engine in calls), "Ratio", "With all options")
    ratios = []
    by_engine = time_in_turn(card, list(calls.values()), 1 if arguments.small else ROUNDS)
    for size, *times in zip(workload.sizes, *by_engine, strict=True):
        ratios.append([min(times[2:]) / ours for ours in times[:2]])
        cells = [*(f"{each * 1e6:.0f}" for each in times), *(f"{ratio:.2f}" for ratio in ratios[-1])]
        print(f"| {size} | {' | '.join(cells)} |")
    plain, best = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric mean over the faster peer: {plain:.2f}, and {best:.2f} with all options")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device_models", description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("dtype", choices=TOLERANCES)
    add_arguments(parser)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # as symfuse's default
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as folder:
        measure(Card(arguments.device), arguments, Path(folder) / "model.onnx")
    return 0


if __name__ == "__main__":
    sys.exit(main())
