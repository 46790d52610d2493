"""Operators that update a tensor: their answers, their kernels, and whose memory they write."""

import numpy as np
import pytest

from helpers import (
    assert_refused,
    assert_same,
    check,
    check_node,
    check_runs,
    node_model,
    open_reference,
    open_session,
    parse,
    random,
    run,
)

REDUCTIONS = ["none", "add", "mul", "max", "min"]


def indices(*shape, bound, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-bound, bound, shape)


@pytest.mark.parametrize("reduction", [*REDUCTIONS, "mean"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reductions(reduction, dtype):
    description = {"reduction": reduction, "opset": 29, "oracle": open_reference}
    runs = [
        (random(n, 10, 3, dtype=dtype), random(n, m, 2, dtype=np.int32), random(n, m, 2, dtype=dtype, seed=1))
        for n, m in [(2, 12), (1, 1)]
    ]
    check_runs("ScatterElements", runs, axis=1, **description)
    runs = [
        (random(10, 9, n, dtype=dtype), random(m, 2, dtype=np.int64) % 3 - 1, random(m, n, dtype=dtype))
        for n, m in [(2, 12), (1, 0)]
    ]
    check_runs("ScatterND", runs, **description)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(
    ("op_type", "data", "listed", "updates", "attributes"),
    [
        ("ScatterElements", (5, 700), (90, 700), (90, 700), {"axis": 0}),
        ("ScatterElements", (90, 5), (90, 700), (90, 700), {"axis": 1}),
        ("ScatterND", (5, 5), (70, 301, 2), (70, 301), {}),
        ("ScatterND", (5, 300), (11, 13, 1), (11, 13, 300), {}),
    ],
)
def test_repeated_indices_take_effect_in_order_on_many_threads(reduction, op_type, data, listed, updates, attributes):
    inputs = random(*data), indices(*listed, bound=5), random(*updates, seed=1)
    model, feed = node_model(op_type, *inputs, reduction=reduction, **attributes)
    assert_same(open_session(model, threads=3).run(None, feed), open_reference(model).run(None, feed), 0, 0)


@pytest.mark.parametrize(("dtype", "reduction"), [(np.bool_, "add"), (np.bool_, "mul"), (np.float16, "max")])
def test_other_types(dtype, reduction):
    inputs = random(4, 19, dtype=dtype), indices(3, 19, bound=4), random(3, 19, dtype=dtype, seed=1)
    check_node("ScatterElements", *inputs, reduction=reduction, oracle=open_reference, rtol=0, atol=0)


def test_a_narrow_sum_is_rounded_once():
    inputs = np.float16([2048]), np.zeros(8, np.int64), np.ones(8, np.float16)
    assert run(*node_model("ScatterElements", *inputs, reduction="add"))[0].tolist() == [2056]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_mean_of_integers_does_not_overflow(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    inputs = np.array([most, least], dtype), np.int64([0, 0, 1]), np.array([most, most - 4, least + 3], dtype)
    (means,) = run(*node_model("ScatterElements", *inputs, reduction="mean", opset=29))
    assert means.tolist() == [most - 2, least + 1]


def test_strings_are_scattered_but_not_reduced():
    words = np.array(["a", "b", "c"], object)
    assert run(*node_model("ScatterElements", words, np.int64([0, 0]), words[1:]))[0].tolist() == ["c", "b", "c"]
    assert_refused("not defined on string", "ScatterElements", words, np.int64([0]), words[:1], reduction="add")


def test_the_producers_of_indices_and_updates_share_the_kernel():
    model = parse(
        """(float[n, m] x, int64[e, 1] targets, int64[e] sources) => (float[n, m] y) {
        rows = Gather(x, sources) messages = Tanh(rows) shape = Shape(messages) listed = Expand(targets, shape)
        y = ScatterElements<reduction="add">(x, listed, messages) }"""
    )
    feeds = [
        {"x": random(n, m), "targets": indices(e, 1, bound=n), "sources": indices(e, bound=n)}
        for n, m, e in [(9, 70, 40), (3, 5, 2)]
    ]
    assert check(model, *feeds).summary()["kernels"] == 1


def test_a_product_feeds_a_cache_directly():
    model = parse(
        """(float[b, t, 48] cache, float[b, s, 8] x, int64[b] at) => (float[b, t, 48] y) {
        new = MatMul(x, w) y = TensorScatter(cache, new, at) }""",
        {"w": random(8, 48)},
        opset=24,
    )
    feeds = [{"cache": random(2, 30, 48), "x": random(2, s, 8), "at": np.int64([30 - s, 2])} for s in (13, 1, 0)]
    check(model, *feeds, oracle=open_reference)


@pytest.mark.parametrize("later", ["Neg(x)", "Neg(start)", "Add(start, first)", "ScatterND(start, other, u)"])
def test_other_readers_see_a_tensor_as_it_was(later):
    model = parse(
        f"""(float[n, 3] x, int64[k, 1] at, int64[k, 1] other, float[k, 3] u) => (float[n, 3] y, float[n, 3] z) {{
        start = Relu(x) first = ScatterND(start, at, u) old = GatherND(first, other)
        y = ScatterND<reduction="add">(first, at, old) z = {later} }}"""
    )
    feed = {"x": random(6, 3), "at": np.int64([[1], [2], [1]]), "other": np.int64([[2], [1], [0]]), "u": random(3, 3)}
    check(model, feed, feed)


def test_inputs_and_constants_are_never_changed():
    model = parse(
        """(float[300] x, int64[k] at, float[k] u) => (float[300] a, float[300] b, float[300] c) {
        a = ScatterElements<reduction="add">(x, at, u) b = ScatterElements<reduction="add">(w, at, u)
        fixed = ScatterElements<reduction="add">(w, places, w) c = ScatterElements<reduction="add">(fixed, at, u) }""",
        {"w": random(300, seed=1), "places": indices(300, bound=300)},
    )
    feed = {"x": random(300), "at": indices(40, bound=9), "u": random(40)}
    check(model, feed, feed, feed, options={"autofuse_enable_pgo": "true", "ge.graph_compiler_cache_dir": ""})
    assert_same(feed["x"], random(300), 0, 0)


def test_a_chain_of_updates_shares_one_buffer():
    steps = " ".join(f"x{k + 1} = ScatterND(x{k}, at, u)" for k in range(4))
    model = parse(f"(float[n, 64] x0, int64[1, 1] at, float[1, 64] u) => (float[n, 64] x4) {{ {steps} }}")
    session = check(model, {"x0": random(4096, 64), "at": np.int64([[7]]), "u": random(1, 64)})
    assert session.summary()["feature_memory_bytes"] < 4096


def test_a_scatter_of_sizes_is_no_kernel():
    model = parse(
        "(float[a, b] x) => (float[c, d] y) { s = Shape(x) t = ScatterElements(s, at, u) y = Reshape(x, t) }",
        {"at": np.int64([0, 1]), "u": np.int64([-1, 2])},
    )
    assert check(model, {"x": random(3, 4)}, {"x": random(5, 2)}).summary()["kernels"] == 0


@pytest.mark.parametrize(
    ("message", "op_type", "inputs"),
    [
        ("index 3 is out of range", "ScatterElements", (random(3), np.int64([3]), random(1))),
        ("longer than the data", "ScatterElements", (random(3, 1), np.int64([[0, 0]]), random(1, 2))),
        ("index -4 is out of range", "ScatterND", (random(3), np.int64([[-4]]), random(1))),
        ("index 2000000000 is", "ScatterND", (random(3, 2), np.int64([[0], [2 * 10**9]]), random(2, 2))),
        ("out of range", "ScatterND", (random(0, 2), np.int64([[0]]), random(1, 2))),
        ("the updates", "ScatterND", (random(3, 2), np.int64([[0]]), random(1, 3))),
    ],
)
def test_bad_inputs_are_refused(message, op_type, inputs):
    assert_refused(message, op_type, *inputs)
