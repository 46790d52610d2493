"""Published architectures with random weights, so that they need no network, on a GPU against the CPU.

They run on OpenCL unless SYMFUSE_TEST_PROVIDER names CUDA's provider.
"""

import numpy as np
import pytest

from helpers import open_session, parse, random, relative_error
from symfuse import OrtValue, _providers
from test_gpu import CUDA, DEVICE, PROVIDER

pytestmark = [pytest.mark.models, pytest.mark.parametrize("size", ["small", "whole"])]
TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def sessions_of(model):
    """With the defaults, and on CUDA with the options that are off by default too."""
    options = [{}, {"cuda_graphs": "any_size", "cuda_tensor_cores": "true", "cudnn": "true"}]
    return [open_session(model, each, provider=PROVIDER) for each in options[: 1 + CUDA]]


def check_workload(workload, dtype, path):
    import torch
    from benchmarks.device_models import export, inputs_at

    export(workload, getattr(torch, dtype), path)
    oracle, sessions = open_session(path, provider=_providers.CPU), sessions_of(path)
    for size in workload.sizes:
        feed = {f"x{k}": x.numpy() for k, x in enumerate(inputs_at(workload, size, getattr(torch, dtype)))}
        (want,) = oracle.run(None, feed)
        for session in sessions:
            for _ in range(3 if CUDA else 1):  # The later runs are replayed.
                assert relative_error(session.run(None, feed)[0], want) < TOLERANCES[dtype]
            assert (session.summary()["compilations"], session.summary()["host_step_bytes"]) == (1, 0)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_minilm(size, dtype, tmp_path):
    from benchmarks.workloads import SMALL, text

    sizes, layers = ([(1, 12), (1, 128), (8, 61)], 6) if size == "whole" else ([(2, 9)], 1)
    check_workload(text("bert", sizes, num_hidden_layers=layers, **SMALL), dtype, tmp_path / "model.onnx")


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_resnet_18(size, dtype, tmp_path):
    from benchmarks.workloads import image

    widths, sizes = ([64, 128, 256, 512], [(1,), (3,)]) if size == "whole" else ([8, 16], [(1,)])
    config = {"layer_type": "basic", "embedding_size": widths[0], "hidden_sizes": widths, "depths": [2] * len(widths)}
    check_workload(image("resnet", sizes, **config), dtype, tmp_path / "model.onnx")


def int4_decoder(layers, heads, key_heads, hidden, words):
    """A Llama with the operators that onnxruntime-genai's builder writes, and heads of 64."""
    width, generator = heads * 64, np.random.default_rng(0)
    angles = np.arange(64)[:, None] / 1e4 ** (np.arange(32) / 32)
    constants = {"table": random(words, width), "cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}

    def product(name, x, depth, columns):
        constants[f"{name}_codes"] = generator.integers(0, 256, (columns, depth // 32, 16), np.uint8)
        constants[f"{name}_scales"] = np.float32(generator.uniform(0.1, 0.3, columns * depth // 32) / depth**0.5)
        attributes = f"K = {depth}, N = {columns}, bits = 4, block_size = 32"
        return f"{name} = com.microsoft.MatMulNBits<{attributes}>({x}, {name}_codes, {name}_scales) "

    def norm(name, x):
        constants[f"{name}_gain"] = np.float32(generator.uniform(0.5, 1.5, width))
        return f"{name} = SimplifiedLayerNormalization({x}, {name}_gain) "

    text = "x0 = Gather(table, ids) "
    for k in range(layers):
        text += norm(f"n{k}", f"x{k}") + product(f"qkv{k}", f"n{k}", width, width + 2 * key_heads * 64)
        text += f"""a{k}, next_k{k}, next_v{k} = com.microsoft.GroupQueryAttention<num_heads = {heads},
            kv_num_heads = {key_heads}, do_rotary = 1>(qkv{k}, "", "", k{k}, v{k}, last, total, cos, sin) """
        text += product(f"o{k}", f"a{k}", width, width) + f"r{k} = Add(x{k}, o{k}) " + norm(f"m{k}", f"r{k}")
        text += product(f"g{k}", f"m{k}", width, hidden) + product(f"u{k}", f"m{k}", width, hidden)
        text += f"s{k} = Sigmoid(g{k}) t{k} = Mul(s{k}, g{k}) h{k} = Mul(t{k}, u{k}) "
        text += product(f"d{k}", f"h{k}", hidden, width) + f"x{k + 1} = Add(r{k}, d{k}) "
    text += norm("end", f"x{layers}") + product("logits", "end", width, words)
    caches = [f"{kind}{k}" for k in range(layers) for kind in "kv"]
    inputs = ", ".join(f"float[1, {key_heads}, room, 64] {name}" for name in caches)
    outputs = ", ".join(f"next_{name}" for name in caches)
    heading = f"(int64[1, n] ids, int32[1] last, int32 total, {inputs}) => (logits, {outputs})"
    return parse(f"{heading} {{ {text} }}", constants), dict.fromkeys(caches, (1, key_heads, 64, 64))


def decode(session, device, caches, steps):
    """The logits of a prompt and of further tokens, with the caches in place."""
    binding, logits, length = session.io_binding(), [], 0
    binding.bind_output("logits", device)
    for name, shape in caches.items():
        cache = OrtValue.ortvalue_from_shape_and_type(shape, np.float32, device)
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(f"next_{name}", cache)
    for count in [9] + [1] * steps:
        length += count
        binding.bind_cpu_input("ids", random(1, count, dtype=np.int64, seed=length) + 9)
        binding.bind_cpu_input("last", np.int32([length - 1]))
        binding.bind_cpu_input("total", np.array(length, np.int32))
        session.run_with_iobinding(binding)
        logits.append(binding.get_outputs()[0].numpy().copy())
        assert (session.summary()["host_step_bytes"], session.summary()["output_copy_bytes"]) == (0, 0)
    return np.concatenate(logits, axis=1)


def test_an_int4_decoder(size):
    model, caches = int4_decoder(30, 9, 3, 1536, 49152) if size == "whole" else int4_decoder(2, 2, 1, 96, 100)
    steps = 40 if CUDA else 3
    want = decode(open_session(model, provider=_providers.CPU), "cpu", caches, steps)
    for session in sessions_of(model):
        assert relative_error(decode(session, DEVICE, caches, steps), want) < TOLERANCES["float32"]
