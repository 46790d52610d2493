"""A float16 or bfloat16 value is the same number for all its readers."""

import ml_dtypes
import numpy as np
import pytest

from helpers import assert_same, kernel_of, open_session, parse, random, relative_error

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


@pytest.fixture(params=["kernels", "unfused", "evaluator"])
def outputs(request):
    def compute(model, feed):
        session = open_session(model, {"enable_autofuse": str(request.param != "unfused").lower()})
        return session._run_reference(feed) if request.param == "evaluator" else session.run(None, feed)

    return compute


@pytest.mark.parametrize("name", TYPES)
def test_readers_see_what_is_returned(outputs, name):
    model = parse(
        f"""({name}[n] x, {name}[n] t) => (v, wide, is_top, rest) {{
            v = Div(x, t)
            wide = Cast <to = 1> (v)
            top, where = TopK(v, one)
            is_top = Equal(v, top)
            rest = Sub(v, top)
        }}""",
        {"one": [1]},
    )
    x, t = (random(50, seed=seed).astype(TYPES[name]) for seed in (0, 1))
    v = x / t
    assert_same(outputs(model, {"x": x, "t": t}), [v, v.astype(np.float32), v == v.max(), v - v.max()], 0, 0)


def test_an_overflow_is_seen_by_the_test_for_it(outputs):
    model = parse("(float16[n] x) => (y) { v = Mul(x, x) y = IsInf(v) }")
    assert_same(outputs(model, {"x": np.float16([1, 300, 255])}), [np.array([False, True, False])])


def test_a_chain_of_arithmetic_keeps_the_range_of_float32(outputs):
    model = parse("(float16[n] x) => (y) { squares = Mul(x, x) mean = ReduceMean(squares) y = Sqrt(mean) }")
    assert_same(outputs(model, {"x": np.float16([300, -300])}), [np.float16([300])])


@pytest.mark.parametrize("duplicate", ["a = Mul(x, y)", "a = Mul(y, x)", "same = Identity(x) a = Mul(same, y)"])
def test_duplicates_of_a_node_are_one_number(duplicate):
    model = parse(f"(float16[n] x, float16[n] y) => (z) {{ {duplicate} b = Mul(x, y) m = ReduceMax(b) z = Sub(a, m) }}")
    (z,) = open_session(model).run(None, {"x": np.float16([37.3, 1]), "y": np.float16([29.7, 1])})
    assert z[0] == 0


@pytest.mark.parametrize("columns", [12, 256, 301])
@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "f32f16"), (ml_dtypes.bfloat16, "f32bf16")])
def test_large_weights_are_multiplied_from_their_16_bits(dtype, name, columns):
    depth = 70_000 // columns
    weights = random(depth, columns).astype(dtype)
    model = parse(f"(float[n, {depth}] x) => (y) {{ f = Cast<to=1>(w) y = MatMul(x, f) }}", {"w": weights})
    session = open_session(model)
    for x in (random(rows, depth) for rows in (1, 2, 3, 5, 8, 400)):
        assert relative_error(session.run(None, {"x": x})[0], x @ weights.astype(np.float64)) < 1e-6
    assert f"# microkernel {name}" in kernel_of(session, {"x": x}, instruction_set="avx2").code()


@pytest.mark.parametrize("is_exact", [True, False])
def test_float32_weights_are_narrowed_only_where_no_bit_is_lost(is_exact):
    weights = random(300, 256).astype(ml_dtypes.bfloat16).astype(np.float32)
    weights[-1, -1] = np.nextafter(weights[-1, -1], weights[-1, -1] if is_exact else np.float32(9))
    text = "(float[n, 256] x, int64[m] at) => (y, rows) { t = Transpose(w) y = MatMul(x, w) rows = Gather(t, at) }"
    session = open_session(parse(text, {"w": weights.T}))
    for rows in 1, 256:
        feed = {"x": np.eye(256, dtype=np.float32)[-rows:], "at": np.array([299])}
        assert_same(session.run(None, feed), [weights.T[-rows:], weights[-1:]], rtol=0, atol=0)
    assert ("f32bf16" in kernel_of(session, feed, instruction_set="avx2").code()) == is_exact
