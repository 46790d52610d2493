"""Each workload as an ONNX file, with inputs and eager PyTorch's or ONNX Runtime's results, made once and kept."""

import hashlib
import inspect
import multiprocessing
import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import engines, model_files

STORE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "symfuse-benchmark"


class Run(NamedTuple):
    size: tuple[int, ...]
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


def build(name: str) -> Any:
    import torch

    from benchmarks.workloads import WORKLOADS

    torch.manual_seed(0)
    return WORKLOADS[name].module().eval().requires_grad_(False)


def write_model(workload: Any, module: Any, example: tuple[Any, ...], path: Path) -> None:
    """Its inputs are named x0, x1 and so on."""
    import torch

    axes: list[Any] = list(workload.dynamic)
    kinds = [parameter.kind for parameter in inspect.signature(module.forward).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        axes[len(kinds) - 1 :] = [tuple(axes[len(kinds) - 1 :])]
    names = [f"x{k}" for k in range(len(example))]
    program = torch.onnx.export(
        module, example, dynamic_shapes=tuple(axes), opset_version=18, dynamo=True, verbose=False, input_names=names
    )
    program.save(path)


def export(name: str, folder: Path) -> None:
    from benchmarks.workloads import WORKLOADS

    workload, module = WORKLOADS[name], build(name)
    folder.mkdir(parents=True, exist_ok=True)
    write_model(workload, module, workload.inputs(*workload.example), folder / "model.onnx")
    runs = []
    for size in workload.sizes:
        inputs = workload.inputs(*size)
        outputs = module(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        runs.append((size, [x.contiguous().numpy() for x in inputs], [y.numpy() for y in outputs]))
    (folder / "runs.pickle").write_bytes(pickle.dumps(runs))


def export_file(name: str, folder: Path) -> None:
    import onnx
    import onnxruntime

    file, path = model_files.FILES[name], folder / "model.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    for step in file.steps:
        step(path)
    model = onnx.load(path)
    names = {value.name: f"x{k}" for k, value in enumerate(model.graph.input)}
    for value in model.graph.input:
        value.name = names[value.name]
    for node in model.graph.node:
        node.input[:] = [names.get(each, each) for each in node.input]
    onnx.save(model, path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    feeds = {size: file.inputs(*size) for size in file.sizes}
    runs = [(size, inputs, session.run(None, engines.feed_of(inputs))) for size, inputs in feeds.items()]
    (folder / "runs.pickle").write_bytes(pickle.dumps(runs))


def folder_of(name: str) -> Path:
    """Exports in a process of its own, so that this one stays small."""
    source, write = ("model_files.py", export_file) if name in model_files.FILES else ("workloads.py", export)
    folder = STORE / hashlib.sha256(Path(__file__).with_name(source).read_bytes()).hexdigest()[:12] / name
    if not (folder / "runs.pickle").exists():
        process = multiprocessing.get_context("spawn").Process(target=write, args=(name, folder))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{name}: the export failed")
    return folder


def load_runs(folder: Path) -> list[Run]:
    with (folder / "runs.pickle").open("rb") as file:
        return [Run(*run) for run in pickle.load(file)]
