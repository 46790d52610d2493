"""Whole models on a GPU, against the CPU. They run on OpenCL unless SYMFUSE_TEST_PROVIDER names CUDA's provider."""

import numpy as np
import onnx
import pytest

import symfuse
from helpers import build_smollm2, minilm, open_session, parse, random, relative_error
from symfuse import _providers
from test_gpu import DEVICE, on_device
from test_text_models import export, padding_mask, tokens


def check_whole(model, *feeds):
    """Gives the schedules of the last feed, once the device has done all the work of each and agrees with the CPU."""
    session, oracle = on_device(model), open_session(model, provider=_providers.CPU)
    for feed in feeds:
        for got, want in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            assert relative_error(got, want) < 1e-4
        assert session.summary()["host_step_bytes"] == 0
    assert session.summary()["compilations"] == 1
    return [step.schedule for step in session.profile(feeds[-1])]


def count_attention(schedules):
    return sum(schedule.startswith("attention") and "," not in schedule for schedule in schedules)


def test_a_small_encoder():
    model = parse(
        """(int64[b, n] ids, int64[b, n] mask) => (y) {
        places = CumSum(mask, one) words = Gather(table, ids) where = Gather(table, places) sum = Add(words, where)
        x = LayerNormalization(sum, gain) qkv = MatMul(x, w) padding = Cast<to = 6>(mask)
        q, k, v = Split<axis = 2, num_outputs = 3>(qkv)
        mixed = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, "", padding) y = Add(mixed, x) }""",
        {"one": 1, "table": random(99, 32), "gain": random(32), "w": random(32, 96) / 6},
    )
    assert count_attention(check_whole(model, {"ids": tokens(2, 19) % 99, "mask": padding_mask(2, 19)})) == 1


def test_a_small_residual_network():
    model = parse(
        """(float[b, 3, h, w] x) => (y) {
        stem = Conv<strides = [2, 2]>(x, first) pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(stem)
        block = Conv<pads = [1, 1, 1, 1]>(pooled, second) sum = Add(block, pooled) active = Relu(sum)
        mean = GlobalAveragePool(active) flat = Flatten(mean) y = Gemm(flat, last) }""",
        {"first": random(8, 3, 3, 3), "second": random(8, 8, 3, 3), "last": random(8, 10)},
    )
    assert sum("product" in schedule for schedule in check_whole(model, {"x": random(2, 3, 15, 18)})) == 2


@pytest.mark.models
def test_minilm():
    feeds = [
        {"input_ids": tokens(*size), "attention_mask": padding_mask(*size), "token_type_ids": tokens(*size) % 2}
        for size in [(1, 3), (2, 70)]
    ]
    assert count_attention(check_whole(minilm(), *feeds)) == 6


@pytest.mark.models
def test_resnet_18(tmp_path):
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    example, axes = {"x": random(2, 3, 64, 64)}, {"x": {0: "batch", 2: "height", 3: "width"}}
    model = export(network, lambda network, x: network(x), example, axes, tmp_path / "resnet.onnx")
    check_whole(model, {"x": random(1, 3, 224, 224)}, {"x": random(2, 3, 45, 70)})


@pytest.mark.models
def test_smollm2_in_int4_decodes_with_its_cache_on_the_device(tmp_path):
    model = onnx.load(build_smollm2(tmp_path, "int4") / "model.onnx", load_external_data=False)
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 0  # or the CPU would round the activations to int8
    onnx.save(model, path := tmp_path / "exact.onnx")
    session, oracle = on_device(path), open_session(path, provider=_providers.CPU)
    pasts = {each.name: np.zeros((1, 3, 32, 64), np.float32) for each in session.get_inputs() if "past" in each.name}
    binding = session.io_binding()
    binding.bind_output("logits", DEVICE)
    for name, past in pasts.items():
        cache = symfuse.OrtValue(symfuse.DeviceArray(past, DEVICE))
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)
    names = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
    ids = tokens(1, 9)
    for length in range(9, 13):
        feed = {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)}
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        session.run_with_iobinding(binding)
        summary = session.summary()
        assert (summary["compilations"], summary["host_step_bytes"], summary["output_copy_bytes"]) == (1, 0, 0)
        want, *presents = oracle.run(names, feed | pasts)
        assert relative_error(binding.copy_outputs_to_cpu()[0], want) < 1e-4
        pasts, ids = dict(zip(pasts, presents, strict=True)), want[:, -1:].argmax(-1)
    # The table of embeddings counts twice, since the last product reads it too.
    assert summary["const_memory_bytes"] < 1.3 * (tmp_path / "model.onnx.data").stat().st_size
