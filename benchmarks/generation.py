"""Tokens a second beside ONNX Runtime, on the files of onnxruntime-genai's builder with their KV cache in place."""

import importlib
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import engines, exports, peers

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Four layers of a model with a billion weights, which are random.
WIDE = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 4,
}
# The builder's precision, and the changes to the source's configuration.
MODELS: dict[str, tuple[str, dict[str, int]]] = {
    "smol_int4": ("int4", {}),
    "smol_float32": ("fp32", {}),
    "wide_int4": ("int4", WIDE),
}
PROMPT, CONTEXTS, STEPS, ROUNDS = 512, (0, 2048), 24, 3
FIGURES = [f"Prompt of {PROMPT}", *(f"Decoding at {context:,}" for context in CONTEXTS)]


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def export(name: str, folder: Path) -> None:
    """Also writes the folder `exact`, whose model does not permit rounding the activations."""
    import onnx
    import torch
    from huggingface_hub import snapshot_download
    from transformers import AutoConfig, AutoModelForCausalLM

    precision, changes = MODELS[name]
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch) / "weights"
        shutil.copytree(snapshot_download(SOURCE, allow_patterns=["*.json", "*.txt", "model.safetensors"]), weights)
        if changes:
            torch.manual_seed(0)
            AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(weights, **changes)).save_pretrained(weights)
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", precision]
        paths = ["-i", str(weights), "-o", str(folder), "-c", f"{scratch}/cache"]
        subprocess.run([*builder, *paths, "--extra_options", "prune_lm_head=true"], check=True, stdout=sys.stderr)
    model = onnx.load(folder / "model.onnx")
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    (folder / "exact").mkdir(exist_ok=True)
    onnx.save(model, folder / "exact/model.onnx")
    shutil.copy(folder / "genai_config.json", folder / "exact")


def folder_of(name: str) -> Path:
    folder = exports.STORE / "generation" / name
    if not (folder / "exact/genai_config.json").exists():
        in_own_process(export, name, folder)
    return folder


def run(engine: str, folder: Path, threads: int, cache: str, is_timed: bool = True) -> dict[str, Any]:
    from examples.generate import Decoder

    os.environ["SYMFUSE_CACHE_DIR"] = cache
    runtime = importlib.import_module(engines.PACKAGES[engine])
    tokens = np.random.default_rng(0).integers(100, 20_000, PROMPT).tolist()
    memory, began = peers.memory_mb("VmRSS"), time.perf_counter()
    decoder = Decoder(folder, threads=threads, engine=runtime)
    logits = [decoder.append(tokens[:40]).copy()]
    first_result = time.perf_counter() - began
    logits += [decoder.append([token]).copy() for token in tokens[40:48]]
    if not is_timed:
        return {"logits": logits}

    def rate(new: list[int]) -> float:
        began = time.perf_counter()
        decoder.append(new)
        return len(new) / (time.perf_counter() - began)

    # Memory that was never written would all be one page of zeros, and so always in the processor's cache.
    for array in decoder.cache.values():
        array[...] = np.random.default_rng(0).standard_normal(array.shape, np.float32)
    decoder.tokens = []
    rates = [rate(tokens)]
    for context in CONTEXTS:
        decoder.tokens = [0] * context
        rates.append(statistics.median(rate([token]) for token in tokens[:STEPS]))
    peak = peers.memory_mb("VmHWM") - memory
    return {"logits": logits, "rates": rates, "first_result_s": first_result, "peak_mb": peak}


def measure(name: str, threads: int) -> dict[str, Any]:
    """The engines take turns, each round in new processes. Only the first finds the kernel cache empty."""
    folder = folder_of(name)
    with tempfile.TemporaryDirectory() as cache:
        exact = in_own_process(run, "ort", folder / "exact", threads, cache, False)["logits"]
        rounds = [
            {engine: in_own_process(run, engine, folder, threads, cache) for engine in ("symfuse", "ort")}
            for _ in range(ROUNDS)
        ]
    return {
        engine: {
            "rates": np.median([each[engine]["rates"] for each in rounds], axis=0).tolist(),
            "error": peers.relative_error(np.array(rounds[0][engine]["logits"]), [np.array(exact)]),
            "first_result_s": rounds[0][engine]["first_result_s"],
            "warm_result_s": rounds[-1][engine]["first_result_s"],
            "peak_mb": rounds[-1][engine]["peak_mb"],
        }
        for engine in rounds[0]
    }
