"""Quantization, integer products and packed codes."""

import itertools

import numpy as np
import pytest
from onnx import helper

from fuzz.driver import instruction_sets
from helpers import (
    assert_refused,
    assert_same,
    check_node,
    check_runs,
    make_model,
    node_model,
    open_reference,
    open_session,
    parse,
    random,
    run,
)


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_quantizing_rounds_to_even_and_saturates(dtype):
    x = np.float32([*np.arange(-9, 9) / 4, 1e9, -1e9, np.inf, -np.inf])
    limits = np.iinfo(dtype)
    want = np.clip(np.rint(x * 2) + 3, limits.min, limits.max).astype(dtype)
    assert_same(run(*node_model("QuantizeLinear", x, np.float32(0.5), dtype(3))), [want])


@pytest.mark.parametrize("block", [0, 4])
def test_scales_for_slices_and_blocks(block):
    def parameters(rows, columns):
        shape = (rows, -(-columns // block)) if block else (columns,)
        return np.abs(random(*shape)) / 9 + 0.01, codes(*shape, dtype=np.int8)

    sizes = [(3, 10), (2, 4), (1, 37)]
    check_runs("QuantizeLinear", [(random(*n) * 9, *parameters(*n)) for n in sizes], axis=-1, block_size=block)
    check_runs("DequantizeLinear", [(codes(*n, dtype=np.int8), *parameters(*n)) for n in sizes], block_size=block)


def test_dynamic_quantization():
    inputs = [random(3, 50), np.abs(random(1, 7)), -np.abs(random(2, 2)), np.zeros((2, 3), np.float32)]
    check_runs("DynamicQuantizeLinear", [(x,) for x in inputs], outputs=3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_products_are_exact(dtype):
    b, zeros = codes(300, 19, dtype=dtype), codes(19, dtype=dtype)
    runs = [(codes(n, m, 300), b, np.uint8(131), zeros) for n, m in [(2, 7), (1, 1), (3, 0)]]
    check_runs("MatMulInteger", runs, constant=[1, 3], oracle=open_reference)
    a, rows = codes(19, 300), codes(19)
    assert_same(run(*node_model("MatMulInteger", a, b, rows)), [(np.int32(a) - rows[:, None]) @ b])


@pytest.mark.parametrize(("left", "right"), list(itertools.product([np.uint8, np.int8], repeat=2)))
@pytest.mark.parametrize("constant", [[], [0], [1, 3]])
def test_byte_products_with_every_zero_point(left, right, constant):
    for depth, zeros in (64, np.zeros(70, right)), (37, codes(70, dtype=right)):
        a, b, rows = codes(2, 13, depth, dtype=left), codes(depth, 70, dtype=right), codes(2, 13, 1, dtype=left)
        got = run(*node_model("MatMulInteger", a, b, rows, zeros, constant=constant))
        assert_same(got, [(np.int32(a) - rows) @ (np.int32(b) - zeros)])


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_byte_products_never_saturate(instruction_set):
    b = np.where(codes(4000, 21) < 128, -128, 127).astype(np.int8)
    b[:, :2] = -128, 127
    model = parse("(uint8[n, 4000] a) => (int32[n, 21] y) { y = MatMulInteger(a, b) }", {"b": b})
    session = open_session(model, {"instruction_set": instruction_set})
    for a in np.full((7, 4000), 255, np.uint8), codes(1, 4000):
        assert_same(run(session, {"a": a}), [np.int32(a) @ b])


@pytest.mark.parametrize(("left", "right"), list(itertools.product([np.uint8, np.int8], repeat=2)))
def test_byte_weights_stay_bytes_and_use_the_microkernels(left, right):
    b = codes(256, 128, dtype=right)
    nodes = [helper.make_node("MatMulInteger", ["a", name, "p", "q"], [name + "_out"]) for name in "bc"]
    feed, constants = {"a": codes(9, 256, dtype=left)}, {"b": b, "c": b[::-1], "p": left(3), "q": right(5)}
    session = open_session(make_model(nodes, feed, ["b_out", "c_out"], constants), provider="CPUExecutionProvider")
    last = session.profile(feed)[-1]
    assert last.schedule.startswith("matmul"), last.schedule
    assert session.summary()["const_memory_bytes"] < 2.2 * b.nbytes


def test_qlinear_matmul():
    rest = np.float32(0.5), np.uint8(120), codes(40, 9), np.float32(0.25), np.uint8(130), np.float32(128), np.uint8(99)
    check_runs("QLinearMatMul", [(codes(n, 40), *rest) for n in (5, 1)], constant=range(1, 8), oracle=open_reference)


@pytest.mark.parametrize("attributes", [{"bits": 3}, {"radix": 3, "group_size": 5}, {"radix": 255, "group_size": 7}])
@pytest.mark.parametrize("word", [2, 12])
def test_unpack_undoes_pack(attributes, word):
    x = codes(23, 3) % attributes.get("radix", 8)
    description = {"opset": 29, "axis": 0, **attributes}
    session = check_node("Pack", x, output_type=word, oracle=open_reference, **description)
    (words,) = run(session, {"x0": x})
    assert_same(run(*node_model("Unpack", words, np.int64(23), **description)), [x])


SMALL_BLOCKS = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
LARGE_BLOCKS = {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "iq4_xs": 136}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "size"), (SMALL_BLOCKS | LARGE_BLOCKS).items())
def test_block_formats(name, size):
    attributes = {"format": f"gguf:{name}", "shape": [5, 32 if name in SMALL_BLOCKS else 256]}
    check_node("DequantizePacked", codes(5 * size), opset=29, oracle=open_reference, rtol=1e-6, atol=0, **attributes)


@pytest.mark.parametrize(
    ("message", "op_type", "inputs", "attributes"),
    [
        ("a scale", "QuantizeLinear", (random(2, 3), random(2)), {}),
        ("a scale", "DequantizeLinear", (codes(2, 9), random(2, 2)), {"block_size": 4}),
        ("output's type", "QuantizeLinear", (random(2), np.float32(1), np.int8(0)), {"output_dtype": 2}),
        ("inner sizes", "MatMulInteger", (codes(2, 3), codes(2, 3)), {}),
        ("63 bits", "Pack", (codes(2),), {"radix": 256, "group_size": 8}),
        ("`count` codes", "Unpack", (codes(2), np.int64(9)), {"bits": 2}),
        ("the blocks", "DequantizePacked", (codes(17),), {"format": "gguf:q4_0", "shape": [32]}),
        ("not among those supported", "DequantizePacked", (codes(50),), {"format": "gguf:iq1_s", "shape": [256]}),
    ],
)
def test_malformed_quantization_is_refused(message, op_type, inputs, attributes):
    assert_refused(message, op_type, *inputs, opset=29, **attributes)
