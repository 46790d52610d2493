"""Inputs that would fail a guard on most runs."""

import itertools

import numpy as np
import pytest
from onnx import helper

from helpers import assert_same, make_model, open_onnxruntime, open_session, parse, random, run

RUNS, MOST_COMPILATIONS, INPUTS = 300, 10, 8
NAMES = [f"x{k}" for k in range(INPUTS)]


def assert_calm(model, draw, answer):
    session, generator = open_session(model), np.random.default_rng(0)
    for _ in range(RUNS):
        feed = draw(generator)
        assert_same(run(session, feed), answer(**feed), atol=1e-3)
        assert session.summary()["compilations"] <= MOST_COMPILATIONS, session.summary()["recompile_reasons"]
    return session


@pytest.mark.parametrize("last", ["Gather(positions, minus_one)", "Slice(positions, minus_ones, far)"])
@pytest.mark.parametrize("is_data_too", [False, True])
def test_the_last_position_bounds_a_slice(last, is_data_too):
    table = random(99, 4)
    constants = {"minus_one": -1, "minus_ones": [-1], "far": [2**62], "zero": [0], "one": [1], "table": table}
    model = parse(
        f"""(int64[n] positions) => (float[m, 4] y) {{
            last = {last}  end = Add(last, one)  head = Slice(table, zero, end)
            y = {"Gather(head, positions)" if is_data_too else "Neg(head)"} }}""",
        constants,
    )

    def draw(generator):
        return {"positions": np.sort(generator.integers(0, 99, generator.integers(1, 250)))}

    assert_calm(model, draw, lambda positions: [table[positions] if is_data_too else -table[: positions[-1] + 1]])


@pytest.mark.parametrize("is_constant_first", [False, True])
def test_inputs_with_one_row_or_the_whole_batch(is_constant_first):
    weights = random(4, 3)
    terms = ["bias", *NAMES] if is_constant_first else NAMES
    nodes = [helper.make_node("Sum", terms, ["total"]), helper.make_node("MatMul", ["total", "w"], ["y"])]
    model = make_model(nodes, {name: random(2, 4) for name in NAMES}, ["y"], {"w": weights, "bias": random(4) * 0})
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[1].dim_value = 4

    def draw(generator):
        batch = generator.integers(0, 20)
        return {name: random(generator.choice([1, batch]), 4, seed=k) for k, name in enumerate(NAMES)}

    session = assert_calm(model, draw, lambda **feed: [sum(feed.values()) @ weights])
    with pytest.raises(ValueError, match="broadcast"):
        run(session, {name: random(2 + k // 7, 4) for k, name in enumerate(NAMES)})


def test_the_tails_of_inputs_that_may_be_shorter():
    lines = [f"n{x} = Shape({x})  s{x} = Sub(n{x}, sixteen)  t{x} = Slice({x}, s{x}, far)" for x in NAMES]
    inputs, tails = ", ".join(f"float[{x}_size] {x}" for x in NAMES), ", ".join(f"t{x}" for x in NAMES)
    model = parse(
        f"({inputs}) => (float[m] y) {{ {'  '.join(lines)}  y = Concat<axis = 0>({tails}) }}",
        {"sixteen": [16], "far": [2**63 - 1]},
    )

    def draw(generator):
        return {name: random(generator.integers(0, 33), seed=k) for k, name in enumerate(NAMES)}

    assert_calm(model, draw, lambda **feed: [np.concatenate([x[len(x) - 16 :] for x in feed.values()])])


def test_a_storm_that_has_no_general_form_gets_one_warning():
    session = open_session(parse("(float[n] x, int64[m] shape) => (float[] y) { y = Reshape(x, shape) }"))
    with pytest.warns(match="compiled 12 times.*input 'shape': expected m == 11") as warned:
        for rank in range(1, 26):
            run(session, {"x": random(1), "shape": np.ones(rank, np.int64)})
    assert len(warned) == 1


@pytest.mark.parametrize("step", [1, -2])
def test_bounds_of_either_sign(step):
    text = "(float[n] x, int64[1] a, int64[1] b) => (float[m] y) { y = Slice(x, a, b, zero, step) }"
    model, x = parse(text, {"zero": [0], "step": [step]}), random(9)
    session, oracle = open_session(model, {"guard_cache_size": "1"}), open_onnxruntime(model)
    bounds = np.int64([[0], [-1], [3], [-4], [9], [-9], [10], [-10], [2**62], [-(2**63)]])
    for a, b in itertools.product(bounds, bounds):
        assert_same(run(session, {"x": x, "a": a, "b": b}), oracle.run(None, {"x": x, "a": a, "b": b}))
    assert session.summary()["compilations"] <= MOST_COMPILATIONS


def test_a_chain_of_nodes_that_broadcast_along_any_axis():
    lines = "  ".join(f"t{k + 1} = {'Add' if k % 2 else 'Mul'}(t{k}, x{k % 4})" for k in range(9))
    inputs = ", ".join(f"float[{x}_rows, {x}_columns] {x}" for x in NAMES[:4])
    model = parse(f"({inputs}) => (float[n, 1] y) {{ t0 = Neg(x3)  {lines}  y = ReduceSum(t9, one) }}", {"one": [1]})
    oracle = open_onnxruntime(model)

    def draw(generator):
        sizes = generator.integers(1, 20, 2)
        return {x: random(*np.where(generator.random(2) < 0.5, 1, sizes), seed=k) for k, x in enumerate(NAMES[:4])}

    assert_calm(model, draw, lambda **feed: oracle.run(None, feed))


def test_products_selections_and_fed_shapes_broadcast_in_general_too():
    model = parse(
        """(float[a, 3, 4] x, float[b, 4, 5] w, bool[c, d, 1] m, int64[3] s) => (float[n, 3, 5] y) {
            p = MatMul(x, w)  q = Where(m, p, half)  y = Expand(q, s) }""",
        {"half": np.float32(0.5)},
    )

    def draw(generator):
        a, b, c, d = generator.choice([1, generator.integers(0, 5)], 4)
        rows = generator.choice([1, 3], 2)
        mask = random(c, rows[0], 1, dtype=bool)
        return {"x": random(a, 3, 4), "w": random(b, 4, 5), "m": mask, "s": np.int64([d, rows[1], 1])}

    assert_calm(model, draw, lambda x, w, m, s: [np.where(m, x @ w, np.float32(0.5)) * np.ones(s, np.float32)])
