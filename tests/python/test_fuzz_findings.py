"""Graphs on which the differential fuzzer found a fault, shrunk and spelled out."""

import numpy as np

from helpers import check, parse, random


def test_an_unlimited_end_may_be_fed_to_a_slice_compiled_for_a_negative_one():
    model = parse("(float[n] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b) }")
    feeds = [{"x": random(7), "a": np.int64([1]), "b": np.int64([end])} for end in (-1, 2**63 - 1, -(2**63))]
    check(model, *feeds)
    check(model, *reversed(feeds))
