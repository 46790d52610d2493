"""The rarer layers that ONNX Runtime's tools write for generating text."""

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import assert_refused, assert_same, check_node, check_runs, node_model, open_onnxruntime, random, run

MICROSOFT = "com.microsoft"


def run_with_shared_caches(model, feed, caches):
    """ONNX Runtime insists on one buffer for a past and its present. `caches` maps the outputs to the inputs."""
    session = open_onnxruntime(model)
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(value.copy()) for name, value in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in caches:
            binding.bind_ortvalue_output(output.name, values[caches[output.name]])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize(("count", "lengths", "rotates"), [(50, [50, 50], 0), (50, [50, 50], 1), (1, [55, 55], 1)])
def test_sparse_attention(count, lengths, rotates):
    row_starts = np.int32([[0, 1, 2, 4, 6], [0, 1, 3, 5, 8]])
    columns = np.int32([[0, 1, 0, 2, 1, 3, -1, -1], [0, 0, 1, 1, 2, 0, 2, 3]])
    is_past = np.arange(64)[:, None] < np.int32(lengths)[:, None, None, None] - count
    pasts = [random(2, 2, 64, 16, seed=k) * is_past for k in (1, 2)]
    angles = [np.cos(random(64, 8)), np.sin(random(64, 8))] if rotates else []
    new = [random(2, count, 64), random(2, count, 32), random(2, count, 32, seed=1)]
    inputs = [*new, *pasts, row_starts, columns, np.int32(max(lengths)), np.int32(lengths), *angles]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": rotates}
    model, feed = node_model("SparseAttention", *inputs, domain=MICROSOFT, outputs=3, constant=[5, 6], **attributes)
    assert_same(run(model, feed), run_with_shared_caches(model, feed, {"y1": "x3", "y2": "x4"}))
    if count == 1:  # ONNX Runtime misreads the scores of an item that is shorter than the first, so it gets that alone.
        feed["x8"] = np.int32([55, 34])
        alone = feed | {f"x{k}": feed[f"x{k}"][1:] for k in (0, 1, 2, 3, 4, 8)} | {"x7": np.array(34, np.int32)}
        assert_same(run(model, feed)[0][1:], run_with_shared_caches(model, alone, {"y1": "x3", "y2": "x4"})[0])


def test_one_query_on_an_encoder():
    mask = np.int32([[1] * 7, [1] * 5 + [0] * 2])
    inputs = [random(2, 1, 24), random(2, 3, 7, 8), random(2, 3, 7, 8, seed=1), mask, *[None] * 6, random(72)]
    model, feed = node_model(
        "DecoderMaskedMultiHeadAttention", *inputs, domain=MICROSOFT, outputs=4, num_heads=3, output_qk=1
    )
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert_same(run(model, feed), open_onnxruntime(model).run(None, feed))


@pytest.mark.parametrize("has_beams", [False, True])
def test_one_query_on_its_cache(has_beams):
    new = [random(4, 1, 24, seed=k) for k in range(3)]
    pasts = [random(4, 3, 9, 8, seed=k) for k in range(2)]
    beams = [np.int32([2]), random(2, 2, 9, dtype=np.uint8).astype(np.int32) % 2] if has_beams else [None, None]
    inputs = [*new, None, random(1, 3, 1, 6), *pasts, np.int32([5]), *beams, random(72)]
    attributes = {"domain": MICROSOFT, "outputs": 3, "num_heads": 3, "past_present_share_buffer": 1}
    model, feed = node_model("DecoderMaskedMultiHeadAttention", *inputs, **attributes)
    assert_same(run(model, feed), run_with_shared_caches(model, feed, {"y1": "x5", "y2": "x6"}))
    inputs[7] = np.int32([9])
    assert_refused("room", "DecoderMaskedMultiHeadAttention", *inputs, **attributes)


@pytest.mark.parametrize(
    ("tokens", "features", "attributes"),
    [
        ((2, 5), (), {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1}),
        ((10,), (8,), {"gate_activation": "sigmoid", "gate_lower_bound": -2.0, "qk_l2_norm": 1, "scale": 0.5}),
        ((2, 5), (), {}),
    ],
)
def test_gated_delta_net(tokens, features, attributes):
    heads = [random(*tokens, 2, 8), random(*tokens, 2, 8, seed=1) / 3, random(*tokens, 4, 6)]
    heads[1][0] *= 1e-5
    gates = [-np.abs(random(*tokens, 4, *features)), np.abs(random(*tokens, 4, seed=1)) / 3]
    parameters = [random(4), random(4, *features, seed=1)] if attributes else []
    inputs = [*heads, None, *gates, random(2, 4, 6, 8), *parameters]
    check_node("GatedDeltaNet", *inputs, domain=MICROSOFT, outputs=2, **attributes)
    inputs[3] = np.int32([0, 5, 10])
    assert_refused("cu_seqlens", "GatedDeltaNet", *inputs, domain=MICROSOFT)


@pytest.mark.parametrize("size", [1, 3])
def test_repeated_ngrams_are_blocked(size):
    runs = [(random(3, length, dtype=np.uint8).astype(np.int64) % 3, random(3, 5)) for length in (2, 3, 9, 30)]
    check_runs("NGramRepeatBlock", runs, compilations=2, domain=MICROSOFT, ngram_size=size)
