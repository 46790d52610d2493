"""Times the fusion workloads on tensors that stay on a GPU, beside torch.compile and eager PyTorch."""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

import symfuse
from benchmarks import exports
from benchmarks.peers import median_seconds, relative_error
from benchmarks.workloads import WORKLOADS

TOLERANCE = 1e-3


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Each call waits for the device, as a run of symfuse does."""

    def call() -> None:
        function(*arguments)
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    for _ in range(3):
        call()
    return median_seconds(call)


def main() -> int:
    fusion = [name for name, workload in WORKLOADS.items() if workload.suite == "fusion"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("only", nargs="*", default=fusion, help="workloads (default: the fusion suite)")
    parser.add_argument("--device", choices=["cuda", "opencl"], default="cuda", help="with opencl, peers use the CPU")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    place = "cuda" if arguments.device == "cuda" else "cpu"
    torch.set_grad_enabled(False)

    source = torch.zeros(1 << (28 if place == "cuda" else 24), device=place)
    bandwidth = 2 * source.nbytes / seconds(torch.empty_like(source).copy_, source)
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s\n")
    print("| Workload | Size | symfuse, µs | Faster peer, µs | Ratio | Of copy bandwidth |\n" + "|---" * 6 + "|")
    session, ratios = symfuse.Session(device=arguments.device), []
    for graph, name in enumerate(arguments.only):
        folder, module = exports.folder_of(name), exports.build(name).to(place)
        peers = [module] if arguments.eager_only else [module, torch.compile(module, dynamic=True)]
        session.add_graph(graph, folder / "model.onnx")
        for run in exports.load_runs(folder):
            tensors = [torch.from_numpy(array).to(place) for array in run.inputs]
            feeds = tensors if place == "cuda" else [symfuse.DeviceArray(x, arguments.device) for x in run.inputs]
            error = relative_error([output.numpy() for output in session.run_graph(graph, feeds)], run.outputs)
            if not error < TOLERANCE:
                raise SystemExit(f"{name} at {run.size} is wrong, by {error:.1e}")
            ours, theirs = seconds(session.run_graph, graph, feeds), min(seconds(peer, *tensors) for peer in peers)
            share = sum(array.nbytes for array in run.inputs + run.outputs) / ours / bandwidth
            ratios.append(theirs / ours)
            print(f"| {name} | {run.size} | {ours * 1e6:.1f} | {theirs * 1e6:.1f} | {ratios[-1]:.2f} | {share:.0%} |")
        session.remove_graph(graph)
    print(f"\nGeometric mean over the faster peer: {statistics.geometric_mean(ratios):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
