"""Attention that walks its keys in chunks gives what the whole rows give."""

import numpy as np
import pytest

from helpers import assert_same, check, open_session, parse, random

INPUTS = "float[b, 2, n, 8] q, float[b, 2, m, 8] k, float[b, 2, m, 12] v, float[b, 1, n, m] mask"
SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Add(p, mask) a = Softmax(s)"
CONSTANTS = {"zero": np.float32(0), "half": np.float32(0.5), "last": np.array([-1])}
FORMS = {
    "plain": f"=> (y) {{ {SCORES} y = MatMul(a, v) }}",
    "without NaN": f"=> (y) {{ {SCORES} bad = IsNaN(a) w = Where(bad, zero, a) y = MatMul(w, v) }}",
    "scaled": f"=> (y) {{ {SCORES} g = Sigmoid(p) h = Mul(a, half) w = Mul(g, h) y = MatMul(w, v) }}",
    "with a sink": f"""=> (y) {{ {SCORES} top = ReduceMax(s, last) peak = Max(top, half) d = Sub(s, peak) e = Exp(d)
        total = ReduceSum(e, last) more = Add(total, half) w = Div(e, more) y = MatMul(w, v) }}""",
    "operator": "=> (y) { y = Attention(q, k, v, mask) }",
}
WHOLE_ROWS = {
    "weights as an output": f"=> (y, a) {{ {SCORES} y = MatMul(a, v) }}",
    "a function of the weights": f"=> (y) {{ {SCORES} w = Sqrt(a) y = MatMul(w, v) }}",
}
POSITIONS = "count = Squeeze(sizes) keys = Range(nought, count, one) queries = Unsqueeze(keys, last)"
MASKS = {
    "triangle": "full = Expand(lowest, square) mask = Trilu(full, one)",
    "padding": "full = Expand(padding, square) seen = Cast<to = 9>(full) mask = Where(seen, zero, lowest)",
    "both": f"""{POSITIONS} past = LessOrEqual(keys, queries) real = Cast<to = 9>(padding) seen = And(past, real)
        mask = Where(seen, zero, lowest)""",
}


def feed_of(queries, keys, batch=2):
    """The scores grow along the keys, and some queries see no key of a whole chunk, or none at all."""
    mask = random(batch, 1, queries, keys) + np.linspace(0, 30, keys, dtype=np.float32)
    mask[:, :, 1::4, : keys * 3 // 4] = -np.inf
    mask[:, :, 2::4, keys // 4 :] = -np.inf
    mask[:1, :, 3::4] = -np.inf
    mask[1:, :, 3::4, -1:] = np.nan
    q, k, v = random(batch, 2, queries, 8), random(batch, 2, keys, 8), random(batch, 2, keys, 12)
    return {"q": q, "k": k, "v": v, "mask": mask}


@pytest.mark.parametrize("form", FORMS | WHOLE_ROWS)
def test_chunks_agree_with_unfused_operators(form):
    model = parse(f"({INPUTS}) {(FORMS | WHOLE_ROWS)[form]}", CONSTANTS, opset=23)
    session = open_session(model)
    for sizes in (5, 0), (1, 1), (9, 512), (1, 513), (0, 600), (2, 1100), (7, 1601), (150, 1601):
        feed = feed_of(*sizes)
        assert_same(session.run(None, feed), session._run_reference(feed))
    assert any(" chunks" in step.schedule for step in session.profile(feed)) == (form in FORMS)
    assert any("few_queries" in step.schedule for step in session.profile(feed_of(2, 1100))) == (form in FORMS)


def test_large_values_do_not_overflow_their_sums():
    session = open_session(parse(f"({INPUTS}) {FORMS['plain']}"))
    feed = feed_of(9, 1100) | {"mask": np.zeros((2, 1, 9, 1100), np.float32)}
    feed["q"] *= 0
    feed["v"][:, :, :600] = 3e38
    feed["mask"][1, ..., :600] = np.finfo(np.float32).min
    (y,) = session.run(None, feed)
    assert_same(y, session._run_reference(feed)[0])
    assert np.isfinite(y).all()


@pytest.mark.parametrize("length", ["n", "3000"])
@pytest.mark.parametrize("mask", MASKS)
def test_layers_do_not_store_the_mask_that_they_share(mask, length):
    model = parse(
        f"""(float[1, 1, {length}, 4] x, int64[1, {length}] padding) => (y) {{
            sizes = Shape<start = 1>(padding) square = Concat<axis = 0>(sizes, sizes) {MASKS[mask]}
            first = Attention(x, x, x, mask) y = Attention(first, first, first, mask) }}""",
        CONSTANTS | {"one": 1, "nought": 0, "lowest": np.finfo(np.float32).min},
        opset=23,
    )
    feed = {"x": random(1, 1, 3000, 4), "padding": (np.arange(3000) < 2900).astype(np.int64)[None]}
    summary = check(model, feed, atol=1e-4).summary()
    assert summary["feature_memory_bytes"] + summary["const_memory_bytes"] < 3000 * 3000 // 8


def test_memory_is_linear_in_the_length():
    inputs = ", ".join(f"float[1, 1, n, 4] {name}" for name in "qkv")
    model = parse(f"({inputs}) => (y) {{ y = Attention<is_causal = 1>(q, k, v) }}", opset=23)
    session = open_session(model)
    length = 16_384
    q, k, v = (random(length, 4, seed=seed) for seed in range(3))
    (y,) = session.run(None, {"q": q[None, None], "k": k[None, None], "v": v[None, None]})
    for row in 0, 511, 512, 4000, length - 1:
        weights = np.exp(k[: row + 1] @ q[row] / 2)
        assert_same(y[0, 0, row], weights @ v[: row + 1] / weights.sum())
    assert session.summary()["feature_memory_bytes"] < 200 * length
