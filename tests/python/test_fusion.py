"""Which operators share a kernel, read from `fused_groups` after a real compile."""

import numpy as np
import pytest

from helpers import check, parse, random


def groups_of(model, *feeds, options=None):
    return [set(group) for group in check(model, *feeds, options=options).summary()["fused_groups"]]


def rows(width):
    return [{"x": random(count, width)} for count in (5, 1, 0, 70)]


def axes(*values):
    return np.array(values, np.int64)


def test_a_chain_fuses_into_a_reduction_and_on():
    model = parse(
        "(float[n, m] x) => (y) { a = Tanh(x) b = Mul(a, a) s = ReduceSum(b, last) r = Sqrt(s) y = Div(a, r) }",
        {"last": axes(1)},
    )
    assert groups_of(model, *rows(37)) == [{"a", "b", "s", "r", "y"}]


def test_siblings_that_read_one_input_share_a_kernel():
    model = parse("(float[n, m] x) => (a, b, c) { a = Exp(x) b = Neg(x) c = ReduceMax(x, last) }", {"last": axes(1)})
    assert groups_of(model, *rows(19)) == [{"a", "b", "c"}]


def test_a_matmul_takes_its_bias_and_activation():
    model = parse(
        "(float[n, 24] x) => (y) { p = MatMul(x, w) q = Add(p, b) y = Relu(q) }",
        {"w": random(24, 100), "b": random(100)},
    )
    assert groups_of(model, *rows(24)) == [{"p", "q", "y"}]


def test_sibling_matmuls_merge_with_their_gate():
    model = parse(
        "(float[n, 24] x) => (y) { g = MatMul(x, w) u = MatMul(x, v) s = Sigmoid(g) y = Mul(s, u) }",
        {"w": random(24, 80), "v": random(24, 80, seed=1)},
    )
    assert groups_of(model, *rows(24)) == [{"g", "u", "s", "y"}]


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(x)",
        "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)",
        "y = LayerNormalization(x, gain)",
        """m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last) e = Add(v, tiny)
           r = Sqrt(e) z = Div(d, r) y = Mul(z, gain)""",
    ],
)
def test_softmax_and_layer_norm_are_one_kernel_however_written(body):
    constants = {"last": axes(1), "gain": random(50), "tiny": np.float32(1e-5)}
    assert len(groups_of(parse(f"(float[n, 50] x) => (y) {{ {body} }}", constants), *rows(50))) == 1


def test_attention_is_one_kernel_that_stores_no_scores():
    model = parse(
        """(float[b, 4, n, 32] q, float[b, 4, m, 32] k, float[b, 4, m, 32] v) => (y) {
            t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v) }"""
    )
    sizes = [(2, 3, 9), (1, 1, 50), (1, 1500, 1500)]
    feeds = [
        {"q": random(b, 4, n, 32), "k": random(b, 4, m, 32), "v": random(b, 4, m, 32, seed=1)} for b, n, m in sizes
    ]
    summary = check(model, *feeds, options={"intra_op_num_threads": "2"}, atol=1e-4).summary()
    assert (summary["kernels"], summary["compilations"]) == (1, 1)
    assert summary["feature_memory_bytes"] < 1500 * 1500 * 4


def test_a_gather_fuses_into_the_reduction_of_its_rows():
    model = parse(
        "(int64[n, m] x) => (y) { rows = Gather(table, x) y = ReduceSum(rows, middle) }",
        {"table": random(10, 300), "middle": axes(1)},
    )
    assert groups_of(model, {"x": random(7, 5, dtype=np.int64)}) == [{"rows", "y"}]


def test_a_value_of_which_few_elements_are_picked_is_not_stored():
    model = parse(
        """(float[n, m] x, int64[n, 1] i) => (y) {
            l = LogSoftmax(x) p = GatherElements<axis = 1>(l, i) y = ReduceMean(p) }"""
    )
    session = check(model, {"x": random(300, 1000), "i": random(300, 1, dtype=np.int64)})
    assert session.summary()["feature_memory_bytes"] < 300 * 1000


def test_shape_arithmetic_is_no_kernel():
    model = parse(
        """(float[n, m] x) => (y) { s = Shape(x) count = ReduceProd(s) flat = Reshape(x, count) y = Relu(flat) }"""
    )
    (group,) = groups_of(model, *rows(6)[:2])
    assert not group & {"s", "count"}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a = MatMul(x, w) y = Softmax(a)", "split by columns"),
        ("a = ReduceMax(x, last) b = Sub(x, a) y = ReduceSum(b, first)", "parallel axes"),
    ],
)
def test_a_refused_fusion_has_a_reason(body, reason):
    model = parse(f"(float[n, 24] x) => (y) {{ {body} }}", {"w": random(24, 80), "last": axes(1), "first": axes(0)})
    feed = {"x": random(9, 24)}
    steps = check(model, feed).profile(feed)
    assert any(reason in refusal for step in steps for refusal in step.refusals)


def test_fusion_makes_no_cycle_around_a_library_step():
    model = parse("(float[n, m] x) => (y) { a = Exp(x) c = CumSum(a, one) y = Add(a, c) }", {"one": np.int64(1)})
    assert groups_of(model, *rows(6)) == [{"a"}, {"c"}, {"y"}]


def test_without_fusion_each_operator_has_its_kernel():
    model = parse(
        "(float[n, 24] x) => (y) { p = MatMul(x, w) t = Transpose(p) r = Relu(t) y = Softmax(r) }", {"w": random(24, 9)}
    )
    assert groups_of(model, *rows(24), options={"enable_autofuse": "false"}) == [{"p"}, {"t"}, {"r"}, {"y"}]


@pytest.mark.parametrize(
    "link",
    ["r{k} = Reshape(x{k}, s{turn}) x{next} = Transpose(r{k})", 'x{next} = Pad<mode = "reflect">(x{k}, pads)'],
    ids=["shuffles", "reflections"],
)
def test_a_long_chain_of_dividing_views_compiles(link):
    constants = {"s0": [6, 35], "s1": [10, 21], "s2": [14, 15], "pads": [1, 2]}
    chain = " ".join(link.format(k=k, next=k + 1, turn=k % 3) for k in range(24))
    check(parse(f"(float[n] x0) => (x24) {{ {chain} }}", constants), {"x0": random(210)})
