#!/usr/bin/env python3
"""Writes the tables of docs/operators.md from the registry of the built package and the schemas of onnx."""

import sys
from pathlib import Path

import onnx.defs

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "operators.md"
MARKER = "<!-- What follows is written by scripts/operator_table.py. -->\n"
# The reader turns these into constants, so they are not in the registry.
READ_DIRECTLY: dict[tuple[str, str], list[int]] = {("", "Constant"): []}
# What ONNX Runtime's CPU provider runs beyond the registry, by the reason. A test holds this against its kernels.
LACKING = {
    "Saved for one kind of processor. Use the original file": "nchwc.AveragePool nchwc.Conv nchwc.GlobalAveragePool "
    "nchwc.GlobalMaxPool nchwc.MaxPool nchwc.ReorderInput nchwc.ReorderOutput nchwc.Upsample",
    "Internal to ONNX Runtime": "MaxpoolWithMask MemcpyFromHost MemcpyToHost SampleOp",
    "A whole search for a text. Export the decoder alone, and search in the program that runs it": "BeamSearch "
    "BifurcationDetector DynamicTimeWarping GreedySearch Sampling WhisperBeamSearch",
    "Takes a sparse tensor": "SparseToDenseMatMul",
    "The model builder of onnxruntime-genai writes it only for CUDA": "VarlenCausalConvWithState",
    "Rare: neither ONNX Runtime's optimizer and quantizers nor that builder write them": "AttnLSTM EngramGate "
    "GatherPacked HyperConnectionPostMix HyperConnectionPreMix MatMulFpQ4 MoEGroupRouter NGramHashMapping "
    "VarlenNGramHashMapping WordConvEmbedding",
}


def lacking(registered: list[tuple[str, str, list[int]]]) -> dict[str, list[str]]:
    ours = {name for domain, name, _ in registered if domain == "com.microsoft"}
    return {reason: [name for name in names.split() if name not in ours] for reason, names in LACKING.items()}


def tables(registered: list[tuple[str, str, list[int]]]) -> str:
    supported = {(domain, name): inputs for domain, name, inputs in registered} | READ_DIRECTLY
    schemas = {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}

    def describe(key: tuple[str, str]) -> str:
        declared = schemas[key].inputs if key in schemas else []
        inputs = [declared[k].name if k < len(declared) else f"input {k}" for k in supported[key]]
        return f"| {key[1]} | {', '.join(inputs)} |"

    lines = [
        "",
        "## What ONNX Runtime has and symfuse lacks",
        "",
        "| Operators, mostly of com.microsoft | Why |",
        "|---|---|",
    ]
    lines += [f"| {', '.join(names)} | {reason} |" for reason, names in lacking(registered).items() if names]
    for domain in sorted({domain for domain, _ in supported}):
        lines += ["", f"## {domain or 'ai.onnx'}", ""]
        if missing := sorted(key[1] for key in schemas if key[0] == domain and key not in supported):
            lines += [f"Not supported: {', '.join(missing)}.", ""]
        lines += ["| Operator | Value inputs |", "|---|---|"]
        lines += [describe(key) for key in sorted(supported) if key[0] == domain]
    return "\n".join(lines) + "\n"


def page() -> str:
    sys.path.insert(0, str(ROOT / "python"))
    from symfuse import _native

    return PAGE.read_text().partition(MARKER)[0] + MARKER + tables([entry[:3] for entry in _native.operators()])


if __name__ == "__main__":
    PAGE.write_text(page())
