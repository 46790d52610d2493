"""Graphs on which the differential fuzzer found a fault, shrunk and spelled out."""

import numpy as np

from fuzz.driver import instruction_sets
from helpers import check, parse, random


def test_an_unlimited_end_may_be_fed_to_a_slice_compiled_for_a_negative_one():
    model = parse("(float[n] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b) }")
    feeds = [{"x": random(7), "a": np.int64([1]), "b": np.int64([end])} for end in (-1, 2**63 - 1, -(2**63))]
    check(model, *feeds)
    check(model, *reversed(feeds))


def test_vectors_do_not_straddle_the_panels_of_quantized_weights():
    constants = {"q": random(67, 128, dtype=np.uint8), "s": random(67), "z": random(67, dtype=np.uint8)}
    text = "(float[n, 128] x) => (y) { w = DequantizeLinear<axis=0>(q, s, z)  t = Transpose(w)  y = MatMul(x, t) }"
    for name in instruction_sets():
        check(parse(text, constants), {"x": random(62, 128)}, options={"instruction_set": name}, atol=1e-3)
